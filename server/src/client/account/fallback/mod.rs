//! Web pages for clients that can't ask for a password or a token themselves. No text from a request goes into them.

use http::{Method, Response};
use ruma::api::client::{session::login_fallback as login, uiaa::get_uiaa_fallback_page::v3 as stage};
use serde::Deserialize;
use weft_accounts::user::{self, Stage};
use weft_actors::Hs;
use weft_store::Result;

use crate::http::{Anyone, Body, Call, Json, Router, respond};

pub fn routes(router: &mut Router) {
    router.add(login).add(stage);
    for version in ["r0", "v3"] {
        router.raw(Method::POST, &format!("/_matrix/client/{version}/auth/{{stage}}/fallback/web"), answer);
    }
}

fn page(title: &str, fields: &str, script: &str) -> Vec<u8> {
    format!(include_str!("page.html"), title = title, fields = fields, script = script).into()
}

const PASSWORD: &str =
    r#"<label>Password <input name="answer" type="password" autocomplete="current-password" required></label>"#;

async fn login(_: Hs, (): (), _: login::Request) -> Result<login::Response> {
    let fields = format!(r#"<label>User name <input name="user" autocomplete="username" required></label>{PASSWORD}"#);
    Ok(login::Response::new(page("Log in", &fields, include_str!("login.js"))))
}

async fn stage(hs: Hs, (): (), request: stage::Request) -> Result<stage::Response> {
    let session = user::auth_session(&hs, &request.session, request.auth_type.as_ref())?;
    let fields = match session.stage {
        Stage::Dummy => "",
        Stage::RegistrationToken => r#"<label>Registration token <input name="answer" required></label>"#,
        Stage::Password(..) => PASSWORD,
    };
    Ok(stage::Response::html(page(&format!("You are about to {}", session.action), fields, include_str!("stage.js"))))
}

async fn answer(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Answer {
        session: String,
        #[serde(default)]
        answer: String,
    }
    let Answer { session, answer } = call.json().await?;
    user::answer_fallback(&call.hs, &session, &call.args[0], answer).await?;
    respond(Json::empty())
}
