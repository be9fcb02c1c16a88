//! Registration tokens.

use http::Method;
use serde::{Deserialize, Serialize};
use weft_accounts::user::RegistrationToken;
use weft_store::Result;

use super::{AdminRequest, Routes, given};
use crate::http::Json;

const USUAL_LENGTH: usize = 16;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/registration_tokens", list);
    routes.add(Method::POST, "v1/registration_tokens/new", create);
    routes.get("v1/registration_tokens/{token}", |ask| details(ask, &ask.args[0]));
    routes.add(Method::PUT, "v1/registration_tokens/{token}", change);
    routes.add(Method::DELETE, "v1/registration_tokens/{token}", delete);
}

#[derive(Serialize)]
struct Row<'a> {
    token: &'a str,
    uses_allowed: Option<u64>,
    expiry_time: Option<u64>,
    pending: usize,
    completed: u64,
}

fn row<'a>(name: &'a str, token: &RegistrationToken) -> Row<'a> {
    Row {
        token: name,
        uses_allowed: token.uses_allowed,
        expiry_time: token.expires_ms,
        pending: token.pending.len(),
        completed: token.completed,
    }
}

fn details(ask: &AdminRequest, name: &str) -> Result<Json> {
    Json::of(row(name, &ask.admin.registration().token(name)?))
}

fn list(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        valid: Option<bool>,
    }
    let (Filter { valid }, mut tokens) = (ask.query()?, ask.admin.registration().tokens()?);
    tokens.retain(|(_, token)| valid != Some(!token.is_live(ask.admin.hs.now_ms(), token.pending.len())));
    Json::field("registration_tokens", Vec::from_iter(tokens.iter().map(|(name, token)| row(name, token))))
}

async fn create(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        token: Option<String>,
        length: Option<usize>,
        uses_allowed: Option<u64>,
        expiry_time: Option<u64>,
    }
    let Request { token, length, uses_allowed, expiry_time } = ask.body()?;
    details(
        &ask,
        &ask.admin
            .registration()
            .create_token(token, length.unwrap_or(USUAL_LENGTH), uses_allowed, expiry_time)
            .await?,
    )
}

async fn change(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(default, deserialize_with = "given")]
        uses_allowed: Option<Option<u64>>,
        #[serde(default, deserialize_with = "given")]
        expiry_time: Option<Option<u64>>,
    }
    let Request { uses_allowed, expiry_time } = ask.body()?;
    let tokens = ask.admin.registration();
    let changed = tokens.change_token(ask.args[0].clone(), move |token| {
        token.uses_allowed = uses_allowed.unwrap_or(token.uses_allowed);
        token.expires_ms = expiry_time.unwrap_or(token.expires_ms);
    });
    changed.await?;
    details(&ask, &ask.args[0])
}

async fn delete(ask: AdminRequest) -> Result<()> {
    ask.admin.registration().delete_token(ask.args[0].clone()).await
}
