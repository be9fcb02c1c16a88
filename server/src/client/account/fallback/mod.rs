//! Web pages for clients that can't ask for a password or a token themselves. No text from a request goes into them.

use html_escape::{encode_double_quoted_attribute, encode_text};
use http::{Method, Response};
use ruma::api::client::{session::login_fallback as login, uiaa::get_uiaa_fallback_page::v3 as stage};
use serde::Deserialize;
use weft_accounts::user::{self, Stage};
use weft_actors::Hs;
use weft_store::{Error, Result, config::Terms};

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

fn terms(hs: &Hs) -> String {
    let link = |it: &Terms| {
        let (url, name) = (encode_double_quoted_attribute(it.url.as_str()), encode_text(&it.name));
        format!(
            r#"<p><label><input type="checkbox" required> I accept <a href="{url}" target="_blank" rel="noreferrer">{name}</a></label></p>"#
        )
    };
    hs.config.registration.terms.iter().map(link).collect()
}

async fn stage(hs: Hs, (): (), request: stage::Request) -> Result<stage::Response> {
    let (session, stage) = user::auth_session(&hs, &request.session, request.auth_type.as_ref())?;
    let fields = match stage {
        Stage::Dummy => String::new(),
        Stage::Terms => terms(&hs),
        Stage::RegistrationToken => r#"<label>Registration token <input name="answer" required></label>"#.to_owned(),
        Stage::Password => PASSWORD.to_owned(),
        Stage::Sso => {
            return Ok(stage::Response::redirect(
                hs.config.page(&format!("confirm?session={}", request.session)).unwrap_or_default(),
            ));
        }
        Stage::Email(_) => return Err(Error::invalid_param("That stage has no page. Its link is in the mail.")),
    };
    Ok(stage::Response::html(page(&format!("You are about to {}", session.action), &fields, include_str!("stage.js"))))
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
