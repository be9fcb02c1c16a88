//! What all pages share: their surroundings, the headers that guard them, and how a failure is worded.

use std::sync::LazyLock;

use askama::Template;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Response, StatusCode, header};
use ruma::OwnedUserId;
use url::Url;
use weft_actors::Hs;
use weft_store::{Error, Refusal, flow::hashed};

use super::Page;
use crate::http::{Body, failure, full, refusal};

pub const STYLE: &str = include_str!("../../templates/style.css");
/// The one script. The spec has a fallback page tell its app in this way.
pub const AUTH_DONE: &str = r#"window.onAuthDone ? window.onAuthDone() : window.opener?.postMessage("authDone", "*");"#;

static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, AUTH_DONE].map(|text| STANDARD.encode(hashed(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; base-uri 'none'; frame-ancestors 'none'"
    )
});

#[derive(Clone)]
pub struct Frame {
    pub server: String,
    /// What a page's name follows in its address.
    pub root: String,
    pub user: Option<OwnedUserId>,
    /// What each form must send back.
    pub csrf: String,
    pub problem: Option<String>,
    pub notice: Option<&'static str>,
    pub status: StatusCode,
    /// The schemes of the apps that a form may lead to. Browsers hold the redirects after a form against the policy too.
    pub leads_to: Vec<String>,
}

impl Frame {
    pub fn new(hs: &Hs) -> Self {
        Self {
            server: hs.name().to_string(),
            root: hs.config.page("").unwrap_or_default(),
            user: None,
            csrf: String::new(),
            problem: None,
            notice: None,
            status: StatusCode::OK,
            leads_to: hs.config.sessions.trusted_clients.iter().map(|url| url.scheme().to_owned()).collect(),
        }
    }

    pub fn lead_to(&mut self, app: &str) {
        self.leads_to.extend(Url::parse(app).map(|url| url.scheme().to_owned()));
    }

    /// Shows `error` above the page.
    pub fn complain(&mut self, error: Error) {
        let Refusal { status, code, message, details } = refusal(error);
        let wait = details.get("retry_after_ms").and_then(|ms| ms.as_u64());
        let advice = match (wait, code.as_str()) {
            (Some(ms @ 60_001..), _) => format!(" Try again in {} minutes.", ms.div_ceil(60_000)),
            (Some(_), _) => " Try again in a minute.".to_owned(),
            (_, "M_USER_LOCKED" | "M_USER_DEACTIVATED") => " Ask the server's admin.".to_owned(),
            (_, "M_USER_IN_USE" | "M_EXCLUSIVE") => " Choose another.".to_owned(),
            _ => String::new(),
        };
        // A 401 would have to name a scheme of authentication.
        self.status = if status == StatusCode::UNAUTHORIZED { StatusCode::FORBIDDEN } else { status };
        self.problem = Some(message + &advice);
    }

    pub fn render(&self, page: impl Template) -> Page {
        let apps = String::from_iter(self.leads_to.iter().map(|scheme| format!(" {scheme}:")));
        let response = Response::builder()
            .status(self.status)
            .header(header::CONTENT_TYPE, "text/html; charset=utf-8")
            .header(header::CONTENT_SECURITY_POLICY, format!("{}; form-action 'self'{apps}", *POLICY));
        response.body(full(page.render().map_err(Error::invariant)?)).map_err(Error::invariant)
    }
}

/// A page that only says something.
#[derive(Template)]
#[template(path = "message.html")]
pub struct Message<'a> {
    pub frame: &'a Frame,
    pub title: &'a str,
    pub text: &'a str,
    /// An address, and the words of the link to it.
    pub onward: Option<(String, &'a str)>,
}

pub fn guarded(mut response: Response<Body>) -> Response<Body> {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn explain(hs: &Hs, error: Error) -> Response<Body> {
    if hs.config.discovery.base_url.is_none() {
        return failure(error);
    }
    let mut frame = Frame::new(hs);
    frame.complain(error);
    let text = "Go back and try again, or start again from your app. If it goes on, tell the server's admin.";
    let onward = Some((format!("{}account", frame.root), "Go to your account"));
    guarded(frame.render(Message { frame: &frame, title: "That did not work", text, onward }).unwrap_or_else(failure))
}
