//! Devices and their access tokens. Only a token's hash is stored.

use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{account::ACCOUNT, password};
use crate::{
    Error, Hs, Result,
    db::{Global, Table, Txn},
    room::Viewer,
};

const DEVICES: Table<UserId, OwnedDeviceId, Device> = Table::new("devices");
const TOKENS: Table<Global, TokenHash, (OwnedUserId, OwnedDeviceId)> = Table::new("tokens");
const MAX_DEVICE_TEXT_BYTES: usize = 255;

pub(super) type TokenHash = [u8; 32];

pub(super) fn token_hash(token: &str) -> TokenHash {
    Sha256::digest(token).into()
}

#[derive(Serialize, Deserialize)]
struct Device {
    name: Option<String>,
    token: TokenHash,
}

pub struct Login {
    pub device: OwnedDeviceId,
    pub access_token: String,
}

/// The user that `name`, a local part or a whole ID, stands for, if `password` is theirs.
pub async fn check_password(hs: &Hs, name: &str, password: String) -> Result<OwnedUserId> {
    let refused = || Error::forbidden("The user name or the password is wrong.");
    let user = UserId::parse_with_server_name(name, hs.name()).map_err(|_| refused())?;
    let user = UserId::parse(format!("@{}:{}", user.localpart().to_ascii_lowercase(), user.server_name()))
        .map_err(|_| refused())?;
    let hash =
        ACCOUNT.of(&user).get(&hs.reader(), ())?.and_then(|account| account.password_hash).ok_or_else(refused)?;
    if password::matches(hs, password, hash).await { Ok(user) } else { Err(refused()) }
}

/// Gives a device a new token, which ends its old one.
pub async fn log_in(hs: &Hs, user: &UserId, device: Option<OwnedDeviceId>, name: Option<String>) -> Result<Login> {
    let device = device.unwrap_or_else(|| hs.rt.entropy.token(10).to_ascii_uppercase().into());
    if device.as_str().len().max(name.as_ref().map_or(0, String::len)) > MAX_DEVICE_TEXT_BYTES {
        return Err(Error::invalid_param(format!(
            "A device's ID and name may have {MAX_DEVICE_TEXT_BYTES} bytes each."
        )));
    }
    let access_token = format!("weft_{}", hs.rt.entropy.token(40));
    let turn = hs.user(user, move |txn, user| {
        let (old, token) = (DEVICES.of(user).get(txn, &device)?, token_hash(&access_token));
        if let Some(old) = &old {
            TOKENS.of(&Global).delete(txn, old.token);
        }
        DEVICES.of(user).put(txn, &device, &Device { name: old.map_or(name, |old| old.name), token });
        TOKENS.of(&Global).put(txn, token, &(user.to_owned(), device.clone()));
        Ok(Login { device, access_token })
    });
    turn.await
}

pub fn authenticate(hs: &Hs, token: &str) -> Result<Viewer> {
    let unknown =
        || Error::unauthorized(ErrorCode::UnknownToken, "The access token is not known.").with("soft_logout", false);
    let (user, device) = TOKENS.of(&Global).get(&hs.reader(), token_hash(token))?.ok_or_else(unknown)?;
    Ok(Viewer { user, device })
}

fn remove_device(txn: &mut Txn, user: &UserId, id: &DeviceId) -> Result<()> {
    if let Some(device) = DEVICES.of(user).get(txn, id)? {
        TOKENS.of(&Global).delete(txn, device.token);
        DEVICES.of(user).delete(txn, id);
    }
    Ok(())
}

pub async fn log_out(hs: &Hs, viewer: Viewer) -> Result<()> {
    hs.user(&viewer.user, move |txn, user| remove_device(txn, user, &viewer.device)).await
}

pub async fn log_out_everywhere(hs: &Hs, user: &UserId) -> Result<()> {
    hs.user(user, |txn, user| DEVICES.of(user).all(txn)?.iter().try_for_each(|(id, _)| remove_device(txn, user, id)))
        .await
}
