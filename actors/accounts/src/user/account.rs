//! Accounts: making them, their passwords, and closing them.

use http::StatusCode;
use ruma::{DeviceId, OwnedDeviceId, OwnedUserId, UserId, api::error::ErrorCode};
use serde_json::json;
use weft_event::Membership;
use weft_room::{Viewer, standings};
use weft_store::{
    Error, Result, StoreLayer,
    db::{Reader, Snapshot, Stamped, Txn, owners, owners_after},
    duty::{self, Duty},
};

use super::{
    auth::Auth,
    browser, departures,
    device::remove_devices_except,
    identities,
    interactive::{confirm, prove_address},
    password,
};
pub(super) use crate::records::ACCOUNT;
pub use crate::records::NOTICES_LOCALPART;
pub use crate::records::{Account, account, erased_at, erased_users, exists};
use crate::{AccountLayer, e2ee, profile};

impl Account {
    /// Whether it may be signed in to.
    pub(super) fn check_open(&self) -> Result<()> {
        if self.deactivated {
            return Err(Error::refuse(StatusCode::FORBIDDEN, ErrorCode::UserDeactivated, "The account is closed."));
        }
        self.check_unlocked()
    }

    pub fn has_password(&self) -> bool {
        self.password_hash.is_some()
    }

    pub(super) fn check_unlocked(&self) -> Result<()> {
        if self.locked {
            return Err(Error::unauthorized(ErrorCode::UserLocked, "The account is locked.").with("soft_logout", true));
        }
        Ok(())
    }
}

pub fn suspended() -> Error {
    Error::refuse(StatusCode::FORBIDDEN, ErrorCode::UserSuspended, "You can't do that while you are suspended.")
}

pub struct NewAccount {
    pub user: OwnedUserId,
    pub password: Option<String>,
    pub admin: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Full,
    Guest,
    /// An application service's own user, or one of its namespace.
    Service,
    /// A guest's account becomes a full one, and keeps its rooms and devices.
    Upgrade,
}

fn taken() -> Error {
    Error::bad_request(ErrorCode::UserInUse, "That user name is taken.")
}

/// The account of a local user, unless it is closed.
pub fn active_account(reader: &Reader, user: &UserId) -> Result<Option<Account>> {
    Ok(account(reader, user)?.filter(|account| !account.deactivated))
}

/// The ID that `name` would get, if it is allowed and free.
pub fn available(hs: &StoreLayer, name: &str) -> Result<OwnedUserId> {
    let name = name.to_ascii_lowercase();
    let user = UserId::parse(format!("@{name}:{}", hs.name())).ok();
    let user = user.filter(|user| user.validate_strict().is_ok() && user.localpart() == name).ok_or_else(|| {
        Error::bad_request(ErrorCode::InvalidUsername, "A user name may hold only a-z, 0-9 and the characters ._=-/+")
    })?;
    if hs.config.services.reserves_user(&user) {
        return Err(Error::bad_request(ErrorCode::Exclusive, "That user name is reserved by an application service."));
    }
    let reader = hs.reader();
    let is_taken = name == NOTICES_LOCALPART || exists(&reader, &user)? || has_past(&reader, &user)?;
    if is_taken || has_namesake(&reader, &user)? { Err(taken()) } else { Ok(user) }
}

/// Whether an account has the same name with capitals in it.
fn has_namesake(read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    Ok(crate::records::CAPITALIZED.of(&weft_store::db::Global).within(user).first(read, ..)?.is_some())
}

/// Whether a room would show a new account what it showed an earlier owner of the name. Only a store that was once of
/// format 1 has such standings.
fn has_past(read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    Ok(standings(read, user)?.into_iter().any(|(_, Stamped { value, .. })| match value.membership {
        Membership::Join => true,
        Membership::Invite if value.sender.server_name() != user.server_name() => true,
        _ => value.departed.is_some(),
    }))
}

pub async fn create_account(hs: &AccountLayer, NewAccount { user, password, admin, kind }: NewAccount) -> Result<()> {
    if user.localpart() == NOTICES_LOCALPART {
        return Err(taken());
    }
    let password_hash = match password {
        Some(password) => Some(password::hash(hs, password).await?),
        None => None,
    };
    let (created_ms, greets) = (hs.now_ms(), has_first_rooms(hs));
    hs.user(&user, move |txn, user| {
        insert(txn, user, (kind, greets), Account { password_hash, admin, created_ms, ..Account::default() })
    })
    .await
}

pub(super) fn has_first_rooms(hs: &StoreLayer) -> bool {
    !hs.config.registration.auto_join.is_empty()
}

/// Stores `new` in the user's turn. An upgraded guest keeps all but the password and the admin flag. If the server `greets`
/// newcomers, a person's account is owed its first rooms.
pub(super) fn insert(txn: &mut Txn, user: &UserId, (kind, greets): (Kind, bool), new: Account) -> Result<()> {
    if greets && matches!(kind, Kind::Full | Kind::Upgrade) {
        duty::owe(txn, &format!("greet {user}"), new.created_ms, Duty::JoinFirstRooms { user: user.to_owned() });
    }
    weft_room::index_account(txn, user);
    let account = match account(txn, user)? {
        None if kind != Kind::Service && (has_past(txn, user)? || has_namesake(txn, user)?) => return Err(taken()),
        None => Account { bridged: kind == Kind::Service, ..new },
        Some(old) if kind == Kind::Upgrade && old.guest && !old.deactivated => {
            Account { password_hash: new.password_hash, admin: new.admin, ..old }
        }
        Some(_) => return Err(taken()),
    };
    ACCOUNT.of(user).put(txn, (), &Account { guest: kind == Kind::Guest, ..account });
    Ok(())
}

