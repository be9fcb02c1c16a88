//! Duties: the rest of an act that takes several batches.
//!
//! The act's first batch stores a [`Duty`]. The request then takes the other steps itself, while it holds the duty's
//! [`Ticket`], and deletes the row at the end. A worker waits for the ticket, and takes over if the row is still there:
//! after a crash, a failed write, or a client that hung up. So every step of a duty must be safe to repeat.

use std::{cmp::Reverse, sync::Arc};

use ruma::{OwnedEventId, OwnedRoomAliasId, OwnedRoomId, OwnedServerName, OwnedUserId};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use weft_runtime::BlobName;

use crate::{
    StoreLayer,
    db::{Global, Notice, Snapshot, Table, Txn},
    error::{Error, Result},
};

const DUTIES: Table<Global, String, Owed> = Table::new("duties");

#[derive(Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Duty {
    /// Tell the user's rooms, or only one of them, of these fields of the user's profile.
    SpreadProfile { user: OwnedUserId, room: Option<OwnedRoomId>, fields: Vec<String> },
    /// Copy the user's settings from the room's predecessor.
    Inherit { user: OwnedUserId, room: OwnedRoomId },
    /// Spend the use of a registration token that the user holds, or give it back.
    SettleToken { token: String, user: OwnedUserId },
    /// Free an alias that was taken for a room that was never made.
    FreeAlias { alias: OwnedRoomAliasId, room: OwnedRoomId },
    /// Take a deleted alias out of the room's canonical alias event.
    WithdrawAlias { user: OwnedUserId, alias: OwnedRoomAliasId, room: OwnedRoomId },
    /// Send the invites of a new room.
    FirstInvites { creator: OwnedUserId, room: OwnedRoomId, invitees: Vec<OwnedUserId>, is_direct: bool },
    /// Close a room that has a successor. `tombstone` is the one that the old room had before, if any.
    Replace { user: OwnedUserId, old: OwnedRoomId, new: OwnedRoomId, tombstone: Option<OwnedEventId> },
    /// Knock through another server. `content` is JSON, and `after` is the user's membership event until then.
    Knock { user: OwnedUserId, room: OwnedRoomId, via: Vec<OwnedServerName>, content: String, after: Option<OwnedEventId> },
    /// Turn down the invite, or withdraw the knock, that is the event `after`.
    Decline { user: OwnedUserId, room: OwnedRoomId, content: String, after: OwnedEventId },
    /// Move the fully-read marker, unless it is further already.
    FullyRead { user: OwnedUserId, room: OwnedRoomId, event: OwnedEventId },
    /// Remove the pushers that others had set with the user's push key.
    TakePushKey { user: OwnedUserId, key: (String, String) },
    /// Delete files that no record names.
    RemoveBlobs(Vec<BlobName>),
    /// Invite a user whom an admin has given power, if the room needs that.
    Invite { sender: OwnedUserId, user: OwnedUserId, room: OwnedRoomId },
    /// Accept the invite that an admin sent in order to join the user to the room.
    Accept { user: OwnedUserId, room: OwnedRoomId, via: Vec<OwnedServerName> },
    Redact(Redaction),
    /// Move the aliases and the listing of a room that another server has upgraded.
    FollowUpgrade { old: OwnedRoomId },
    /// Join a new account to the rooms that the config names.
    JoinFirstRooms { user: OwnedUserId },
    /// Have identity servers forget the addresses of a closed account.
    Unbind { user: OwnedUserId },
}

/// An admin's request to redact a user's events.
#[derive(Clone, Serialize, Deserialize)]
pub struct Redaction {
    pub id: String,
    pub admin: OwnedUserId,
    pub user: OwnedUserId,
    pub reason: Option<String>,
    pub events: Vec<(OwnedRoomId, Vec<OwnedEventId>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Owed {
    pub since_ms: u64,
    pub duty: Duty,
}

/// Stores a duty that a worker starts on at once. The key is logged.
pub fn owe(txn: &mut Txn, key: &str, since_ms: u64, duty: Duty) {
    DUTIES.of(&Global).put(txn, key, &Owed { since_ms, duty });
    txn.notify(Notice::Duty(key.to_owned()));
}

pub fn owed(read: &dyn Snapshot, key: &str) -> Result<Option<Owed>> {
    DUTIES.of(&Global).get(read, key)
}

/// Deletes a duty in the batch of its last step.
pub fn settle(txn: &mut Txn, key: &str) {
    DUTIES.of(&Global).delete(txn, key);
}

pub fn keys(read: &dyn Snapshot) -> Result<Vec<String>> {
    Ok(DUTIES.of(&Global).all(read)?.into_iter().map(|(key, _)| key).collect())
}

/// Whether the fault is this server's own and will pass, as that of a failed write or a full queue does.
pub fn is_setback(error: &Error) -> bool {
    error.is_transient() && !matches!(error, Error::Peer(_))
}

/// The outcome of steps that do not depend on each other: the first of the errors that are likeliest to pass.
pub fn all_of(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = outcomes.into_iter().filter_map(Result::err);
    errors.min_by_key(|error| Reverse((is_setback(error), error.is_transient()))).map_or(Ok(()), Err)
}

/// The right to carry out one duty. A worker gets it once every clone is dropped.
#[derive(Clone)]
pub struct Ticket {
    key: String,
    since_ms: u64,
    _held: Arc<OwnedMutexGuard<()>>,
}

impl Ticket {
    pub async fn new(hs: &StoreLayer) -> Self {
        Self::take(hs, hs.rt.entropy.token(16)).await
    }

    /// Waits until nobody else has the ticket for `key`.
    pub async fn take(hs: &StoreLayer, key: String) -> Self {
        Self { _held: Arc::new(hs.tickets.lock(key.clone()).await), key, since_ms: hs.now_ms() }
    }

    /// For an act whose first step is no batch of ours, such as a request to another server.
    pub async fn stored(hs: &StoreLayer, duty: Duty) -> Result<Self> {
        let ticket = Self::new(hs).await;
        let written = hs.db.write(|txn| {
            ticket.owe(txn, duty);
            Ok(())
        });
        written.await.map(|()| ticket)
    }

    pub fn owe(&self, txn: &mut Txn, duty: Duty) {
        owe(txn, &self.key, self.since_ms, duty);
    }

    pub fn duty(&self, read: &dyn Snapshot) -> Result<Option<Duty>> {
        Ok(owed(read, &self.key)?.map(|owed| owed.duty))
    }

    pub fn is_owed(&self, read: &dyn Snapshot) -> Result<bool> {
        Ok(owed(read, &self.key)?.is_some())
    }

    pub fn settle(&self, txn: &mut Txn) {
        settle(txn, &self.key);
    }

    /// Ends the duty with `outcome`, which the caller reports. After a setback it stays, for a worker to try again.
    pub async fn finish<T>(self, hs: &StoreLayer, outcome: Result<T>) -> Result<T> {
        if !outcome.as_ref().is_err_and(is_setback) && self.is_owed(&hs.reader())? {
            let deleted = hs.db.write(|txn| {
                self.settle(txn);
                Ok(())
            });
            deleted.await?;
        }
        outcome
    }
}

crate::catalog!(DUTIES);
