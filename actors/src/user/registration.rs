//! Who may make an account: anyone if registration is open, and else the holder of a token or of the shared secret.

use std::{collections::VecDeque, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use ring::hmac;
use ruma::{
    OwnedUserId, UserId,
    api::{client::uiaa::AuthData, error::ErrorCode},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    NewAccount, available, create_account,
    session::{TokenHash, token_hash},
};
use crate::{
    Error, Hs, Result,
    db::{Global, Table},
    homeserver::Desk,
};

const TOKENS: Table<Global, TokenHash, RegistrationToken> = Table::new("registration_tokens");
/// Set once the first-run token has made its account.
const FOUNDED: Table<Global, (), ()> = Table::new("founded");
const DESK: Desk = Desk("registration");
const NONCE_LIFETIME: Duration = Duration::from_secs(60);
const MAX_NONCES: usize = 1024;

#[derive(Serialize, Deserialize)]
struct RegistrationToken {
    /// The user who has begun to register with it. Nobody else can.
    claimed_by: Option<OwnedUserId>,
}

/// A new one-use token for the first account, which is an admin, unless that account exists.
pub async fn first_run_token(hs: &Hs) -> Result<Option<String>> {
    let token = hs.rt.entropy.token(24);
    let turn = hs.desks.turn(DESK, move |txn, ()| {
        if FOUNDED.of(&Global).get(txn, ())?.is_some() {
            return Ok(None);
        }
        TOKENS.of(&Global).clear(txn)?;
        TOKENS.of(&Global).put(txn, token_hash(&token), &RegistrationToken { claimed_by: None });
        Ok(Some(token))
    });
    turn.await
}

async fn claim(hs: &Hs, token: TokenHash, user: &UserId) -> Result<bool> {
    let user = user.to_owned();
    let turn = hs.desks.turn(DESK, move |txn, ()| {
        let found = TOKENS.of(&Global).get(txn, token)?;
        let free = found.is_some_and(|token| token.claimed_by.is_none_or(|claimant| claimant == user));
        if free {
            TOKENS.of(&Global).put(txn, token, &RegistrationToken { claimed_by: Some(user) });
        }
        Ok(free)
    });
    turn.await
}

/// Makes an account, or answers with the interactive authentication that it needs.
pub async fn register(
    hs: &Hs,
    name: Option<&str>,
    password: Option<String>,
    auth: Option<AuthData>,
) -> Result<OwnedUserId> {
    let open = hs.config.registration.open;
    if !open && TOKENS.of(&Global).first(&hs.reader(), ..)?.is_none() {
        return Err(Error::forbidden("Registration is closed."));
    }
    let user = available(hs, &name.map_or_else(|| hs.rt.entropy.token(12), str::to_owned))?;
    let token = match &auth {
        Some(AuthData::Dummy(_)) if open => None,
        Some(AuthData::RegistrationToken(given)) if claim(hs, token_hash(&given.token), &user).await? => {
            Some(token_hash(&given.token))
        }
        _ => {
            let stage = if open { "m.login.dummy" } else { "m.login.registration_token" };
            let session =
                auth.as_ref().and_then(AuthData::session).map_or_else(|| hs.rt.entropy.token(24), str::to_owned);
            let challenge =
                Error::refuse(StatusCode::UNAUTHORIZED, ErrorCode::Forbidden, format!("Complete the stage {stage}."));
            return Err(challenge
                .with("flows", json!([{"stages": [stage]}]))
                .with("params", json!({}))
                .with("session", session));
        }
    };
    create_account(hs, NewAccount { user: user.clone(), password, admin: token.is_some() }).await?;
    if let Some(token) = token {
        let spent = hs.desks.turn(DESK, move |txn, ()| {
            TOKENS.of(&Global).delete(txn, token);
            FOUNDED.of(&Global).put(txn, (), &());
            Ok(())
        });
        spent.await?;
    }
    Ok(user)
}

/// Nonces of shared-secret registration that are still good, oldest first.
#[derive(Default)]
pub struct Nonces(Mutex<VecDeque<(String, Duration)>>);

#[derive(Deserialize)]
pub struct SharedSecretRequest {
    nonce: String,
    username: String,
    password: String,
    #[serde(default)]
    admin: bool,
    user_type: Option<String>,
    mac: String,
}

fn shared_secret(hs: &Hs) -> Result<&str> {
    let secret = hs.config.registration.shared_secret.as_deref().filter(|secret| !secret.is_empty());
    secret.ok_or_else(|| Error::bad_request(ErrorCode::Unknown, "Shared-secret registration is not enabled."))
}

pub fn issue_nonce(hs: &Hs) -> Result<String> {
    shared_secret(hs)?;
    let (nonce, mut nonces) = (hs.rt.entropy.token(32), hs.nonces.0.lock());
    if nonces.len() == MAX_NONCES {
        nonces.pop_front();
    }
    nonces.push_back((nonce.clone(), hs.rt.clock.uptime() + NONCE_LIFETIME));
    Ok(nonce)
}

/// Synapse's shared-secret registration.
pub async fn register_with_secret(hs: &Hs, request: SharedSecretRequest) -> Result<OwnedUserId> {
    let SharedSecretRequest { nonce, username, password, admin, user_type, mac } = request;
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, shared_secret(hs)?.as_bytes());
    let expiry = {
        let mut nonces = hs.nonces.0.lock();
        nonces.iter().position(|(issued, _)| *issued == nonce).and_then(|index| nonces.remove(index))
    };
    if expiry.is_none_or(|(_, expiry)| expiry < hs.rt.clock.uptime()) {
        return Err(Error::bad_request(ErrorCode::Unknown, "The nonce is not known, or has expired."));
    }
    let mut signed = vec![&*nonce, &username, &password, if admin { "admin" } else { "notadmin" }];
    signed.extend(user_type.as_deref());
    hmac::verify(&key, signed.join("\0").as_bytes(), &hex::decode(mac).unwrap_or_default())
        .map_err(|_| Error::forbidden("The MAC is wrong."))?;
    let user = available(hs, &username)?;
    create_account(hs, NewAccount { user: user.clone(), password: Some(password), admin }).await?;
    Ok(user)
}
