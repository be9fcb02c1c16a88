//! Email addresses and phone numbers. This server can validate neither, so only imported accounts have any.

use http::{Method, Response, StatusCode};
use ruma::api::{
    client::account::{
        ThirdPartyIdRemovalStatus::NoSupport, add_3pid::v3 as add, bind_3pid::v3 as bind, delete_3pid::v3 as delete,
        unbind_3pid::v3 as unbind,
    },
    error::ErrorCode,
};
use weft_accounts::user::{Callers, identities};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Json, Router, respond};

const UNVALIDATED: &str = "This server has validated no email address or phone number.";

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(add).add(bind).add(delete).add(unbind);
    for base in ["/_matrix/client/r0", "/_matrix/client/v3"] {
        let path = format!("{base}/account/3pid");
        router.raw(Method::GET, &path, list).raw(Method::POST, &path, add_deprecated);
        for purpose in ["register", "account/password", "account/3pid"] {
            for medium in ["email", "msisdn"] {
                router.raw(Method::POST, &format!("{base}/{purpose}/{medium}/requestToken"), request_token);
            }
        }
    }
}

/// ruma would leave out the empty list, which clients expect.
async fn list(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    respond(Json::field("threepids", identities::addresses(&call.hs.reader(), &viewer.user)?)?)
}

async fn request_token(_: Call, _: Anyone) -> Result<Response<Body>> {
    Err(Error::bad_request(ErrorCode::ThreepidMediumNotSupported, "This server sends neither email nor text messages."))
}

async fn add_deprecated(_: Call, _: Viewer) -> Result<Response<Body>> {
    Err(Error::refuse(StatusCode::FORBIDDEN, ErrorCode::ThreepidAuthFailed, UNVALIDATED))
}

async fn add(_: Hs, _: Viewer, _: add::Request) -> Result<add::Response> {
    Err(Error::bad_request(ErrorCode::ThreepidAuthFailed, UNVALIDATED))
}

async fn bind(_: Hs, _: Viewer, _: bind::Request) -> Result<bind::Response> {
    Err(Error::bad_request(ErrorCode::ServerNotTrusted, "This server uses no identity server."))
}

async fn delete(hs: Hs, viewer: Viewer, request: delete::Request) -> Result<delete::Response> {
    let name = (request.medium.to_string(), request.address.to_lowercase());
    hs.user(&viewer.user, move |txn, user| identities::remove_address(txn, user, &name)).await?;
    Ok(delete::Response::new(NoSupport))
}

async fn unbind(_: Hs, _: Viewer, _: unbind::Request) -> Result<unbind::Response> {
    Ok(unbind::Response::new(NoSupport))
}
