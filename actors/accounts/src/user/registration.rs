//! Who may make an account: anyone if registration is open, and else the holder of a token or of the shared secret.

use std::{sync::Arc, time::Duration};

use ring::hmac;
use ruma::{
    OwnedUserId,
    api::{client::account::register::v3::Request, error::ErrorCode},
};
use serde::Deserialize;
use serde_json::Value;
use weft_store::{Error, Result, StoreLayer, config::Config, duty::Ticket};

use super::{
    access::{Attempt, Callers, authenticate},
    account::{Kind, NewAccount, active_account, available, create_account},
    device::check_device,
    interactive::{AuthSession, Stage},
    password,
    registration_token::{any_token, is_valid_token, reserve, settle},
    session::named_user,
};
use crate::AccountLayer;

const NONCE_LIFETIME: Duration = Duration::from_secs(60);

fn stage(hs: &StoreLayer) -> Result<Stage> {
    if hs.config.registration.open {
        Ok(Stage::Dummy)
    } else if any_token(&hs.reader())? {
        Ok(Stage::RegistrationToken)
    } else {
        Err(Error::forbidden("Registration is closed."))
    }
}

/// Whether a registration token could be used now.
pub fn check_token(hs: &StoreLayer, token: &str) -> Result<bool> {
    stage(hs)?;
    is_valid_token(hs, token)
}

/// The guest whose token this is, if they have asked for the name that they have.
async fn upgrading(hs: &Arc<AccountLayer>, token: &str, name: Option<&str>) -> Result<OwnedUserId> {
    let attempt = Attempt { callers: Callers::GUESTS_AND_SUSPENDED, ip: None, agent: None };
    let user = authenticate(hs, token, attempt).await?.user.clone();
    let is_guest = active_account(&hs.reader(), &user)?.is_some_and(|account| account.guest);
    if !is_guest || name.map(|name| named_user(hs, name)).transpose()?.flatten().as_ref() != Some(&user) {
        return Err(Error::forbidden("To upgrade, give a guest's token and that guest's user name."));
    }
    Ok(user)
}

/// Makes an account, or answers with the interactive authentication that it needs.
pub async fn register(hs: &Arc<AccountLayer>, request: Request) -> Result<OwnedUserId> {
    let session = AuthSession::new(stage(hs)?, "create an account", &Value::Null);
    let (user, kind) = match (&request.guest_access_token, request.username) {
        (Some(token), name) => (upgrading(hs, token, name.as_deref()).await?, Kind::Upgrade),
        (None, name) => (available(hs, &name.unwrap_or_else(|| hs.rt.entropy.token(12)))?, Kind::Full),
    };
    // The device is checked before the account is made, so that a login that is bound to fail leaves no account behind.
    check_device(request.device_id.as_deref(), request.initial_device_display_name.as_deref())?;
    request.password.as_deref().map(password::check_length).transpose()?;
    let token = session.clone().complete(hs, request.auth).await?.token;
    if request.password.is_none() {
        return Err(Error::bad_request(ErrorCode::MissingParam, "An account needs a password."));
    }
    let mut account = NewAccount { user: user.clone(), password: request.password, admin: false, kind };
    let Some(token) = token else { return create_account(hs, account).await.map(|()| user) };
    // This runs detached, because a reserved use of the token must be spent or given back even if the client hangs up.
    let this = hs.clone();
    let made = hs.rt.tasks.detached(async move {
        let ticket = Ticket::new(&this).await;
        let held = reserve(&this, &ticket, token.clone(), &user).await?;
        account.admin = held.ok_or_else(|| session.challenge(&this, None, "The registration token is used up."))?;
        let outcome = create_account(&this, account).await;
        settle(&this, &ticket, token, &user, outcome.is_ok()).await?;
        outcome.map(|()| user)
    });
    made.await.ok_or_else(|| Error::invariant("a registration panicked"))?
}

pub async fn register_guest(hs: &AccountLayer, device_name: Option<&str>) -> Result<OwnedUserId> {
    if !hs.config.registration.guests {
        return Err(Error::forbidden("Guest access is disabled."));
    }
    check_device(None, device_name)?;
    let user = available(hs, &hs.rt.entropy.token(12))?;
    create_account(hs, NewAccount { user: user.clone(), password: None, admin: false, kind: Kind::Guest }).await?;
    Ok(user)
}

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

fn shared_secret(config: &Config) -> Result<&str> {
    let secret = config.registration.shared_secret.as_deref().filter(|secret| !secret.is_empty());
    secret.ok_or_else(|| Error::bad_request(ErrorCode::Unknown, "Shared-secret registration is not enabled."))
}

pub fn issue_nonce(hs: &AccountLayer) -> Result<String> {
    shared_secret(&hs.config)?;
    Ok(hs.secrets.nonces.issue(hs, None, NONCE_LIFETIME, ()))
}

/// Synapse's shared-secret registration.
pub async fn register_with_secret(hs: &AccountLayer, request: SharedSecretRequest) -> Result<OwnedUserId> {
    let SharedSecretRequest { nonce, username, password, admin, user_type, mac } = request;
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, shared_secret(&hs.config)?.as_bytes());
    if hs.secrets.nonces.take(&*hs.rt.clock, &nonce).is_none() {
        return Err(Error::bad_request(ErrorCode::Unknown, "The nonce is not known, or has expired."));
    }
    let mut signed = vec![&*nonce, &username, &password, if admin { "admin" } else { "notadmin" }];
    signed.extend(user_type.as_deref());
    hmac::verify(&key, signed.join("\0").as_bytes(), &hex::decode(mac).unwrap_or_default())
        .map_err(|_| Error::forbidden("The MAC is wrong."))?;
    let user = available(hs, &username)?;
    create_account(hs, NewAccount { user: user.clone(), password: Some(password), admin, kind: Kind::Full }).await?;
    Ok(user)
}
