//! Ignored users. The list is indexed as it is stored, so that reading it parses nothing.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{
    OwnedUserId, UserId,
    events::{StaticEventContent, ignored_user_list::IgnoredUserListEventContent},
};
use serde::{Deserialize, de::IgnoredAny};
use weft_store::{
    Result,
    db::{Snapshot, Table, Txn},
};

pub(super) const LIST: &str = IgnoredUserListEventContent::TYPE;
const IGNORED: Table<UserId, (), BTreeSet<OwnedUserId>> = Table::new("ignored");

/// A list of the wrong shape ignores nobody.
pub(super) fn index(txn: &mut Txn, user: &UserId, json: &str) -> Result<()> {
    #[derive(Default, Deserialize)]
    struct List {
        ignored_users: BTreeMap<String, IgnoredAny>,
    }
    let names = serde_json::from_str::<List>(json).unwrap_or_default().ignored_users.into_keys();
    let others = names.filter_map(|name| OwnedUserId::try_from(name).ok()).filter(|other| other != user);
    IGNORED.of(user).put(txn, (), &others.collect());
    Ok(())
}

pub fn ignored_users(read: &dyn Snapshot, user: &UserId) -> Result<BTreeSet<OwnedUserId>> {
    Ok(IGNORED.of(user).get(read, ())?.unwrap_or_default())
}

pub fn ignores(read: &dyn Snapshot, user: &UserId, other: &UserId) -> Result<bool> {
    Ok(ignored_users(read, user)?.contains(other))
}

weft_store::catalog!(IGNORED);
