//! Backups of room keys, which clients encrypt before they send them.

mod download;
pub mod import;

use std::{collections::BTreeMap, ops::ControlFlow};

use http::StatusCode;
use ruma::{
    OwnedRoomId, RoomId, UInt, UserId,
    api::{
        client::backup::{BackupAlgorithm, KeyBackupData, RoomKeyBackup},
        error::ErrorCode,
    },
    serde::{JsonObject, Raw},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_store::{
    Error, Result,
    db::{Direction, Reader, Rows, Snapshot, Table, Txn},
    json::sorted,
    planted,
};

pub use self::download::KeysJson;
use crate::AccountLayer;

const VERSIONS: Table<UserId, u64, Version> = Table::new("backups");
/// A number is never used again, so a client can't take a new backup for one that was deleted.
const LAST_NUMBER: Table<UserId, (), u64> = Table::new("backup_number");
const SESSIONS: Table<UserId, (u64, (OwnedRoomId, String)), Session> = Table::new("backup_keys");

const MAX_VERSIONS: usize = 100;
/// Over all of a user's versions.
const MAX_KEYS: u64 = 5_000_000;
/// For a key with its session's ID, and for a version's algorithm with its `auth_data`.
const MAX_ITEM_BYTES: usize = 16 << 10;
/// How many keys one turn deletes.
const DELETED_AT_ONCE: usize = 5000;

pub type Rooms = BTreeMap<OwnedRoomId, RoomKeyBackup>;

#[derive(Serialize, Deserialize)]
struct Version {
    algorithm: String,
    auth_data: String,
    count: u64,
    etag: u64,
}

#[derive(Serialize, Deserialize)]
struct Session {
    /// Of two keys for one session, the one with the lower rank is kept.
    rank: (bool, u64, u64),
    json: String,
}

pub struct Info {
    pub version: String,
    pub algorithm: Raw<BackupAlgorithm>,
    pub count: UInt,
    pub etag: String,
}

/// Which of a backup's keys a request is about.
#[derive(Clone)]
pub enum Scope {
    All,
    Room(OwnedRoomId),
    Session(OwnedRoomId, String),
}

#[derive(Deserialize)]
struct Description {
    algorithm: String,
    auth_data: JsonObject,
    version: Option<String>,
}

impl Version {
    fn info(&self, number: u64) -> Result<Info> {
        #[derive(Serialize)]
        struct Algorithm<'a> {
            algorithm: &'a str,
            auth_data: &'a RawValue,
        }
        let auth_data = serde_json::from_str(&self.auth_data).map_err(Error::invariant)?;
        let algorithm = Raw::new(&Algorithm { algorithm: &self.algorithm, auth_data }).map_err(Error::invariant)?;
        Ok(Info {
            version: number.to_string(),
            algorithm: algorithm.cast_unchecked(),
            count: UInt::new_saturating(self.count),
            etag: self.etag.to_string(),
        })
    }
}

impl Session {
    fn new(id: &str, raw: &Raw<KeyBackupData>) -> Result<Self> {
        #[derive(Deserialize, Serialize)]
        struct Data {
            first_message_index: UInt,
            forwarded_count: UInt,
            is_verified: bool,
            session_data: JsonObject,
        }
        check_size(&[id, raw.json().get()])?;
        let data: Data = serde_json::from_str(raw.json().get()).map_err(Error::bad_json)?;
        let rank = (!data.is_verified, data.first_message_index.into(), data.forwarded_count.into());
        Ok(Self { rank, json: sorted(&data)? })
    }
}

fn check_size(texts: &[&str]) -> Result<()> {
    if texts.iter().map(|text| text.len()).sum::<usize>() > MAX_ITEM_BYTES {
        return Err(Error::too_large(format!(
            "A backup's description, and each key, may have {MAX_ITEM_BYTES} bytes."
        )));
    }
    Ok(())
}

fn unknown() -> Error {
    Error::not_found("There is no such backup.")
}

/// The named version, or else the latest.
fn find(read: &dyn Snapshot, user: &UserId, version: Option<&str>) -> Result<(u64, Version)> {
    let Some(version) = version else { return VERSIONS.of(user).last(read, ..)?.ok_or_else(unknown) };
    let number: u64 = version.parse().map_err(|_| unknown())?;
    Ok((number, VERSIONS.of(user).get(read, number)?.ok_or_else(unknown)?))
}

fn sessions(user: &UserId, number: u64) -> Rows<(OwnedRoomId, String), Session> {
    SESSIONS.of(user).within(number)
}

