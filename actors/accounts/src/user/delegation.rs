//! The sessions that apps get through OAuth 2.0. Each is one device.
//!
//! All refresh tokens of a session start with one secret, its *family*. So a token that is no longer valid is still known to
//! be the session's, however old it is, and its use ends the session.

use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result, StoreLayer,
    db::{Global, Snapshot, Table, Txn},
    flow::{Hashed, hashed},
    plants::planted,
};

use super::{
    browser::{self, Browser},
    device::remove_device,
    session::{self, ACCESS, Login, REFRESH},
};
use crate::AccountLayer;

const DELEGATIONS: Table<UserId, OwnedDeviceId, Delegation> = Table::new("oauth_sessions");
const FAMILIES: Table<Global, Hashed, (OwnedUserId, OwnedDeviceId)> = Table::new("token_families");

/// The scope that opens the admin API to an admin's app.
pub const ADMIN_SCOPE: &str = "urn:synapse:admin:*";

#[derive(Serialize, Deserialize)]
pub struct Delegation {
    pub client: String,
    pub scope: String,
    family: Hashed,
    /// The browser that allowed it.
    browser: Hashed,
}

impl Delegation {
    pub fn of(read: &dyn Snapshot, user: &UserId, device: &DeviceId) -> Result<Option<Self>> {
        DELEGATIONS.of(user).get(read, device)
    }

    /// An admin's app has an admin's powers only if it was allowed them.
    pub fn require_admin_scope(read: &dyn Snapshot, user: &UserId, device: &DeviceId) -> Result<()> {
        match Self::of(read, user, device)? {
            Some(session) if !session.scope.split(' ').any(|scope| scope == ADMIN_SCOPE) => {
                Err(Error::forbidden(format!("An app needs the scope {ADMIN_SCOPE} for that.")))
            }
            _ => Ok(()),
        }
    }
}

fn family_of(token: &str) -> &str {
    token.split('.').next().unwrap_or_default()
}

fn tokens(hs: &StoreLayer, device: OwnedDeviceId, family: &str) -> Login {
    Login { refresh_token: Some(format!("{family}.{}", hs.rt.entropy.token(32))), ..Login::new(hs, device, true) }
}

/// A session that has yet to be stored.
pub struct Opening {
    login: Login,
    now_ms: u64,
    pub family: Hashed,
}

impl Opening {
    pub fn new(hs: &StoreLayer, device: OwnedDeviceId) -> Self {
        let family = format!("wefto_{}", hs.rt.entropy.token(28));
        Self { login: tokens(hs, device, &family), now_ms: hs.now_ms(), family: hashed(&family) }
    }

    /// For the turn of the browser's user. `name` is the app's.
    pub fn open(self, txn: &mut Txn, by: &Browser, client: String, scope: String, name: String) -> Result<Login> {
        let Self { login, now_ms, family } = self;
        session::open_in(txn, &by.user, &login, Some(name), now_ms)?;
        DELEGATIONS.of(&by.user).put(txn, &login.device, &Delegation { client, scope, family, browser: by.key });
        FAMILIES.of(&Global).put(txn, family, &(by.user.clone(), login.device.clone()));
        Ok(login)
    }
}

pub(super) fn forget(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    if let Some(delegation) = Delegation::of(txn, user, device)? {
        DELEGATIONS.of(user).delete(txn, device);
        FAMILIES.of(&Global).delete(txn, delegation.family);
    }
    Ok(())
}

/// Signs out the browser that allowed a device's session. Otherwise whoever has both could sign in again with one click.
pub(super) fn forget_browser(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    Delegation::of(txn, user, device)?.iter().for_each(|session| browser::forget(txn, user, session.browser));
    Ok(())
}

/// Ends a session, if it has not ended. For its user's turn.
pub fn end(txn: &mut Txn, family: Hashed) -> Result<()> {
    FAMILIES.of(&Global).get(txn, family)?.map_or(Ok(()), |(user, device)| remove_device(txn, &user, &device))
}

/// The session that has ever had this refresh token.
pub fn holder(hs: &StoreLayer, token: &str) -> Result<Option<(OwnedUserId, OwnedDeviceId)>> {
    FAMILIES.of(&Global).get(&hs.reader(), hashed(family_of(token)))
}

/// New tokens and their scope, or `None` if `token` is not a valid one of `client`.
///
/// A locked account gets them too, since its app would take a refusal for a logout. They open nothing while it is locked.
pub async fn refresh(hs: &AccountLayer, token: &str, client: String) -> Result<Option<(Login, String)>> {
    let Some((user, device)) = holder(hs, token)? else { return Ok(None) };
    let (login, now_ms) = (tokens(hs, device, family_of(token)), hs.now_ms());
    let (family, token) = (hashed(family_of(token)), hashed(token));
    let turn = hs.user(&user, move |txn, user| {
        let session = Delegation::of(txn, user, &login.device)?.filter(|it| it.family == family && it.client == client);
        let Some(session) = session else { return Ok(None) };
        if session::rotate(txn, user, &login, token, now_ms)? {
            return Ok(Some((login, session.scope)));
        }
        tracing::warn!(%user, device = ?login.device, "an old refresh token was used again, so its session is ended");
        if planted!("reused_token_spares_session") { Ok(None) } else { end(txn, family).map(|()| None) }
    });
    turn.await
}

/// Ends the session of any access or refresh token.
pub async fn revoke(hs: &AccountLayer, token: &str) -> Result<()> {
    let (key, family) = (hashed(token), hashed(family_of(token)));
    let owner = move |read: &dyn Snapshot| -> Result<Option<(OwnedUserId, OwnedDeviceId)>> {
        let access = ACCESS.of(&Global).get(read, key)?.map(|access| (access.user, access.device));
        Ok(access.or(REFRESH.of(&Global).get(read, key)?).or(FAMILIES.of(&Global).get(read, family)?))
    };
    let Some((user, _)) = owner(&hs.reader())? else { return Ok(()) };
    let turn = hs.user(&user, move |txn, user| {
        let Some((_, device)) = owner(txn)? else { return Ok(()) };

        remove_device(txn, user, &device)
    });
    if planted!("revocation_not_awaited") {
        drop(futures_util::FutureExt::now_or_never(turn));
        return Ok(());
    }
    turn.await
}

weft_store::catalog!(DELEGATIONS, FAMILIES);
