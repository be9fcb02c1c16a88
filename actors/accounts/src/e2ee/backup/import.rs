//! Synapse's key backups, under the version numbers that clients know them by.

use ruma::{
    RoomId, UserId,
    api::client::backup::KeyBackupData,
    serde::{JsonObject, Raw},
};
use weft_store::{Result, db::Txn, json::sorted};

use super::{LAST_NUMBER, Session, VERSIONS, Version, find, sessions};

/// A user's versions must come in order. One that was deleted has no `description`, which is an algorithm and its data.
pub fn version(
    txn: &mut Txn,
    user: &UserId,
    number: u64,
    etag: u64,
    description: Option<(String, JsonObject)>,
) -> Result<()> {
    LAST_NUMBER.of(user).put(txn, (), &number);
    if let Some((algorithm, auth_data)) = description {
        VERSIONS.of(user).put(txn, number, &Version { algorithm, auth_data: sorted(&auth_data)?, count: 0, etag });
    }
    Ok(())
}

pub fn key(
    txn: &mut Txn,
    user: &UserId,
    number: u64,
    (room, id): (&RoomId, &str),
    key: &Raw<KeyBackupData>,
) -> Result<()> {
    let (session, (_, version)) = (Session::new(id, key)?, find(txn, user, Some(&number.to_string()))?);
    sessions(user, number).put(txn, (room, id), &session);
    VERSIONS.of(user).put(txn, number, &Version { count: version.count + 1, ..version });
    Ok(())
}
