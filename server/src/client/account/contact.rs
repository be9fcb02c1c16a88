//! An account's addresses: proving, adding and removing them, and binding them at identity servers.

use http::{Method, Response, StatusCode};
use ruma::{
    OwnedClientSecret, UserId,
    api::{
        client::account::{
            add_3pid::v3 as add, bind_3pid::v3 as bind, delete_3pid::v3 as delete, unbind_3pid::v3 as unbind,
        },
        error::ErrorCode,
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use weft_accounts::{
    letters::Purpose,
    user::{
        self, Auth, Callers, identities,
        proof::{self, Credentials},
    },
};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::identity::{self, Binding};
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Custom, Json, Router, respond};

const UNPROVED: &str = "No address is proved for that session. Open the link in the mail first.";

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(add).add(bind).add(delete).add(unbind);
    for base in ["/_matrix/client/r0", "/_matrix/client/v3"] {
        let path = format!("{base}/account/3pid");
        router.raw(Method::GET, &path, list).raw(Method::POST, &path, add_deprecated);
        for (name, purpose) in
            [("register", Purpose::SignUp), ("account/password", Purpose::Reset), ("account/3pid", Purpose::Add)]
        {
            let path = |medium| format!("{base}/{name}/{medium}/requestToken");
            router.raw(Method::POST, &path("email"), move |call, Anyone| request_mail(call, purpose));
            router.raw(Method::POST, &path("msisdn"), |_, Anyone| async { Err(unsupported("text messages")) });
        }
    }
}

/// ruma would leave out the empty list, which clients expect.
async fn list(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    respond(Json::field("threepids", identities::addresses(&call.hs.reader(), &viewer.user)?)?)
}

fn unsupported(what: &str) -> Error {
    Error::bad_request(ErrorCode::ThreepidMediumNotSupported, format!("This server sends no {what}."))
}

async fn request_mail(mut call: Call, purpose: Purpose) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Request {
        client_secret: OwnedClientSecret,
        email: String,
        send_attempt: i64,
    }
    call.hs.config.email.as_ref().ok_or_else(|| unsupported("email"))?;
    let Request { client_secret, email, send_attempt } = call.json().await?;
    let sid =
        proof::ask_for_app(&call.hs, (&email, purpose), (client_secret.as_str(), send_attempt), call.admission.address);
    respond(Json::field("sid", sid.await?)?)
}

/// It asks for no password. With an address, whoever had stolen a token could reset that.
async fn add_deprecated(_: Call, _: Viewer) -> Result<Response<Body>> {
    Err(Error::refuse(
        StatusCode::FORBIDDEN,
        ErrorCode::ThreepidAuthFailed,
        "Add an address through /account/3pid/add.",
    ))
}

#[derive(Deserialize)]
struct Addition {
    #[serde(flatten)]
    credentials: Credentials,
    auth: Option<Auth>,
}

async fn add(hs: Hs, viewer: Viewer, request: Custom<add::Request, IgnoredAny, Addition>) -> Result<Json> {
    let proof = request.body.credentials.proof(&hs, Purpose::Add)?;
    let proof = proof.ok_or_else(|| Error::bad_request(ErrorCode::ThreepidAuthFailed, UNPROVED))?;
    user::confirm_viewer(
        &hs,
        &viewer,
        "add an email address to your account",
        &json!(proof.address),
        request.body.auth,
    )
    .await?;
    proof.add_address(&hs, &viewer.user, None).await.map(|()| Json::empty())
}

async fn bind(hs: Hs, viewer: Viewer, request: Custom<bind::Request, IgnoredAny, Binding>) -> Result<Json> {
    identity::bind(&hs, &viewer.user, request.body).await.map(|()| Json::empty())
}

#[derive(Deserialize)]
struct Removal {
    medium: String,
    address: String,
    id_server: Option<String>,
}

impl Removal {
    fn name(&self) -> identities::Name {
        (self.medium.clone(), self.address.to_lowercase())
    }
}

fn outcome(is_unbound: bool) -> Result<Json> {
    Json::field("id_server_unbind_result", if is_unbound { "success" } else { "no-support" })
}

async fn delete(hs: Hs, viewer: Viewer, request: Custom<delete::Request, IgnoredAny, Removal>) -> Result<Json> {
    let name = request.body.name();
    let is_unbound = identity::unbind(&hs, &viewer.user, &name, request.body.id_server.as_deref()).await?;
    hs.user(&viewer.user, move |txn, user| identities::remove_address(txn, user, &name)).await?;
    outcome(is_unbound)
}

async fn unbind(hs: Hs, viewer: Viewer, request: Custom<unbind::Request, IgnoredAny, Removal>) -> Result<Json> {
    outcome(identity::unbind(&hs, &viewer.user, &request.body.name(), request.body.id_server.as_deref()).await?)
}

/// The answer to closing an account. If an identity server is down, a duty tries again.
pub async fn unbind_closed(hs: &Hs, user: &UserId) -> Result<Json> {
    outcome(identity::unbind_all(hs, user).await.unwrap_or(false))
}
