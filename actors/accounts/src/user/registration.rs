//! Who may make an account: anyone if registration is open, and else the holder of a token or of the shared secret.

use std::time::Duration;

use ring::hmac;
use ruma::{OwnedUserId, api::error::ErrorCode};
use serde::Deserialize;
use weft_store::{Error, Result, StoreLayer, config::Config};

use super::{
    account::{Kind, NewAccount, available, create_account},
    device::check_device,
    interactive::Stage,
    registration_token::{any_token, is_valid_token},
};
use crate::{AccountLayer, letters::Purpose};

const NONCE_LIFETIME: Duration = Duration::from_secs(60);

/// The stages that every newcomer must pass. Fails if registration is closed.
pub fn needs(hs: &StoreLayer) -> Result<Vec<Stage>> {
    let settings = &hs.config.registration;
    if !hs.config.passwords.enabled || !settings.open && !any_token(&hs.reader())? {
        return Err(Error::forbidden("Registration is closed."));
    }
    let stages = [
        (!settings.open, Stage::RegistrationToken),
        (!settings.terms.is_empty(), Stage::Terms),
        (settings.require_email, Stage::Email(Purpose::SignUp)),
    ];
    Ok(stages.into_iter().filter_map(|(is_needed, stage)| is_needed.then_some(stage)).collect())
}

/// Where an address is optional, the flow without one ends in a dummy stage, so that neither is the start of the other.
pub(super) fn flows(hs: &StoreLayer) -> Result<Vec<Vec<Stage>>> {
    let needs = needs(hs)?;
    let and = |last: Stage| Vec::from_iter(needs.iter().copied().chain([last]));
    Ok(match (&hs.config.email, hs.config.registration.require_email) {
        (Some(_), false) => vec![and(Stage::Dummy), and(Stage::Email(Purpose::SignUp))],
        _ if needs.is_empty() => vec![and(Stage::Dummy)],
        _ => vec![needs],
    })
}

/// Whether a registration token could be used now.
pub fn check_token(hs: &StoreLayer, token: &str) -> Result<bool> {
    needs(hs)?;
    is_valid_token(hs, token)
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
