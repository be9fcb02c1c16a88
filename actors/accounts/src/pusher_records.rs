//! Pushers as they are stored. A pusher belongs to the device that set it, and is removed with that device.

use ruma::{DeviceId, OwnedDeviceId, OwnedRoomId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_room::LogPos;
use weft_store::{
    Result,
    db::{Global, Notice, Position, Table, Txn},
};

/// An app's ID and a push key.
pub type Key = (String, String);

pub const PUSHERS: Table<UserId, Key, Pusher> = Table::new("pushers");

pub const CURSORS: Table<UserId, (Key, OwnedRoomId), Cursor> = Table::new("push_cursors");

/// The last badge that the gateway was told.
pub const BADGES: Table<UserId, Key, u64> = Table::new("push_badges");

pub const OWNERS: Table<Global, (Key, OwnedUserId), ()> = Table::new("pushers");

#[derive(Serialize, Deserialize)]
pub struct Pusher {
    pub device: OwnedDeviceId,
    /// Nothing that arrived up to here is pushed.
    pub since: Position,
    pub set_ms: u64,
    pub url: String,
    /// The pusher's JSON, as the client API shows it.
    pub json: String,
}

/// What a pusher has dealt with in one room.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cursor {
    Before(LogPos),
    /// An invite, by the position of its row, as format 1 stored it.
    InviteStored(Position),
    /// An invite, by its timestamp. Its position changes when the room brings an invite that came by itself first.
    Invite(u64),
}

/// `Key` as a table takes it.
pub fn by(key: &Key) -> (&str, &str) {
    (&key.0, &key.1)
}

pub fn remove(txn: &mut Txn, user: &UserId, key: &Key) -> Result<()> {
    PUSHERS.of(user).delete(txn, by(key));
    BADGES.of(user).delete(txn, by(key));
    OWNERS.of(&Global).delete(txn, (by(key), user));
    txn.notify(Notice::Pushers(user.to_owned()));
    CURSORS.of(user).within(by(key)).clear(txn)
}

/// Removes the pushers that `device` set. It must be called in the user's turn.
pub(crate) fn forget_device(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    let all = PUSHERS.of(user).all(txn)?;
    all.iter().filter(|(_, pusher)| pusher.device == device).try_for_each(|(key, _)| remove(txn, user, key))
}

weft_store::catalog!(PUSHERS, CURSORS, BADGES, OWNERS);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_at_an_invite_of_format_1_reads_back() {
        assert!(postcard::from_bytes(&[1, 0, 0, 0, 0, 0, 0, 1, 2]) == Ok(Cursor::InviteStored(Position(258))));
    }
}
