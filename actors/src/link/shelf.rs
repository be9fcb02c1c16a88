//! Items that a server has refused while it took others. They are offered again one by one, and hold nothing up.

use std::{ops::Bound, time::Duration};

use ruma::ServerName;
use serde::{Deserialize, Serialize};

use super::outbox::Owed;
use crate::{
    Hs, Result,
    db::{Reader, Seq, Table, Txn},
};

pub(super) const SHELF: Table<ServerName, Seq, Shelved> = Table::new("shelf");
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const EXPIRY_MS: u64 = 30 * 24 * 3600 * 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct Shelved {
    pub owed: Owed,
    since_ms: u64,
}

impl Shelved {
    pub fn is_expired(&self, now_ms: u64) -> bool {
        now_ms.saturating_sub(self.since_ms) > EXPIRY_MS
    }
}

/// A status is not kept, since it would come after a newer one.
pub(super) fn put(txn: &mut Txn, server: &ServerName, owed: &Owed, now_ms: u64) {
    if !matches!(owed, Owed::Status { .. }) {
        SHELF.of(server).append(txn, &Shelved { owed: owed.clone(), since_ms: now_ms });
    }
}

pub(super) enum Next {
    Nothing,
    In(Duration),
    Now(Seq, Shelved),
}

/// A link's rounds of its shelf.
#[derive(Default)]
pub(super) struct Round {
    /// The last row that this round has offered.
    pub offered: Seq,
    /// The uptime at which the round begins.
    begins: Duration,
}

impl Round {
    /// Between rounds lies a quarter of the newest item's age.
    pub fn next(&mut self, hs: &Hs, reader: &Reader, server: &ServerName) -> Result<Next> {
        let (rows, now) = (SHELF.of(server), hs.rt.clock.uptime());
        let Some((_, newest)) = rows.last(reader, ..)? else { return Ok(Next::Nothing) };
        if now >= self.begins {
            if let Some((row, shelved)) = rows.first(reader, (Bound::Excluded(self.offered), Bound::Unbounded))? {
                return Ok(Next::Now(row, shelved));
            }
            let age = Duration::from_millis(hs.now_ms().saturating_sub(newest.since_ms));
            *self = Self { offered: Seq::default(), begins: now + (age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
        }
        Ok(Next::In(self.begins - now))
    }

    /// An item has just been shelved, so the next round comes soon.
    pub fn hasten(&mut self, hs: &Hs) {
        self.begins = self.begins.min(hs.rt.clock.uptime() + SHORTEST_PAUSE);
    }
}

crate::catalog!(SHELF);
