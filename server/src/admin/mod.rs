//! Synapse's admin API. Every route is added through [`Routes`], so no handler runs for anyone but an admin.
//! `audit` alone also lets in the holder of the server's key. Registration by shared secret needs no account, and is in `client`.

mod audit;
mod destinations;
mod devices;
mod media;
mod notices;
mod page;
mod reports;
mod rooms;
mod tokens;
mod users;

use std::{fmt::Display, str::FromStr};

use bytes::Bytes;
use http::Method;
use ruma::{
    OwnedDeviceId,
    api::{auth_scheme::AccessToken, error::ErrorCode},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use weft_accounts::user::Callers;
use weft_actors::admin::Admin;
use weft_store::{Error, Result};

use crate::http::{Call, Caller, Json, Router, bad_json, respond};

const MAX_BODY_BYTES: usize = 1 << 20;

pub fn routes(router: &mut Router) {
    let routes = &mut Routes(router);
    routes.get("v1/server_version", |_| Json::field("server_version", concat!("Weft ", env!("CARGO_PKG_VERSION"))));
    audit::routes(routes);
    destinations::routes(routes);
    devices::routes(routes);
    media::routes(routes);
    notices::routes(routes);
    reports::routes(routes);
    rooms::routes(routes);
    tokens::routes(routes);
    users::routes(routes);
}

/// A request from an admin.
struct AdminRequest {
    admin: Admin,
    device: OwnedDeviceId,
    args: Vec<String>,
    query: String,
    body: Bytes,
}

impl Caller for AdminRequest {
    async fn of(call: &mut Call) -> Result<Self> {
        // An admin's requests are not rate-limited, because tools that work through many users or rooms do not retry.
        let caller = call.identify_for_free::<AccessToken>().await?;
        let admin = Admin::check(&call.hs, caller.user.clone())?;
        let body = call.body(MAX_BODY_BYTES).await?;
        let query = call.request.uri().query().unwrap_or_default().to_owned();
        Ok(Self { admin, device: caller.device.clone(), query, args: call.args.clone(), body })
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

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body }).map_err(|error| bad_json(&error))
    }
}

/// Tells a field that is null from one that is left out.
fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

fn unsupported(message: &str) -> Error {
    Error::bad_request(ErrorCode::Unrecognized, message)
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
