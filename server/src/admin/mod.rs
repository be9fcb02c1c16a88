//! Synapse's admin API. Every route but `server_version` takes an [`AdminRequest`], so no handler runs for anyone but an admin
//! or the holder of the server's key. Registration by shared secret needs no account, and is in `client`.

mod audit;
mod destinations;
mod devices;
mod history;
mod media;
mod notices;
mod page;
mod reports;
mod rooms;
mod statistics;
mod tasks;
mod tokens;
mod user_data;
mod users;

use std::{fmt::Display, str::FromStr};

use bytes::Bytes;
use http::{Method, Request, header::AUTHORIZATION};
use ruma::api::{IncomingRequest, IncomingRequestExt, auth_scheme::AccessToken};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use weft_accounts::user::Callers;
use weft_accounts::user::delegation::Delegation;
use weft_actors::admin::Admin;
use weft_federation::operator::{self, Operator};
use weft_room::{NO_DEVICE, Viewer};
use weft_store::{Error, Result};

use crate::http::{Anyone, Call, Caller, Json, Router, bad_json, respond, unparsable};

const MAX_BODY_BYTES: usize = 1 << 20;

pub fn routes(router: &mut Router) {
    // Tools ask this before anyone has signed in.
    router.raw(Method::GET, "/_synapse/admin/v1/server_version", |_, Anyone| async {
        respond(Json::field("server_version", concat!("Weft ", env!("CARGO_PKG_VERSION")))?)
    });
    let routes = &mut Routes(router);
    audit::routes(routes);
    destinations::routes(routes);
    devices::routes(routes);
    history::routes(routes);
    media::routes(routes);
    notices::routes(routes);
    reports::routes(routes);
    rooms::routes(routes);
    statistics::routes(routes);
    tasks::routes(routes);
    tokens::routes(routes);
    user_data::routes(routes);
    users::routes(routes);
}

/// A request from an admin.
struct AdminRequest {
    admin: Admin,
    viewer: Viewer,
    args: Vec<String>,
    query: String,
    body: Bytes,
}

impl Caller for AdminRequest {
    async fn of(call: &mut Call) -> Result<Self> {
        let header = call.request.headers().get(AUTHORIZATION).and_then(|header| header.to_str().ok());
        let key = header.filter(|header| header.starts_with(operator::SCHEME)).map(str::to_owned);
        let (admin, device) = match &key {
            Some(header) => {
                let target = call.request.uri().path_and_query().map_or("", |target| target.as_str());
                let operator = Operator::check(&call.hs, call.request.method(), target, header)?;
                call.admission.begin().await?;
                (Admin::of_operator(&call.hs, &operator)?, NO_DEVICE.to_string().into())
            }
            None => {
                // An admin's requests are not rate-limited, because tools that work through many users do not retry.
                let caller = call.identify_for_free::<AccessToken>().await?;
                Delegation::require_admin_scope(&call.hs.reader(), &caller.user, &caller.device)?;
                (Admin::check(&call.hs, caller.user.clone())?, caller.device.clone())
            }
        };
        let body = call.body(MAX_BODY_BYTES).await?;
        let query = call.request.uri().query().unwrap_or_default().to_owned();
        if key.is_some() {
            operator::check_body(&query, &body)?;
        }
        #[expect(clippy::disallowed_methods, reason = "the admin was just authenticated")]
        let viewer = Viewer::new(admin.user().to_owned(), device);
        Ok(Self { viewer, admin, query, args: call.args.clone(), body })
    }
}

impl AdminRequest {
    fn arg<T: FromStr<Err: Display>>(&self, index: usize) -> Result<T> {
        let arg = &self.args[index];
        arg.parse().map_err(|error| Error::invalid_param(format!("{arg:?} in the path is not valid: {error}")))
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T> {
        serde_html_form::from_str(&self.query).map_err(Error::invalid_param)
    }

    /// The path and the query, as those of the client route that this one mirrors.
    fn as_client<R: IncomingRequest>(&self) -> Result<R> {
        let request = Request::get(format!("/?{}", self.query)).body(&b""[..]).map_err(Error::invalid_param)?;
        let args = Vec::from_iter(self.args.iter().map(String::as_str));
        R::try_from_http_request(request, &args).map_err(unparsable)
    }

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body }).map_err(|error| bad_json(&error))
    }
}

/// Tells a field that is null from one that is left out.
fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A handler that has nothing to say answers with an empty object.
impl From<()> for Json {
    fn from((): ()) -> Self {
        Self::empty()
    }
}

struct Routes<'a>(&'a mut Router);

impl Routes<'_> {
    fn add<A: Into<Json>, F>(
        &mut self,
        method: Method,
        path: &str,
        handler: impl Fn(AdminRequest) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<A>> + Send,
    {
        self.0.open_to(Callers::SUSPENDED).raw(
            method,
            &format!("/_synapse/admin/{path}"),
            move |_, request| async move { respond(handler(request).await?.into()) },
        );
    }

    /// A listing may read every account or room, so it runs where it holds nobody up.
    fn get(&mut self, path: &str, handler: fn(&AdminRequest) -> Result<Json>) {
        self.add(Method::GET, path, move |ask| blocking(ask, handler));
    }
}

async fn blocking<T: Send + 'static>(
    ask: AdminRequest,
    work: impl FnOnce(&AdminRequest) -> Result<T> + Send + 'static,
) -> Result<T> {
    let tasks = ask.admin.hs.rt.tasks.clone();
    tasks.blocking(move || work(&ask)).await.ok_or_else(|| Error::invariant("an admin's request panicked"))?
}
