//! Logging in and out, and the tokens of a device. Only a token's hash is stored.

use std::time::Duration;

use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use weft_room::Viewer;
pub(super) use weft_store::flow::hashed as token_hash;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Global, Table, Txn},
};

use super::{
    account::ACCOUNT,
    credentials::Vouched,
    delegation::{self, Delegation},
    device::{add_device, remove_device, remove_devices_except},
};
use crate::{
    AccountLayer,
    records::{GRANTS, Grant, Pair, SPARES, TokenHash},
};

pub(super) const ACCESS: Table<Global, TokenHash, Access> = Table::new("access_tokens");
pub(super) const REFRESH: Table<Global, TokenHash, (OwnedUserId, OwnedDeviceId)> = Table::new("refresh_tokens");

#[derive(Serialize, Deserialize)]
pub(super) struct Access {
    pub user: OwnedUserId,
    pub device: OwnedDeviceId,
    pub expires_ms: Option<u64>,
    /// The token came from a refresh, and has not been used yet.
    pub unused: bool,
}

pub struct Login {
    pub device: OwnedDeviceId,
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub expires_in: Option<Duration>,
}

impl Login {
    /// Only a client that can refresh gets an access token that expires.
    pub(super) fn new(hs: &StoreLayer, device: OwnedDeviceId, refreshable: bool) -> Self {
        Self {
            device,
            access_token: format!("weft_{}", hs.rt.entropy.token(40)),
            refresh_token: refreshable.then(|| format!("weftr_{}", hs.rt.entropy.token(40))),
            expires_in: refreshable.then(|| Duration::from_secs(hs.config.sessions.refresh_seconds.get().into())),
        }
    }

    fn grant(&self, txn: &mut Txn, user: &UserId, now_ms: u64, previous: Option<Pair>) {
        let current =
            Pair { access: token_hash(&self.access_token), refresh: self.refresh_token.as_deref().map(token_hash) };
        let (user, device) = (user.to_owned(), self.device.clone());
        GRANTS.of(&user).put(txn, &device, &Grant { current, previous });
        if let Some(refresh) = current.refresh {
            REFRESH.of(&Global).put(txn, refresh, &(user.clone(), device.clone()));
        }
        let expires_ms = self.expires_in.map(|lifetime| now_ms.saturating_add(lifetime.as_secs() * 1000));
        ACCESS.of(&Global).put(txn, current.access, &Access { user, device, expires_ms, unused: previous.is_some() });
    }
}

impl Pair {
    fn revoke(self, txn: &mut Txn) {
        ACCESS.of(&Global).delete(txn, self.access);
        self.refresh.into_iter().for_each(|refresh| REFRESH.of(&Global).delete(txn, refresh));
    }
}

pub(super) fn unknown_token(message: &str, soft_logout: bool) -> Error {
    Error::unauthorized(ErrorCode::UnknownToken, message).with("soft_logout", soft_logout)
}

/// Gives a device new tokens, which end its old ones.
pub async fn log_in(
    hs: &AccountLayer,
    who: Vouched,
    device: Option<OwnedDeviceId>,
    name: Option<String>,
    refreshable: bool,
) -> Result<Login> {
    // Some clients send an empty ID for a device that has none yet.
    let device = device.filter(|id| !id.as_str().is_empty());
    let device = device.unwrap_or_else(|| hs.rt.entropy.token(10).to_ascii_uppercase().into());
    open(hs, who, Login::new(hs, device, refreshable), name).await
}

/// A new device, whose token can't be refreshed and may end at `until_ms`.
pub async fn log_in_until(hs: &AccountLayer, user: &UserId, name: String, until_ms: Option<u64>) -> Result<Login> {
    let login = Login::new(hs, hs.rt.entropy.token(10).to_ascii_uppercase().into(), false);
    let expires_in = until_ms.map(|until| Duration::from_millis(until.saturating_sub(hs.now_ms())));
    open(hs, user.to_owned().into(), Login { expires_in, ..login }, Some(name)).await
}

async fn open(hs: &AccountLayer, who: Vouched, login: Login, name: Option<String>) -> Result<Login> {
    let now_ms = hs.now_ms();
    hs.user(&who.user.clone(), move |txn, user| {
        who.check(txn).and_then(|()| open_in(txn, user, &login, name, now_ms)).map(|()| login)
    })
    .await
}

