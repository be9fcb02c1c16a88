//! What names an account elsewhere: its email addresses and phone numbers, and its IDs at identity providers.

use std::sync::Arc;

use ruma::{OwnedServerName, OwnedUserId, UserId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result,
    db::{Global, Snapshot, Table, Txn},
};

use super::account::{account, no_such_user};
use crate::{AccountLayer, digest_records};

/// A medium and an address, or a provider and the ID there.
pub type Name = (String, String);

const ADDRESSES: Table<UserId, Name, Validation> = Table::new("addresses");
const ADDRESS_OWNERS: Table<Global, Name, OwnedUserId> = Table::new("address_owners");
const LINKS: Table<UserId, Name, ()> = Table::new("external_ids");
const LINK_OWNERS: Table<Global, Name, OwnedUserId> = Table::new("external_id_owners");
/// The addresses that this server has bound at each identity server.
pub const BINDINGS: Table<UserId, (Name, OwnedServerName), ()> = Table::new("address_bindings");
const MAX_ADDRESSES: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct Validation {
    pub validated_at: u64,
    pub added_at: u64,
}

/// An address as the client and admin APIs show it.
#[derive(Serialize)]
pub struct Address {
    pub medium: String,
    pub address: String,
    #[serde(flatten)]
    validation: Validation,
}

pub fn email(address: &str) -> Name {
    ("email".to_owned(), address.to_owned())
}

/// A turn of `user` that may take an address or a link. Such turns run one at a time, each until it is durable, since two
/// users' actors don't see each other's pending writes.
pub async fn claiming(
    hs: &Arc<AccountLayer>,
    user: &UserId,
    decide: impl FnOnce(&mut Txn, &UserId) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (this, user) = (hs.clone(), user.to_owned());
    let turn = hs.rt.tasks.detached(async move {
        let _alone = this.secrets.claims.lock().await;
        this.user(&user, decide).await
    });
    turn.await.ok_or_else(|| Error::invariant("a claim panicked"))?
}

/// For a [`claiming`] turn.
pub fn take_address(txn: &mut Txn, user: &UserId, name: &Name, now_ms: u64) -> Result<()> {
    account(txn, user)?.filter(|account| !account.deactivated).ok_or_else(no_such_user)?;
    match address_owner(txn, name.clone())? {
        Some(owner) if owner == user => {}
        Some(_) => return Err(Error::bad_request(ErrorCode::ThreepidInUse, "Another account has that address.")),
        None if ADDRESSES.of(user).all(txn)?.len() >= MAX_ADDRESSES => {
            return Err(Error::forbidden(format!("An account may have {MAX_ADDRESSES} addresses. Remove one first.")));
        }
        None => add_address(txn, user, name, &Validation { validated_at: now_ms, added_at: now_ms }),
    }
    Ok(())
}

/// For a [`claiming`] turn.
pub fn take_link(txn: &mut Txn, user: &UserId, name: &Name) -> Result<()> {
    if link_owner(txn, name.clone())?.is_some_and(|owner| owner != user) {
        let message = "That identity is linked to another account. Sign in with it to use that one.";
        return Err(Error::refuse(http::StatusCode::CONFLICT, ErrorCode::Unknown, message));
    }
    add_link(txn, user, name);
    Ok(())
}

/// Makes these all of the user's addresses. For a [`claiming`] turn.
pub(super) fn set_addresses(txn: &mut Txn, user: &UserId, names: &[Name], now_ms: u64) -> Result<()> {
    let old = ADDRESSES.of(user).all(txn)?;
    old.iter().filter(|(name, _)| !names.contains(name)).try_for_each(|(name, _)| remove_address(txn, user, name))?;
    names.iter().try_for_each(|name| take_address(txn, user, name, now_ms))
}

/// For the turn of the user who has it.
pub fn remove_link(txn: &mut Txn, user: &UserId, name: &Name) {
    LINKS.of(user).delete(txn, name);
    LINK_OWNERS.of(&Global).delete(txn, name);
}

/// Makes these all of the user's links. For a [`claiming`] turn.
pub(super) fn set_links(txn: &mut Txn, user: &UserId, names: &[Name]) -> Result<()> {
    links(txn, user)?.iter().for_each(|name| remove_link(txn, user, name));
    names.iter().try_for_each(|name| take_link(txn, user, name))
}

pub fn addresses(read: &dyn Snapshot, user: &UserId) -> Result<Vec<Address>> {
    let rows = ADDRESSES.of(user).all(read)?.into_iter();
    Ok(rows.map(|((medium, address), validation)| Address { medium, address, validation }).collect())
}

pub fn address_owner(read: &dyn Snapshot, name: Name) -> Result<Option<OwnedUserId>> {
    ADDRESS_OWNERS.of(&Global).get(read, name)
}

/// No other account may have it.
pub fn add_address(txn: &mut Txn, user: &UserId, name: &Name, validation: &Validation) {
    ADDRESSES.of(user).put(txn, name, validation);
    ADDRESS_OWNERS.of(&Global).put(txn, name, &user.to_owned());
}

/// For the user's turn.
pub fn remove_address(txn: &mut Txn, user: &UserId, name: &Name) -> Result<()> {
    if ADDRESSES.of(user).get(txn, name)?.is_some() {
        ADDRESSES.of(user).delete(txn, name);
        ADDRESS_OWNERS.of(&Global).delete(txn, name);
        digest_records::unsubscribe(txn, user, &name.1);
    }
    Ok(())
}

/// A closed account keeps its links, so that signing in at a provider makes no second one.
pub(super) fn forget_addresses(txn: &mut Txn, user: &UserId) -> Result<()> {
    ADDRESSES.of(user).all(txn)?.iter().try_for_each(|(name, _)| remove_address(txn, user, name))
}

pub fn links(read: &dyn Snapshot, user: &UserId) -> Result<Vec<Name>> {
    Ok(LINKS.of(user).all(read)?.into_iter().map(|(name, ())| name).collect())
}

pub fn link_owner(read: &dyn Snapshot, name: Name) -> Result<Option<OwnedUserId>> {
    LINK_OWNERS.of(&Global).get(read, name)
}

/// No other account may have it.
pub fn add_link(txn: &mut Txn, user: &UserId, name: &Name) {
    LINKS.of(user).put(txn, name, &());
    LINK_OWNERS.of(&Global).put(txn, name, &user.to_owned());
}

weft_store::catalog!(ADDRESSES, ADDRESS_OWNERS, LINKS, LINK_OWNERS, BINDINGS);