/// With `log_out`, every device but `kept` is removed in the same batch.
pub async fn set_password(
    hs: &AccountLayer,
    user: &UserId,
    password: String,
    log_out: bool,
    kept: Option<OwnedDeviceId>,
) -> Result<()> {
    let hash = password::hash(hs, password).await?;
    hs.user(user, move |txn, user| store_password(txn, user, hash, log_out, kept.as_deref())).await
}

pub(super) fn store_password(
    txn: &mut Txn,
    user: &UserId,
    hash: String,
    log_out: bool,
    kept: Option<&DeviceId>,
) -> Result<()> {
    let old = account(txn, user)?.filter(|account| !account.deactivated).ok_or_else(no_such_user)?;
    ACCOUNT.of(user).put(txn, (), &Account { password_hash: Some(hash), ..old });
    browser::forget_all(txn, user)?;
    if log_out { remove_devices_except(txn, user, kept) } else { Ok(()) }
}

/// Whether the user may choose a password here. One who signs in elsewhere may not, since it would outlast their place there.
pub fn keeps_password(hs: &StoreLayer, user: &UserId) -> Result<bool> {
    let reader = hs.reader();
    let has_one = account(&reader, user)?.is_some_and(|account| account.has_password());
    Ok(hs.config.passwords.enabled && (has_one || identities::links(&reader, user)?.is_empty()))
}

/// With no `viewer`, an email address says whose password is meant.
pub async fn change_password(
    hs: &std::sync::Arc<AccountLayer>,
    viewer: Option<Viewer>,
    new: Option<String>,
    log_out: bool,
    auth: Option<Auth>,
) -> Result<()> {
    new.as_deref().map(password::check_length).transpose()?;
    let (action, details) = ("change your password", json!([new, log_out]));
    // It is missed only at the end, because clients ask with an empty body to learn the flows.
    let new = new.ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, "Give a `new_password`."));
    let Some(viewer) = viewer else {
        return prove_address(hs, action, &details, auth).await?.reset_password(hs, new?, log_out).await.map(drop);
    };
    let may = || if keeps_password(hs, &viewer.user)? { Ok(()) } else { Err(password::switched_off()) };
    may()?;
    confirm(hs, &viewer, action, &details, auth).await?;
    // The directory's password may have linked the account just now.
    may()?;
    set_password(hs, &viewer.user, new?, log_out, Some(viewer.device.clone())).await
}

pub fn all_accounts(read: &dyn Snapshot) -> Result<Vec<(OwnedUserId, Account)>> {
    let mut accounts = Vec::new();
    for user in owners::<UserId>(read)?.into_iter().filter_map(|name| OwnedUserId::try_from(name).ok()) {
        accounts.extend(account(read, &user)?.map(|account| (user, account)));
    }
    Ok(accounts)
}

/// A step of the migration from format 1, which indexes neither names nor erasures. The cursor is the last user that is done.
pub fn index_accounts(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
    const AT_ONCE: usize = 1000;
    let mut names = owners_after::<UserId>(txn, Some(str::from_utf8(cursor).map_err(Error::invariant)?), AT_ONCE)?;
    for user in names.iter().filter_map(|name| <&UserId>::try_from(name.as_str()).ok()) {
        let Some(account) = account(txn, user)? else { continue };
        weft_room::index_account(txn, user);
        weft_room::index_profile(txn, user, None, profile::display_name(txn, user)?.as_deref());
        if account.erased {
            crate::records::ERASED_USERS.of(&weft_store::db::Global).put(txn, user, &());
        }
    }
    Ok(names.pop().map(String::into_bytes))
}

/// As [`account`], but refuses a user who has none.
pub fn local_account(hs: &StoreLayer, user: &UserId) -> Result<Account> {
    if !hs.is_local(user) {
        return Err(Error::invalid_param("That user is not of this server."));
    }
    account(&hs.reader(), user)?.ok_or_else(no_such_user)
}

pub(super) fn no_such_user() -> Error {
    Error::not_found("There is no such user.")
}

/// Closes an account for good. It leaves its rooms soon after, even if the server restarts first.
pub async fn deactivate(hs: &AccountLayer, user: &UserId, erase: bool) -> Result<()> {
    let now_ms = hs.now_ms();
    hs.user(user, move |txn, user| close(txn, user, erase, now_ms)).await
}

/// As [`deactivate`], on an admin's word. The invites that the user has sent are withdrawn too.
pub async fn expel(hs: &AccountLayer, user: &UserId, erase: bool) -> Result<()> {
    let now_ms = hs.now_ms();
    let turn = hs.user(user, move |txn, user| {
        departures::withdraw_invites(txn, user);
        close(txn, user, erase, now_ms)
    });
    turn.await
}

/// [`deactivate`], in the user's turn.
pub(super) fn close(txn: &mut Txn, user: &UserId, erase: bool, now_ms: u64) -> Result<()> {
    let old = account(txn, user)?.ok_or_else(no_such_user)?;
    if erase {
        profile::erase(txn, user)?;
    }
    if erase && !old.erased {
        crate::records::note_erasure(txn, user);
    }
    ACCOUNT.of(user).put(
        txn,
        (),
        &Account { password_hash: None, deactivated: true, erased: erase || old.erased, ..old },
    );
    remove_devices_except(txn, user, None)?;
    identities::forget_addresses(txn, user)?;
    if identities::BINDINGS.of(user).first(txn, ..)?.is_some() {
        duty::owe(txn, &format!("unbind {user}"), now_ms, Duty::Unbind { user: user.to_owned() });
    }
    e2ee::backup::delete_all(txn, user)?;
    crate::account_data::threads::forget_all(txn, user)?;
    departures::queue(txn, user.as_str());
    Ok(())
}
