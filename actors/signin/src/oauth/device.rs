//! The device authorization grant of RFC 8628, for a device that has someone allow it from another.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weft_accounts::{
    AccountLayer,
    user::{Browser, delegation::Opening},
};
use weft_store::{
    Error, Result, StoreLayer,
    db::Snapshot,
    flow::{self, Flows, Hashed, Running, hashed},
};

use super::{
    Scope,
    client::{Client, DEVICE_GRANT},
    refusal,
    tokens::Tokens,
};

const LIFETIME: Duration = Duration::from_secs(900);
/// Once a row is allowed, only the turns of that user write it.
pub(super) const GRANTS: Flows<Grant> = Flows::new("device_grants", LIFETIME);
pub(super) const USER_CODES: Flows<Hashed> = Flows::new("user_codes", LIFETIME);
const POLL_SECONDS: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub client: String,
    pub scope: Scope,
    /// The address that asked.
    pub from: String,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    Waiting,
    Allowed(Browser),
    Denied,
    Redeemed,
}

/// A code as it is shown, from what someone has typed.
pub fn written(typed: &str) -> String {
    let signs = String::from_iter(typed.chars().filter(char::is_ascii_alphanumeric).take(16)).to_ascii_uppercase();
    let (first, second) = signs.split_at(signs.len() / 2);
    format!("{first}-{second}")
}

pub async fn begin(hs: &StoreLayer, client: String, scope: &str, from: IpAddr) -> Result<Value> {
    Client::require(hs, &client, DEVICE_GRANT)?;
    let grant = Grant { client, scope: Scope::parse(scope)?, from: from.to_string(), state: State::Waiting };
    let (device_code, user_code) = (hs.rt.entropy.token(40), written(&hs.rt.entropy.token(8)));
    let (key, short) = (hashed(&device_code), hashed(&user_code));
    let turn = flow::turn(hs, move |txn, since_ms| {
        if USER_CODES.get(txn, since_ms, short)?.is_some() {
            return Err(Error::busy("The code that was drawn is in use."));
        }
        GRANTS.put(txn, key, &Running { since_ms, value: grant });
        USER_CODES.put(txn, short, &Running { since_ms, value: key });
        Ok(())
    });
    turn.await?;
    Ok(json!({
        "device_code": device_code,
        "user_code": user_code,
        "verification_uri": hs.config.page("link"),
        "verification_uri_complete": hs.config.page(&format!("link?code={user_code}")),
        "expires_in": LIFETIME.as_secs(),
        "interval": POLL_SECONDS,
    }))
}

fn find_waiting(read: &dyn Snapshot, now_ms: u64, typed: &str) -> Result<(Hashed, Running<Grant>)> {
    if let Some(Running { value: key, .. }) = USER_CODES.get(read, now_ms, hashed(&written(typed)))?
        && let Some(grant) = GRANTS.get(read, now_ms, key)?.filter(|grant| matches!(grant.value.state, State::Waiting))
    {
        return Ok((key, grant));
    }
    Err(Error::not_found(
        "That code is not known, has expired or has been used. Check it, or get a new one on the device.",
    ))
}

pub fn waiting(hs: &StoreLayer, typed: &str) -> Result<Grant> {
    Ok(find_waiting(&hs.reader(), hs.now_ms(), typed)?.1.value)
}

/// With no browser that allows it, it is denied.
pub async fn decide(hs: &StoreLayer, typed: String, allowed_by: Option<Browser>) -> Result<()> {
    let turn = flow::turn(hs, move |txn, now_ms| {
        let (key, mut grant) = find_waiting(txn, now_ms, &typed)?;
        if let Some(browser) = &allowed_by {
            grant.value.scope = grant.value.scope.granted_by(txn, &browser.user)?;
        }
        grant.value.state = allowed_by.map_or(State::Denied, State::Allowed);
        GRANTS.put(txn, key, &grant);
        Ok(())
    });
    turn.await
}

pub(super) fn is_known(hs: &StoreLayer, device_code: &str) -> Result<bool> {
    Ok(GRANTS.find(hs, device_code)?.is_some())
}

pub(super) async fn redeem(hs: &AccountLayer, id: String, device_code: &str) -> Result<Tokens> {
    let over = || refusal("expired_token", "The device code has expired or has been used.");
    let denied = || refusal("access_denied", "The user did not allow it.");
    let Grant { client, scope, state, .. } = GRANTS.find(hs, device_code)?.ok_or_else(over)?;
    let browser = match state {
        _ if client != id => return Err(refusal("invalid_grant", "The device code is another app's.")),
        State::Waiting => return Err(refusal("authorization_pending", "The user has not answered yet.")),
        State::Denied => return Err(denied()),
        State::Redeemed => return Err(over()),
        State::Allowed(browser) => browser,
    };
    let (app, opening) = (Client::require(hs, &id, DEVICE_GRANT)?, Opening::new(hs, scope.device.clone()));
    let (key, now_ms) = (hashed(device_code), hs.now_ms());
    let turn = hs.user(&browser.user, move |txn, _| {
        let mut grant = GRANTS.get(txn, now_ms, key)?.ok_or_else(over)?;
        let State::Allowed(browser) = std::mem::replace(&mut grant.value.state, State::Redeemed) else {
            return Err(over());
        };
        if !browser.is_signed_in(txn)? {
            return Err(denied());
        }
        GRANTS.put(txn, key, &grant);
        app.keep(txn, &client);
        opening.open(txn, &browser, client, grant.value.scope.text, app.name)
    });
    Ok(Tokens::first(hs, turn.await?, (&browser.user, &id), scope, None))
}

weft_store::catalog!(GRANTS, USER_CODES);
