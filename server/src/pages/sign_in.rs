//! Signing in with a password, and signing out.

use askama::Template;
use serde::Deserialize;
use weft_accounts::user::{self, Source};
use weft_store::config::Config;

use super::{Page, Pages, Visit, frame::Frame, visit::with_query};
use crate::http::Class;

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("sign-in", Class::Read, page).add("sign-in", Class::Write, submit);
    pages.add("sign-out", Class::WriteChargedLater, sign_out);
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    config: &'a Config,
    next: String,
    name: &'a str,
    may_sign_up: bool,
}

fn show(visit: &Visit, name: &str) -> Page {
    let may_sign_up = user::registration_needs(&visit.hs).is_ok();
    visit.show(SignIn { frame: &visit.frame, config: &visit.hs.config, next: visit.next()?, name, may_sign_up })
}

async fn page(mut visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Query {
        done: Option<String>,
    }
    visit.frame.notice = visit.query::<Query>()?.done.map(|_| "Your password is changed. Sign in with the new one.");
    show(&visit, visit.frame.user.as_ref().map_or("", |user| user.localpart()))
}

async fn submit(mut visit: Visit) -> Page {
    #[derive(Deserialize)]
    struct Form {
        name: String,
        password: String,
    }
    let Form { name, password } = visit.form().await?;
    let user =
        user::check_password(&visit.hs, name.trim(), password, Source::Login(visit.call.admission.address)).await;
    match async { visit.sign_in(user?, true).await }.await {
        Ok(()) => visit.go_to(&visit.next()?),
        Err(error) => {
            visit.frame.complain(error);
            show(&visit, &name)
        }
    }
}

async fn sign_out(mut visit: Visit) -> Page {
    visit.form::<serde::de::IgnoredAny>().await?;
    visit.sign_out().await?;
    visit.go_to(&with_query("sign-in", &[("next", &visit.next()?)]))
}