impl Scope {
    /// The names of up to [`DELETED_AT_ONCE`] of its keys.
    fn some_names(self, read: &dyn Snapshot, user: &UserId, number: u64) -> Result<Vec<(OwnedRoomId, String)>> {
        let (rows, mut names) = (sessions(user, number), Vec::new());
        let mut note = |name: (OwnedRoomId, String)| {
            names.push(name);
            Ok(if names.len() < DELETED_AT_ONCE { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        match self {
            Self::All => rows.scan(read, .., Direction::Forward, |name, _| note(name))?,
            Self::Room(room) => {
                rows.within(&room).scan(read, .., Direction::Forward, |id, _| note((room.clone(), id)))?
            }
            Self::Session(room, id) => names.extend(rows.get(read, (&room, &id))?.map(|_| (room, id))),
        }
        Ok(names)
    }
}

pub fn info(reader: &Reader, user: &UserId, version: Option<&str>) -> Result<Info> {
    let (number, version) = find(reader, user, version)?;
    version.info(number)
}

pub async fn create(hs: &AccountLayer, user: &UserId, description: &Raw<BackupAlgorithm>) -> Result<String> {
    check_size(&[description.json().get()])?;
    let Description { algorithm, auth_data, .. } = description.deserialize_as_unchecked().map_err(Error::bad_json)?;
    let version = Version { algorithm, auth_data: sorted(&auth_data)?, count: 0, etag: 0 };
    let turn = hs.user(user, move |txn, user| {
        if VERSIONS.of(user).all(txn)?.len() >= MAX_VERSIONS {
            return Err(Error::forbidden(format!("You may have {MAX_VERSIONS} key backups. Delete an old one.")));
        }
        let number = LAST_NUMBER.of(user).get(txn, ())?.unwrap_or(0) + 1;
        LAST_NUMBER.of(user).put(txn, (), &number);
        VERSIONS.of(user).put(txn, number, &version);
        Ok(number.to_string())
    });
    turn.await
}

/// Only `auth_data` can change.
pub async fn update(hs: &AccountLayer, user: &UserId, name: String, description: &Raw<BackupAlgorithm>) -> Result<()> {
    check_size(&[description.json().get()])?;
    let new: Description = description.deserialize_as_unchecked().map_err(Error::bad_json)?;
    let turn = hs.user(user, move |txn, user| {
        let (number, old) = find(txn, user, Some(&name))?;
        if new.algorithm != old.algorithm || new.version.is_some_and(|version| version != name) {
            return Err(Error::invalid_param("A backup's algorithm and version can't change."));
        }
        VERSIONS.of(user).put(txn, number, &Version { auth_data: sorted(&new.auth_data)?, ..old });
        Ok(())
    });
    turn.await
}

/// Deleting a backup again succeeds.
pub async fn delete(hs: &AccountLayer, user: &UserId, version: String) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let last = LAST_NUMBER.of(user).get(txn, ())?.unwrap_or(0);
        let number = version.parse().ok().filter(|number| (1..=last).contains(number)).ok_or_else(unknown)?;
        VERSIONS.of(user).delete(txn, number);
        sessions(user, number).erase(txn)
    });
    turn.await
}

pub(crate) fn delete_all(txn: &mut Txn, user: &UserId) -> Result<()> {
    VERSIONS.of(user).clear(txn)?;
    SESSIONS.of(user).erase(txn)
}

/// Adds to the latest backup. A key replaces the one for its session only if it is better.
pub async fn add_keys(hs: &AccountLayer, user: &UserId, version: String, rooms: Rooms) -> Result<Info> {
    hs.user(user, move |txn, user| store_keys(txn, user, &version, &rooms)).await
}

fn store_keys(txn: &mut Txn, user: &UserId, version: &str, rooms: &Rooms) -> Result<Info> {
    let (number, mut latest) = find(txn, user, None)?;
    if version != number.to_string() {
        let message = "That is not the latest backup.";
        let refusal = Error::refuse(StatusCode::FORBIDDEN, ErrorCode::WrongRoomKeysVersion, message);
        return Err(refusal.with("current_version", number.to_string()));
    }
    let (rows, count_before) = (sessions(user, number), latest.count);
    for (room, backup) in rooms {
        for (id, raw) in &backup.sessions {
            let (new, old) = (Session::new(id, raw)?, rows.get(txn, (room, id))?);
            latest.count += u64::from(old.is_none());
            if old.is_none_or(|old| new.rank < old.rank || planted!("backup_keeps_worse_key")) {
                rows.put(txn, (room, id), &new);
                latest.etag += 1;
            }
        }
    }
    VERSIONS.of(user).put(txn, number, &latest);
    let in_all: u64 = VERSIONS.of(user).all(txn)?.iter().map(|(_, version)| version.count).sum();
    if latest.count > count_before && in_all > MAX_KEYS {
        return Err(Error::too_large(format!("Your backups may have {MAX_KEYS} keys in all.")));
    }
    latest.info(number)
}

