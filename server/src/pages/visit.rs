//! One request for a page: its cookies, who is signed in, and the check that a form came from one of our pages.

use cookie::{Cookie, SameSite};
use http::{HeaderValue, Response, header};

use serde::{Deserialize, de::DeserializeOwned};
use url::{Url, form_urlencoded::Serializer};
use weft_accounts::user::{Browser, Vouched};
use weft_actors::Hs;
use weft_signin::oauth::metadata::issuer;
use weft_store::{Error, Result, flow::hashed, limits::Party};

use super::{Page, frame::Frame};
use crate::http::{Body, Call, Class, redirect};

const SESSION: &str = "weft_session";
/// A random value that no other site knows.
const FORMS: &str = "weft_forms";
const MAX_FORM_BYTES: usize = 16 << 10;
/// The page to go on with is kept in a cookie during a visit to a provider.
const MAX_NEXT_BYTES: usize = 2500;

pub struct Visit {
    pub call: Call,
    pub hs: Hs,
    pub browser: Option<Browser>,
    pub frame: Frame,
    cookies_to_set: Vec<String>,
}

/// `page?name=value`.
pub fn with_query(page: &str, pairs: &[(&str, &str)]) -> String {
    format!("{page}?{}", Serializer::new(String::new()).extend_pairs(pairs).finish())
}

impl Visit {
    pub fn of(call: Call) -> Result<Self> {
        issuer(&call.hs)?;
        let (hs, frame) = (call.hs.clone(), Frame::new(&call.hs));
        let mut visit = Self { call, hs, browser: None, frame, cookies_to_set: Vec::new() };
        let session = visit.cookie(SESSION).unwrap_or_default();
        let forms = visit.cookie(FORMS).unwrap_or_else(|| {
            let new = visit.hs.rt.entropy.token(32);
            visit.set_cookie(FORMS, Some(&new));
            new
        });
        visit.browser = Browser::with_cookie(&visit.hs, &session)?;
        visit.frame.user = visit.browser.as_ref().map(|browser| browser.user.clone());
        // A form that was shown to one user is void once another has signed in.
        visit.frame.csrf = hex::encode(&hashed(&format!("{forms} {session}"))[..20]);
        Ok(visit)
    }

    /// With this prefix, no other host of the domain can set the cookie. It takes HTTPS.
    fn cookie_name(&self, name: &str) -> String {
        if self.frame.root.starts_with("https:") { format!("__Host-{name}") } else { name.to_owned() }
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let (name, lines) = (self.cookie_name(name), self.call.request.headers().get_all(header::COOKIE));
        let mut all =
            lines.iter().flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes()))).flatten();
        all.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// It lasts until the browser is closed. With no value, it is removed.
    pub fn set_cookie(&mut self, name: &str, value: Option<&str>) {
        let cookie = Cookie::build((self.cookie_name(name), value.unwrap_or_default())).path("/").http_only(true);
        let cookie = cookie.same_site(SameSite::Lax).secure(self.frame.root.starts_with("https:"));
        self.cookies_to_set.push(if value.is_some() { cookie } else { cookie.max_age(Default::default()) }.to_string());
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        self.call.query()
    }

    /// This page's name and query.
    pub fn here(&self) -> String {
        let uri = self.call.request.uri();
        format!("{}?{}", uri.path().rsplit('/').next().unwrap_or_default(), uri.query().unwrap_or_default())
    }

    /// The page that the query says to go on with.
    pub fn next(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Query {
            next: Option<String>,
        }
        let next = self.query::<Query>()?.next.unwrap_or_else(|| "account".to_owned());
        if next.len() > MAX_NEXT_BYTES { Err(Error::too_large("The app's request is too long.")) } else { Ok(next) }
    }

    pub fn require_own(&self, csrf: &str) -> Result<()> {
        let site = self.call.request.headers().get("sec-fetch-site");
        if hashed(csrf) != hashed(&self.frame.csrf) || site.is_some_and(|site| site != "same-origin" && site != "none")
        {
            return Err(Error::forbidden(
                "That page is out of date, or cookies are blocked. Go back, reload it and try again.",
            ));
        }
        Ok(())
    }

    pub async fn form<T: DeserializeOwned>(&mut self) -> Result<T> {
        #[derive(Deserialize)]
        struct Guard {
            #[serde(default)]
            csrf: String,
        }
        if self.call.admission.class() == Class::WriteChargedLater {
            let admission = &self.call.admission;
            admission.charge(&self.frame.user.clone().map_or_else(|| admission.party(), Party::User))?;
        }
        let body = self.call.body(MAX_FORM_BYTES).await?;
        // The body may have been long in coming.
        self.browser.iter().try_for_each(|browser| browser.require_signed_in(&self.hs.reader()))?;
        self.require_own(&serde_html_form::from_bytes::<Guard>(&body).map_err(Error::invalid_param)?.csrf)?;
        serde_html_form::from_bytes(&body).map_err(Error::invalid_param)
    }

    /// A browser that signed in only minutes ago.
    pub fn fresh(&self) -> Option<Browser> {
        self.browser.clone().filter(|browser| browser.is_fresh(self.hs.now_ms()))
    }

    pub async fn sign_in(&mut self, who: impl Into<Vouched>, fresh: bool) -> Result<()> {
        let cookie = Browser::sign_in(&self.hs, who.into(), fresh).await?;
        self.set_cookie(SESSION, Some(&cookie));
        Ok(())
    }

    pub async fn sign_out(&mut self) -> Result<()> {
        if let Some(browser) = self.browser.take() {
            browser.sign_out(&self.hs).await?;
        }
        self.frame.user = None;
        self.set_cookie(SESSION, None);
        Ok(())
    }

    fn with_cookies(&self, mut response: Response<Body>) -> Page {
        for cookie in &self.cookies_to_set {
            response.headers_mut().append(header::SET_COOKIE, HeaderValue::from_str(cookie).map_err(Error::invariant)?);
        }
        Ok(response)
    }

    pub fn show(&self, page: impl askama::Template) -> Page {
        self.with_cookies(self.frame.render(page)?)
    }

    pub fn say(&self, title: &str, text: &str) -> Page {
        self.show(super::frame::Message { frame: &self.frame, title, text, onward: None })
    }

    /// Leaves for an address that the caller has checked.
    pub fn leave_for(&self, url: &str) -> Page {
        self.with_cookies(redirect(url)?)
    }

    /// Goes to one of our pages. A name that would lead anywhere else leads to the account.
    pub fn go_to(&self, page: &str) -> Page {
        let root = Url::parse(&self.frame.root).map_err(Error::invariant)?;
        let url = root.join(page).ok().filter(|url| url.as_str().starts_with(root.as_str()));
        self.leave_for(&url.map_or_else(|| format!("{root}account"), String::from))
    }

    /// Comes back here after a sign-in, which is asked for even of someone who is signed in.
    pub fn sign_in_first(&self) -> Page {
        self.go_to(&with_query("sign-in", &[("next", &self.here())]))
    }
}
