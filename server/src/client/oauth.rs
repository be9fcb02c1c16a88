//! The endpoints of OAuth 2.0 that apps call. Those that people see are in `pages`.

use http::{HeaderValue, Method, Response, StatusCode, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use weft_accounts::user::delegation;
use weft_actors::Hs;
use weft_signin::oauth::{client, device, metadata, tokens};
use weft_store::{Error, Refusal, Result, config::PAGES, limits::Party};

use crate::http::{Anyone, Body, Call, Class, Router, failure, json, refusal};

const MAX_BODY_BYTES: usize = 64 << 10;

pub fn routes(router: &mut Router) {
    for path in [
        "/_matrix/client/v1/auth_metadata",
        "/_matrix/client/unstable/org.matrix.msc2965/auth_metadata",
        &format!("{PAGES}.well-known/oauth-authorization-server"),
        &format!("{PAGES}.well-known/openid-configuration"),
    ] {
        router.raw(Method::GET, path, |call: Call, Anyone| async move { json(metadata::document(&call.hs)?) });
    }
    let path = |name: &str| format!("{PAGES}oauth2/{name}");
    router.explained(explain, |router| {
        router.raw(Method::GET, &path("keys"), keys).raw(Method::POST, &path("register"), register);
        router.raw(Method::POST, &path("device"), begin_device).raw(Method::POST, &path("revoke"), revoke);
        router.classed(Class::WriteChargedLater, |router| router.raw(Method::POST, &path("token"), token))
    });
}

fn answer(status: StatusCode, body: impl Serialize) -> Result<Response<Body>> {
    let mut response = json(body)?;
    *response.status_mut() = status;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// An app takes any 4xx for the end of its session, so being past a rate is a 503 here.
fn explain(hs: &Hs, error: Error) -> Response<Body> {
    if hs.config.discovery.base_url.is_none() {
        return failure(error);
    }
    let wait = failure(error.clone()).headers().get(header::RETRY_AFTER).cloned();
    let Refusal { status, code, message, .. } = refusal(error);
    let (status, code) = match (status.as_u16(), code.as_str()) {
        (429 | 503, _) => (StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable"),
        (500.., _) => (status, "server_error"),
        (_, code) if !code.starts_with("M_") => (status, code),
        (401 | 403, _) => (StatusCode::BAD_REQUEST, "invalid_grant"),
        _ => (status, "invalid_request"),
    };
    let mut response = answer(status, json!({"error": code, "error_description": message})).unwrap_or_else(failure);
    response.headers_mut().extend(wait.map(|wait| (header::RETRY_AFTER, wait)));
    response
}

async fn form<T: DeserializeOwned>(call: &mut Call) -> Result<T> {
    metadata::issuer(&call.hs)?;
    serde_html_form::from_bytes(&call.body(MAX_BODY_BYTES).await?).map_err(Error::invalid_param)
}

async fn keys(call: Call, _: Anyone) -> Result<Response<Body>> {
    metadata::issuer(&call.hs).and_then(|_| json(tokens::keys(&call.hs)))
}

async fn register(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    metadata::issuer(&call.hs)?;
    let given = serde_json::from_slice(&call.body(MAX_BODY_BYTES).await?);
    let given = given.map_err(|error| Error::bad_request("invalid_client_metadata".into(), error))?;
    answer(StatusCode::CREATED, client::register(&call.hs, given, call.admission.address).await?)
}

async fn begin_device(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Form {
        client_id: String,
        scope: String,
    }
    let Form { client_id, scope } = form(&mut call).await?;
    answer(StatusCode::OK, device::begin(&call.hs, client_id, &scope, call.admission.address).await?)
}

/// A refresh counts against its user, because an office's devices would use up the logins of their address.
async fn token(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    let request: tokens::Request = form(&mut call).await?;
    if !request.is_poll(&call.hs)? {
        call.admission.charge(&request.refresher(&call.hs)?.map_or_else(|| call.admission.party(), Party::User))?;
    }
    answer(StatusCode::OK, request.answer(&call.hs).await?)
}

async fn revoke(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Form {
        token: String,
    }
    let Form { token } = form(&mut call).await?;
    delegation::revoke(&call.hs, &token).await?;
    answer(StatusCode::OK, json!({}))
}
