//! The rows that say which accounts and devices there are. `user` writes them, and the other modules read them too.

use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_federation::bans::Bans;
use weft_store::{
    Result,
    db::{Direction, Global, Position, Reader, Snapshot, Stamped, Table, Txn},
};

pub(crate) const ACCOUNT: Table<UserId, (), Account> = Table::new("account");

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub(crate) password_hash: Option<String>,
    pub admin: bool,
    pub guest: bool,
    /// An application service made it.
    pub bridged: bool,
    pub created_ms: u64,
    pub locked: bool,
    pub suspended: bool,
    /// A deactivated account keeps its row, so that nobody else gets its name.
    pub deactivated: bool,
    pub erased: bool,
    /// What the user sends seems to them to be accepted, and reaches nobody.
    pub shadow_banned: bool,
    /// An admin's label, `bot` or `support`.
    pub user_type: Option<String>,
}

/// No account can have this name.
pub const NOTICES_LOCALPART: &str = "_server";

/// Whether the operator's bans hold for `user`. They never do for an admin, who must be able to undo a bad rule.
pub fn is_banned(bans: &Bans, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    let is_server = || bans.hs().is_local(user) && user.localpart() == NOTICES_LOCALPART;
    Ok(bans.has_user(user) && !is_server() && !account(read, user)?.is_some_and(|account| account.admin))
}

pub fn account(read: &dyn Snapshot, user: &UserId) -> Result<Option<Account>> {
    ACCOUNT.of(user).get(read, ())
}

/// The accounts that have capitals in their names, as old ones from Synapse can, by those names in lower case.
pub(crate) const CAPITALIZED: Table<Global, (OwnedUserId, OwnedUserId), ()> = Table::new("capitalized");

pub(crate) fn in_lower_case(user: &UserId) -> Option<OwnedUserId> {
    UserId::parse(format!("@{}:{}", user.localpart().to_ascii_lowercase(), user.server_name())).ok()
}

const ERASED: Table<UserId, (), Stamped<()>> = Table::new("erased");
pub(crate) const ERASED_USERS: Table<Global, OwnedUserId, ()> = Table::new("erased");

/// When the user had their content erased, if they have. Format 1 did not keep the time, which then counts as the earliest.
pub fn erased_at(read: &dyn Snapshot, user: &UserId) -> Result<Option<Position>> {
    if !account(read, user)?.is_some_and(|account| account.erased) {
        return Ok(None);
    }
    Ok(Some(ERASED.of(user).get(read, ())?.map(|erased| erased.at).unwrap_or_default()))
}

pub(crate) fn note_erasure(txn: &mut Txn, user: &UserId) {
    ERASED.of(user).stamp(txn, (), &());
    ERASED_USERS.of(&Global).put(txn, user, &());
}

/// Up to `limit` of the users who have ever had their content erased.
pub fn erased_users(read: &dyn Snapshot, limit: usize) -> Result<Vec<OwnedUserId>> {
    Ok(ERASED_USERS
        .of(&Global)
        .range(read, .., Direction::Forward, limit)?
        .into_iter()
        .map(|(user, ())| user)
        .collect())
}

pub fn exists(reader: &Reader, user: &UserId) -> Result<bool> {
    Ok(account(reader, user)?.is_some())
}

pub(crate) const DEVICES: Table<UserId, OwnedDeviceId, Device> = Table::new("devices");

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: Option<String>,
    pub seen: Option<Seen>,
}

/// A recent request from a device.
#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub at_ms: u64,
    pub ip: Option<String>,
    pub agent: Option<String>,
}

pub fn device(read: &dyn Snapshot, user: &UserId, id: &DeviceId) -> Result<Option<Device>> {
    DEVICES.of(user).get(read, id)
}

pub(crate) fn devices(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(OwnedDeviceId, Device)>> {
    DEVICES.of(user).all(read)
}

/// The user's dehydrated device, which is among their devices too, and the JSON from which a client revives it.
pub(crate) const DEHYDRATED: Table<UserId, (), (OwnedDeviceId, String)> = Table::new("dehydrated");

pub(crate) fn is_dehydrated(read: &dyn Snapshot, user: &UserId, id: &DeviceId) -> Result<bool> {
    Ok(DEHYDRATED.of(user).get(read, ())?.is_some_and(|(dehydrated, _)| dehydrated == id))
}

pub(crate) const GRANTS: Table<UserId, OwnedDeviceId, Grant> = Table::new("grants");

pub(crate) type TokenHash = [u8; 32];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pair {
    pub access: TokenHash,
    pub refresh: Option<TokenHash>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub current: Pair,
    /// The tokens before the last refresh. They stay valid until `current` is used, in case the client never got the
    /// refresh's answer.
    pub previous: Option<Pair>,
}

/// Further tokens of a device: each access token, with its refresh token. Synapse lets a device have any number, and Weft
/// keeps those that were imported until the device logs in or out.
pub(crate) const SPARES: Table<UserId, (OwnedDeviceId, TokenHash), Option<TokenHash>> = Table::new("spare_tokens");

pub(crate) fn has_token(read: &dyn Snapshot, user: &UserId, device: &DeviceId) -> Result<bool> {
    Ok(GRANTS.of(user).get(read, device)?.is_some() || SPARES.of(user).within(device).first(read, ..)?.is_some())
}

weft_store::catalog!(ACCOUNT, ERASED, ERASED_USERS, DEVICES, DEHYDRATED, GRANTS, SPARES, CAPITALIZED);