pub fn key(
    read: &dyn Snapshot,
    user: &UserId,
    version: &str,
    room: &RoomId,
    id: &str,
) -> Result<Option<Raw<KeyBackupData>>> {
    let session = sessions(user, find(read, user, Some(version))?.0).get(read, (room, id))?;
    session.map(|session| Raw::from_json_string(session.json).map_err(Error::invariant)).transpose()
}

/// Deletes in several turns, so that memory stays bounded. Each leaves a sound backup, with a count and an etag to match.
pub async fn delete_keys(hs: &AccountLayer, user: &UserId, version: String, scope: Scope) -> Result<Info> {
    loop {
        let (version, scope) = (version.clone(), scope.clone());
        let turn = hs.user(user, move |txn, user| {
            let (number, mut version) = find(txn, user, Some(&version))?;
            let names = scope.some_names(txn, user, number)?;
            let deleted = names.len() as u64;
            names.into_iter().for_each(|name| sessions(user, number).delete(txn, name));
            let count = version.count.checked_sub(deleted);
            version.count = count.ok_or_else(|| Error::invariant("backed-up keys are miscounted"))?;
            version.etag += deleted;
            VERSIONS.of(user).put(txn, number, &version);
            (deleted < DELETED_AT_ONCE as u64).then(|| version.info(number)).transpose()
        });
        if let Some(info) = turn.await? {
            return Ok(info);
        }
    }
}

/// Moves version numbers and etags past any that a client saw after the backup was taken, so that none is reused with
/// another meaning.
pub(super) fn jump_counters(txn: &mut Txn, user: &UserId, jump: weft_store::lost_future::CounterJump) -> Result<()> {
    let last = LAST_NUMBER.of(user).get(txn, ())?.unwrap_or(0);
    LAST_NUMBER.of(user).put(txn, (), &jump.slow(last));
    for (number, version) in VERSIONS.of(user).all(txn)? {
        VERSIONS.of(user).put(txn, number, &Version { etag: jump.fast(version.etag), ..version });
    }
    Ok(())
}

weft_store::catalog!(VERSIONS, LAST_NUMBER, SESSIONS);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{alice, assert_refused};

    fn key(verified: bool, index: u32, forwarded: u32) -> Value {
        json!({"is_verified": verified, "first_message_index": index, "forwarded_count": forwarded, "session_data": {}})
    }

    /// Gives the backup's etag and count.
    fn put(txn: &mut Txn, key: &Value) -> Result<(String, u64)> {
        let rooms = serde_json::from_value(json!({"!r:x": {"sessions": {"s": key}}})).unwrap();
        store_keys(txn, alice(), "1", &rooms).map(|info| (info.etag, info.count.into()))
    }

    #[test]
    fn a_key_is_replaced_only_by_a_better_one() {
        let (txn, mut etag) = (&mut Txn::in_memory(), String::new());
        VERSIONS.of(alice()).put(txn, 1, &Version { algorithm: "a".into(), auth_data: "{}".into(), count: 0, etag: 0 });
        let ever_better = [key(false, 0, 0), key(true, 9, 0), key(true, 5, 9), key(true, 5, 1)];
        for (rank, better) in ever_better.iter().enumerate() {
            let stored = put(txn, better).unwrap();
            assert!(stored.0 != etag && stored.1 == 1, "{stored:?}");
            ever_better[..=rank].iter().for_each(|worse| assert_eq!(put(txn, worse).unwrap(), stored));
            assert_eq!(json!(super::key(txn, alice(), "1", ruma::room_id!("!r:x"), "s").unwrap()), *better);
            etag = stored.0;
        }
        assert_refused(put(txn, &json!({"session_data": {}})), 400, "M_BAD_JSON");
    }

    #[test]
    fn a_key_that_is_too_large_or_one_too_many_is_refused() {
        let txn = &mut Txn::in_memory();
        let full = Version { algorithm: "a".into(), auth_data: "{}".into(), count: MAX_KEYS, etag: 0 };
        VERSIONS.of(alice()).put(txn, 0, &full);
        VERSIONS.of(alice()).put(txn, 1, &Version { count: 0, ..full });
        txn.keep(weft_store::db::Position(1));
        assert_refused(put(txn, &key(true, 0, 0)), 413, "M_TOO_LARGE");
        txn.discard();
        VERSIONS.of(alice()).delete(txn, 0);
        put(txn, &key(true, 0, 0)).unwrap();
        let mut large = key(true, 0, 0);
        large["session_data"]["ciphertext"] = "x".repeat(MAX_ITEM_BYTES).into();
        assert_refused(put(txn, &large), 413, "M_TOO_LARGE");
    }
}
