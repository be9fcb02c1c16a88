//! Tokens with which an app can log in once. Each ends with the device or the browser that asked for it.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedDeviceId, OwnedUserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_room::Viewer;
use weft_store::{
    Error, Result, StoreLayer,
    flow::{self, Flows, hashed},
};

use super::{auth::Auth, browser::Browser, device::device, interactive::confirm};
use crate::AccountLayer;

pub const LIFETIME: Duration = Duration::from_secs(120);
const TOKENS: Flows<Issuer> = Flows::new("login_tokens", LIFETIME);

#[derive(Serialize, Deserialize)]
enum Issuer {
    Device(OwnedUserId, OwnedDeviceId),
    Browser(Browser),
}

pub async fn for_device(hs: &Arc<AccountLayer>, viewer: Viewer, auth: Option<Auth>) -> Result<String> {
    confirm(hs, &viewer, "let another device log in to your account", &Value::Null, auth).await?;
    TOKENS.begin(hs, Issuer::Device(viewer.user.clone(), viewer.device.clone())).await
}

/// The end of `m.login.sso`.
pub async fn for_browser(hs: &StoreLayer, browser: Browser) -> Result<String> {
    TOKENS.begin(hs, Issuer::Browser(browser)).await
}

pub async fn redeem(hs: &StoreLayer, token: &str) -> Result<OwnedUserId> {
    let (key, unknown) = (hashed(token), || Error::forbidden("The login token is not known, or has expired."));
    let turn = flow::turn(hs, move |txn, now_ms| {
        let token = TOKENS.get(txn, now_ms, key)?.ok_or_else(unknown)?;
        TOKENS.delete(txn, key, &token);
        Ok(match token.value {
            Issuer::Device(user, id) => device(txn, &user, &id)?.map(|_| user),
            Issuer::Browser(browser) => browser.is_signed_in(txn)?.then_some(browser.user),
        })
    });
    turn.await?.ok_or_else(unknown)
}

pub(super) async fn sweep(hs: &StoreLayer) -> Result<()> {
    TOKENS.sweep(hs).await
}

weft_store::catalog!(TOKENS);
