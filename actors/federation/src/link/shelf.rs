//! Items that a server has refused while it took others. They are offered again one by one, and hold nothing up.

use std::{ops::Bound, time::Duration};

use ruma::{OwnedUserId, ServerName};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_runtime::Clock;
use weft_store::{
    Result,
    db::{Reader, Seq, Table, Txn},
};

use super::outbox::Owed;
use crate::edu::SIGNING_KEY_UPDATE;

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

/// Whatever is kept may come after something newer. So a status is dropped, and cross-signing keys are read afresh.
pub(super) fn put(txn: &mut Txn, server: &ServerName, owed: &Owed, now_ms: u64) {
    let owed = match owed {
        Owed::Status { .. } => return,
        Owed::Edu(json) => signing_user(json).map_or_else(|| owed.clone(), Owed::SigningKeys),
        _ => owed.clone(),
    };
    SHELF.of(server).append(txn, &Shelved { owed, since_ms: now_ms });
}

fn signing_user(edu: &str) -> Option<OwnedUserId> {
    let edu = serde_json::from_str::<Value>(edu).ok().filter(|edu| edu["edu_type"] == SIGNING_KEY_UPDATE)?;
    edu["content"]["user_id"].as_str()?.try_into().ok()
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
    /// The wall-clock times at which the round before began, and this one did.
    before_ms: u64,
    began_ms: Option<u64>,
}

/// Whether an item from `since_ms` fell due between two rounds. It does at steps of up to a quarter of its age.
fn is_due(since_ms: u64, before_ms: u64, began_ms: u64) -> bool {
    let age = began_ms.saturating_sub(since_ms);
    let step = ((1 << age.max(1).ilog2()) / 4).clamp(1, LONGEST_PAUSE.as_millis() as u64);
    since_ms >= before_ms || began_ms < before_ms || since_ms + age / step * step > before_ms
}

impl Round {
    /// Between rounds lies a quarter of the newest item's age.
    pub fn next(&mut self, clock: &dyn Clock, reader: &Reader, server: &ServerName) -> Result<Next> {
        let (rows, now) = (SHELF.of(server), clock.uptime());
        let Some((_, newest)) = rows.last(reader, ..)? else { return Ok(Next::Nothing) };
        if now >= self.begins {
            let began_ms = *self.began_ms.get_or_insert(clock.now_ms());
            while let Some((row, shelved)) = rows.first(reader, (Bound::Excluded(self.offered), Bound::Unbounded))? {
                if is_due(shelved.since_ms, self.before_ms, began_ms) {
                    return Ok(Next::Now(row, shelved));
                }
                self.offered = row;
            }
            let age = Duration::from_millis(clock.now_ms().saturating_sub(newest.since_ms));
            let begins = now + (age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            *self = Self { offered: Seq::default(), begins, before_ms: began_ms, began_ms: None };
        }
        Ok(Next::In(self.begins - now))
    }

    /// An item has just been shelved, so the next round comes soon.
    pub fn hasten(&mut self, clock: &dyn Clock) {
        self.begins = self.begins.min(clock.uptime() + SHORTEST_PAUSE);
    }
}

weft_store::catalog!(SHELF);
