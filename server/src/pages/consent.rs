//! Letting an app in: by an authorization code, by a device's code, or at the end of `m.login.sso`.

use askama::Template;
use serde::Deserialize;
use url::Url;
use weft_accounts::user::{self, login_token};
use weft_signin::oauth::{Scope, client::Client, code::Request, device};
use weft_store::{Error, Result};

use super::{
    Page, Pages, Visit,
    frame::{Frame, Message},
    visit::with_query,
};
use crate::http::{Class, refusal};

pub fn routes(pages: &mut Pages<'_>) {
    pages.add("authorize", Class::Read, authorize).add("authorize", Class::WriteChargedLater, answer_app);
    pages.add("link", Class::Guess, link).add("link", Class::Write, answer_device);
    pages.add("continue", Class::Guess, offer_login).add("continue", Class::WriteChargedLater, answer_login);
}

#[derive(Template)]
#[template(path = "consent.html")]
struct Consent<'a> {
    frame: &'a Frame,
    here: String,
    name: &'a str,
    client: Option<&'a Client>,
    /// Where the answer goes, which is all that is known for sure of an app.
    destination: Option<String>,
    /// A device's code, and the address that asked for it.
    device: Option<(String, &'a str)>,
    administers: bool,
    /// The name of a session that this one would replace.
    replaces: Option<String>,
}

impl<'a> Consent<'a> {
    fn new(visit: &'a Visit, client: &'a Client, scope: &Scope) -> Result<Self> {
        let (reader, user) = (visit.hs.reader(), visit.frame.user.as_deref());
        let old = user.map(|user| user::device(&reader, user, &scope.device)).transpose()?.flatten();
        Ok(Self {
            frame: &visit.frame,
            here: visit.here(),
            name: &client.name,
            client: Some(client),
            destination: None,
            device: None,
            administers: scope.administers() && user.is_some_and(|user| user::require_admin(&reader, user).is_ok()),
            replaces: old.map(|old| old.name.unwrap_or_else(|| scope.device.to_string())),
        })
    }
}

#[derive(Deserialize)]
struct Decision {
    allow: Option<String>,
}

fn destination(app: &str) -> String {
    match Url::parse(app).as_ref().map(|url| (url.scheme(), url.host_str())) {
        Ok(("http", Some("localhost" | "127.0.0.1" | "[::1]"))) => "a program on this computer".to_owned(),
        Ok(("http" | "https", Some(host))) => host.to_owned(),
        Ok((scheme, _)) => format!("the app that opens {scheme}: links"),
        Err(_) => String::new(),
    }
}

async fn authorize(mut visit: Visit) -> Page {
    let request = Request::new(&visit.hs, visit.query()?)?;
    let scope = match request.scope() {
        Ok(scope) => scope,
        // Anyone can register an app, so a redirect with no question asked would let this server's links lead anywhere.
        Err(error) => {
            let back = request.answer("error", refusal(error.clone()).code.as_str());
            visit.frame.complain(error);
            let text = format!(
                "Update the app, or tell its makers. The link leads to {}.",
                destination(request.redirect_uri())
            );
            let title = "The app's request is not valid";
            return visit.show(Message {
                frame: &visit.frame,
                title,
                text: &text,
                onward: Some((back, "Go back to the app")),
            });
        }
    };
    if visit.browser.is_none() && request.prompts("create") && user::registration_needs(&visit.hs).is_ok() {
        return visit.go_to(&with_query("sign-up", &[("next", &visit.here())]));
    }
    if visit.browser.is_none() || request.prompts("login") && visit.fresh().is_none() {
        return visit.sign_in_first();
    }
    visit.frame.lead_to(request.redirect_uri());
    visit.show(Consent {
        destination: Some(destination(request.redirect_uri())),
        ..Consent::new(&visit, &request.client, &scope)?
    })
}