pub(super) fn open_in(txn: &mut Txn, user: &UserId, login: &Login, name: Option<String>, now_ms: u64) -> Result<()> {
    ACCOUNT.of(user).require(txn, ())?.check_open()?;
    add_device(txn, user, &login.device, name)?;
    revoke(txn, user, &login.device)?;
    login.grant(txn, user, now_ms, None);
    Ok(())
}

/// The user whose refresh token this is.
pub fn refresher(hs: &StoreLayer, token: &str) -> Result<Option<OwnedUserId>> {
    Ok(REFRESH.of(&Global).get(&hs.reader(), token_hash(token))?.map(|(user, _)| user))
}

pub async fn refresh(hs: &AccountLayer, token: &str) -> Result<Login> {
    let (token, unknown) = (token_hash(token), || unknown_token("The refresh token is not known.", false));
    let (user, device) = REFRESH.of(&Global).get(&hs.reader(), token)?.ok_or_else(unknown)?;
    let (login, now_ms) = (Login::new(hs, device, true), hs.now_ms());
    let turn = hs.user(&user, move |txn, user| {
        ACCOUNT.of(user).require(txn, ())?.check_unlocked()?;
        // An OAuth 2.0 session is refreshed only at its own endpoint, which notices a stolen token.
        let is_ours = Delegation::of(txn, user, &login.device)?.is_none();
        if is_ours && rotate(txn, user, &login, token, now_ms)? { Ok(login) } else { Err(unknown()) }
    });
    turn.await
}

/// Gives a device the tokens of `login` for its refresh token `token`. Gives false if that is not valid.
pub(super) fn rotate(txn: &mut Txn, user: &UserId, login: &Login, token: TokenHash, now_ms: u64) -> Result<bool> {
    promote_spare(txn, user, &login.device, token)?;
    let Some(Grant { current, previous }) = GRANTS.of(user).get(txn, &login.device)? else { return Ok(false) };
    let (used, others): (Vec<_>, Vec<_>) =
        previous.into_iter().chain([current]).partition(|pair| pair.refresh == Some(token));
    let Some(used) = used.first() else { return Ok(false) };
    others.into_iter().for_each(|pair| pair.revoke(txn));
    login.grant(txn, user, now_ms, Some(*used));
    Ok(true)
}

/// If `refresh` is one of a device's spare tokens, makes its pair the device's grant, and the old grant spare.
fn promote_spare(txn: &mut Txn, user: &UserId, device: &DeviceId, refresh: TokenHash) -> Result<()> {
    let spares = SPARES.of(user).within(device);
    if let Some((access, refresh)) = spares.all(txn)?.into_iter().find(|(_, other)| *other == Some(refresh)) {
        spares.delete(txn, access);
        if let Some(Grant { current, previous }) = GRANTS.of(user).get(txn, device)? {
            previous.into_iter().chain([current]).for_each(|pair| spares.put(txn, pair.access, &pair.refresh));
        }
        GRANTS.of(user).put(txn, device, &Grant { current: Pair { access, refresh }, previous: None });
    }
    Ok(())
}

/// The first use of a refreshed access token ends the tokens that it replaced.
pub(super) fn note_first_use(txn: &mut Txn, token: TokenHash) -> Result<()> {
    let Some(access) = ACCESS.of(&Global).get(txn, token)? else { return Ok(()) };
    let grants = GRANTS.of(&access.user);
    let mut grant = grants.require(txn, &access.device)?;
    if let Some(previous) = grant.previous.take_if(|_| grant.current.access == token) {
        previous.revoke(txn);
        grants.put(txn, &access.device, &grant);
    }
    ACCESS.of(&Global).put(txn, token, &Access { unused: false, ..access });
    Ok(())
}

pub(super) fn revoke(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    delegation::forget(txn, user, device)?;
    if let Some(Grant { current, previous }) = GRANTS.of(user).get(txn, device)? {
        previous.into_iter().chain([current]).for_each(|pair| pair.revoke(txn));
        GRANTS.of(user).delete(txn, device);
    }
    let spares = SPARES.of(user).within(device);
    for (access, refresh) in spares.all(txn)? {
        Pair { access, refresh }.revoke(txn);
        spares.delete(txn, access);
    }
    Ok(())
}

pub async fn log_out(hs: &AccountLayer, viewer: Viewer) -> Result<()> {
    hs.user(&viewer.user.clone(), move |txn, user| remove_device(txn, user, &viewer.device)).await
}

pub async fn log_out_everywhere(hs: &AccountLayer, user: &UserId) -> Result<()> {
    hs.user(user, |txn, user| remove_devices_except(txn, user, None)).await
}

weft_store::catalog!(ACCESS, REFRESH);
