//! What names an account elsewhere: its email addresses and phone numbers, and its IDs at identity providers.

use ruma::{OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    Result,
    db::{Global, Snapshot, Table, Txn},
};

/// A medium and an address, or a provider and the ID there.
pub type Name = (String, String);

const ADDRESSES: Table<UserId, Name, Validation> = Table::new("addresses");
const ADDRESS_OWNERS: Table<Global, Name, OwnedUserId> = Table::new("address_owners");
const LINKS: Table<UserId, Name, ()> = Table::new("external_ids");
const LINK_OWNERS: Table<Global, Name, OwnedUserId> = Table::new("external_id_owners");

#[derive(Serialize, Deserialize)]
pub struct Validation {
    pub validated_at: u64,
    pub added_at: u64,
}

/// An address as the client and admin APIs show it.
#[derive(Serialize)]
pub struct Address {
    medium: String,
    address: String,
    #[serde(flatten)]
    validation: Validation,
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

weft_store::catalog!(ADDRESSES, ADDRESS_OWNERS, LINKS, LINK_OWNERS);