async fn answer_app(mut visit: Visit) -> Page {
    let (Decision { allow }, request) = (visit.form().await?, Request::new(&visit.hs, visit.query()?)?);
    match (visit.browser.clone(), allow) {
        (None, _) => visit.sign_in_first(),
        (Some(browser), Some(_)) => visit.leave_for(&request.allow(&visit.hs, browser).await?),
        (Some(_), None) => visit.leave_for(&request.answer("error", "access_denied")),
    }
}

#[derive(Template)]
#[template(path = "code.html")]
struct CodeForm<'a> {
    frame: &'a Frame,
}

#[derive(Deserialize)]
struct Typed {
    code: Option<String>,
}

async fn link(mut visit: Visit) -> Page {
    if visit.browser.is_none() {
        return visit.sign_in_first();
    }
    let Some(code) = visit.query::<Typed>()?.code else { return visit.show(CodeForm { frame: &visit.frame }) };
    match device::waiting(&visit.hs, &code) {
        Ok(grant) => {
            let client = Client::find(&visit.hs, &grant.client)?
                .ok_or_else(|| Error::not_found("The app is no longer registered."))?;
            visit.show(Consent {
                device: Some((device::written(&code), &grant.from)),
                ..Consent::new(&visit, &client, &grant.scope)?
            })
        }
        Err(error) => {
            visit.frame.complain(error);
            visit.show(CodeForm { frame: &visit.frame })
        }
    }
}

async fn answer_device(mut visit: Visit) -> Page {
    let (Decision { allow }, Typed { code }) = (visit.form().await?, visit.query()?);
    let Some(browser) = visit.browser.clone() else { return visit.sign_in_first() };
    device::decide(&visit.hs, code.unwrap_or_default(), allow.is_some().then_some(browser)).await?;
    match allow {
        Some(_) => visit.say("The device is allowed", "It signs in within a few seconds. You can close this page."),
        None => visit.say("The device was not let in", "You can close this page."),
    }
}

/// The app that `m.login.sso` is to end at.
fn older_app(visit: &Visit) -> Result<Url> {
    #[derive(Deserialize)]
    struct Query {
        to: String,
    }
    let is_app = |url: &Url| !["about", "blob", "data", "file", "javascript", "vbscript"].contains(&url.scheme());
    let url = Url::parse(&visit.query::<Query>()?.to).ok().filter(is_app);
    url.ok_or_else(|| Error::invalid_param("The app gave no valid address to come back to."))
}

fn is_within(app: &Url, trusted: &Url) -> bool {
    let rest = app.path().strip_prefix(trusted.path().trim_end_matches('/'));
    (app.scheme(), app.authority()) == (trusted.scheme(), trusted.authority())
        && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

async fn log_in(visit: &Visit, mut app: Url) -> Page {
    let Some(browser) = visit.browser.clone() else { return visit.sign_in_first() };
    let token = login_token::for_browser(&visit.hs, browser).await?;
    let kept = Vec::from_iter(app.query_pairs().into_owned().filter(|(name, _)| name != "loginToken"));
    app.query_pairs_mut().clear().extend_pairs(kept).append_pair("loginToken", &token);
    visit.leave_for(app.as_str())
}

async fn offer_login(mut visit: Visit) -> Page {
    let app = older_app(&visit)?;
    if visit.browser.is_none()
        || visit.hs.config.sessions.trusted_clients.iter().any(|trusted| is_within(&app, trusted))
    {
        return log_in(&visit, app).await;
    }
    visit.frame.lead_to(app.as_str());
    let (name, frame) = (destination(app.as_str()), &visit.frame);
    let administers = frame.user.as_ref().is_some_and(|user| user::require_admin(&visit.hs.reader(), user).is_ok());
    visit.show(Consent {
        frame,
        here: visit.here(),
        name: &name,
        client: None,
        destination: None,
        device: None,
        administers,
        replaces: None,
    })
}

async fn answer_login(mut visit: Visit) -> Page {
    match visit.form::<Decision>().await?.allow {
        Some(_) => log_in(&visit, older_app(&visit)?).await,
        None => visit.say("The app was not let in", "You can close this page."),
    }
}
