//! The pages on which people sign in, allow apps and manage their account. Their templates are in `server/templates`.

mod account;
mod consent;
mod frame;
mod mail;
mod sign_in;
mod sign_up;
mod sso;
mod visit;

use http::{Method, Response};
use weft_store::{Result, config::PAGES};

use self::visit::Visit;
use crate::http::{Body, Call, Class, Router};

type Page = Result<Response<Body>>;

pub fn routes(router: &mut Router) {
    router.explained(frame::explain, |router| {
        let groups = [account::routes, consent::routes, mail::routes, sign_in::routes, sign_up::routes, sso::routes];
        groups.iter().for_each(|add| add(&mut Pages(router)));
        router
    });
}

struct Pages<'a>(&'a mut Router);

impl Pages<'_> {
    /// A page of the class `Read` or `Guess` is a `GET`. A form's class is `Write` if anyone may send it, and `WriteChargedLater`
    /// if only someone who is signed in may.
    fn add<F>(
        &mut self,
        name: &str,
        class: Class,
        handler: impl Fn(Visit) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Page> + Send + 'static,
    {
        let method = if class.is_write() { Method::POST } else { Method::GET };
        self.0.classed(class, |router| {
            router.raw(method, &format!("{PAGES}{name}"), move |call: Call, crate::http::Anyone| async move {
                handler(Visit::of(call)?).await.map(frame::guarded)
            })
        });
        self
    }
}
