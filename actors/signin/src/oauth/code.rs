//! The authorization code grant. Until the user allows it, a request lives only in its URL.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use url::form_urlencoded::Serializer;
use weft_accounts::{
    AccountLayer,
    user::{
        Browser,
        delegation::{self, Opening},
    },
};
use weft_store::{
    Result, StoreLayer,
    flow::{Flows, Hashed, hashed},
};

use super::{
    Scope,
    client::{CODE_GRANT, Client},
    metadata::issuer,
    refusal,
    tokens::Tokens,
};

/// Once it is stored, only the turns of the browser's user write a row.
pub(super) const CODES: Flows<Code> = Flows::new("authorization_codes", Duration::from_secs(120));
const MAX_NONCE_BYTES: usize = 512;
const CHALLENGE_BYTES: usize = 43;

#[derive(Serialize, Deserialize)]
pub(super) struct Code {
    browser: Browser,
    client: String,
    redirect_uri: String,
    scope: Scope,
    challenge: String,
    nonce: Option<String>,
    /// The family of the session that it was redeemed for.
    redeemed: Option<Hashed>,
}

/// The query of an authorization request.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    client_id: String,
    redirect_uri: String,
    response_type: String,
    response_mode: Option<String>,
    scope: String,
    state: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    nonce: Option<String>,
    prompt: String,
}

/// A request of a known app, whose redirect URI is its own.
pub struct Request {
    query: Query,
    pub client: Client,
    issuer: String,
}

impl Request {
    pub fn new(hs: &StoreLayer, query: Query) -> Result<Self> {
        let client = Client::require(hs, &query.client_id, CODE_GRANT)?;
        if !client.redirects_to(&query.redirect_uri) {
            let advice = "The app asks to be answered at an address that it did not register. Close this page, and start again from the app.";
            return Err(refusal("invalid_request", advice));
        }
        Ok(Self { query, client, issuer: issuer(hs)? })
    }

    pub fn redirect_uri(&self) -> &str {
        &self.query.redirect_uri
    }

    pub fn prompts(&self, what: &str) -> bool {
        self.query.prompt.split(' ').any(|prompt| prompt == what)
    }

    /// Checks the rest of the request.
    pub fn scope(&self) -> Result<Scope> {
        let Query { response_type, response_mode, code_challenge, code_challenge_method, nonce, .. } = &self.query;
        if response_type != "code" {
            return Err(refusal("unsupported_response_type", "The app must ask for response_type=code."));
        }
        if code_challenge_method != "S256" || code_challenge.len() != CHALLENGE_BYTES {
            return Err(refusal("invalid_request", "The app must send a PKCE code challenge, made with S256."));
        }
        if !matches!(response_mode.as_deref(), None | Some("query" | "fragment")) {
            return Err(refusal("invalid_request", "The app must ask for the response mode query or fragment."));
        }
        if nonce.as_ref().is_some_and(|nonce| nonce.len() > MAX_NONCE_BYTES) {
            return Err(refusal("invalid_request", "The app's nonce is too long."));
        }
        if self.prompts("none") {
            return Err(refusal("consent_required", "The app may not sign in without asking you."));
        }
        Scope::parse(&self.query.scope)
    }

    /// Where the browser goes with an answer.
    pub fn answer(&self, name: &str, value: &str) -> String {
        let Query { redirect_uri, response_mode, state, .. } = &self.query;
        let mut pairs = Serializer::new(String::new());
        pairs
            .append_pair(name, value)
            .extend_pairs(state.iter().map(|state| ("state", state)))
            .append_pair("iss", &self.issuer);
        let joint = match response_mode.as_deref() {
            Some("fragment") => '#',
            _ if redirect_uri.contains('?') => '&',
            _ => '?',
        };
        format!("{redirect_uri}{joint}{}", pairs.finish())
    }

    /// Gives where the browser goes with its code.
    pub async fn allow(&self, hs: &StoreLayer, browser: Browser) -> Result<String> {
        let code = Code {
            client: self.query.client_id.clone(),
            redirect_uri: self.query.redirect_uri.clone(),
            scope: self.scope()?.granted_by(&hs.reader(), &browser.user)?,
            browser,
            challenge: self.query.code_challenge.clone(),
            nonce: self.query.nonce.clone(),
            redeemed: None,
        };
        Ok(self.answer("code", &CODES.begin(hs, code).await?))
    }
}

/// A code that comes a second time ends the session that it opened. Only whoever has its verifier can cause that.
pub(super) async fn redeem(
    hs: &AccountLayer,
    id: String,
    code: &str,
    redirect_uri: &str,
    verifier: &str,
) -> Result<Tokens> {
    let invalid = || {
        refusal(
            "invalid_grant",
            "The code has expired or been used, or is not for this app, redirect URI and verifier.",
        )
    };
    let (client, challenge) = (Client::require(hs, &id, CODE_GRANT)?, URL_SAFE_NO_PAD.encode(hashed(verifier)));
    let is_meant = |it: &Code| it.client == id && it.redirect_uri == redirect_uri && it.challenge == challenge;
    let found = CODES.find(hs, code)?.filter(|it| is_meant(it) && (43..=128).contains(&verifier.len()));
    let Code { browser, scope, nonce, .. } = found.ok_or_else(invalid)?;
    let (opening, key, now_ms, app) = (Opening::new(hs, scope.device.clone()), hashed(code), hs.now_ms(), id.clone());
    let turn = hs.user(&browser.user, move |txn, _| {
        let Some(mut code) = CODES.get(txn, now_ms, key)? else { return Ok(None) };
        if let Some(family) = code.value.redeemed.replace(opening.family) {
            return delegation::end(txn, family).map(|()| None);
        }
        if !code.value.browser.is_signed_in(txn)? {
            return Ok(None);
        }
        CODES.put(txn, key, &code);
        client.keep(txn, &app);
        opening.open(txn, &code.value.browser, app, code.value.scope.text, client.name).map(Some)
    });
    Ok(Tokens::first(hs, turn.await?.ok_or_else(invalid)?, (&browser.user, &id), scope, nonce))
}

weft_store::catalog!(CODES);
