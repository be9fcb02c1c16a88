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

/// The name is part of the stored format.
pub(super) const REFUSED: Table<ServerName, Seq, RefusedItem> = Table::new("shelf");
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const EXPIRY_MS: u64 = 30 * 24 * 3600 * 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct RefusedItem {
    pub owed: Owed,
    since_ms: u64,
}

impl RefusedItem {
    pub fn is_expired(&self, now_ms: u64) -> bool {
        now_ms.saturating_sub(self.since_ms) > EXPIRY_MS
    }
}

/// Sets an item aside. It may now arrive after newer items, so a status is dropped, and cross-signing keys are read
/// afresh when they are sent.
pub(super) fn put(txn: &mut Txn, server: &ServerName, owed: &Owed, now_ms: u64) {
    let owed = match owed {
        Owed::Status { .. } => return,
        Owed::Edu(json) => signing_user(json).map_or_else(|| owed.clone(), Owed::SigningKeys),
        _ => owed.clone(),
    };
    REFUSED.of(server).append(txn, &RefusedItem { owed, since_ms: now_ms });
}

fn signing_user(edu: &str) -> Option<OwnedUserId> {
    let edu = serde_json::from_str::<Value>(edu).ok().filter(|edu| edu["edu_type"] == SIGNING_KEY_UPDATE)?;
    edu["content"]["user_id"].as_str()?.try_into().ok()
}

pub(super) enum Next {
    Nothing,
    In(Duration),
    Now(Seq, RefusedItem),
}

/// A link's progress in offering its refused items again, one round after another.
#[derive(Default)]
pub(super) struct RetryRound {
    /// The last row that this round has offered.
    pub offered: Seq,
    /// The uptime at which the round begins.
    begins: Duration,
    /// The wall-clock times at which the round before began, and this one did.
    before_ms: u64,
    began_ms: Option<u64>,
}

/// Whether an item that was refused at `since_ms` fell due between two rounds. An item falls due at intervals of up to
/// a quarter of its age.
fn is_due(since_ms: u64, before_ms: u64, began_ms: u64) -> bool {
    let age = began_ms.saturating_sub(since_ms);
    let step = ((1 << age.max(1).ilog2()) / 4).clamp(1, LONGEST_PAUSE.as_millis() as u64);
    since_ms >= before_ms || began_ms < before_ms || since_ms + age / step * step > before_ms
}

impl RetryRound {
    /// The next item to offer, or how long to wait. The pause between rounds is a quarter of the newest item's age.
    pub fn next(&mut self, clock: &dyn Clock, reader: &Reader, server: &ServerName) -> Result<Next> {
        let (rows, now) = (REFUSED.of(server), clock.uptime());
        let Some((_, newest)) = rows.last(reader, ..)? else { return Ok(Next::Nothing) };
        if now >= self.begins {
            let began_ms = *self.began_ms.get_or_insert(clock.now_ms());
            while let Some((row, refused)) = rows.first(reader, (Bound::Excluded(self.offered), Bound::Unbounded))? {
                if is_due(refused.since_ms, self.before_ms, began_ms) {
                    return Ok(Next::Now(row, refused));
                }
                self.offered = row;
            }
            let age = Duration::from_millis(clock.now_ms().saturating_sub(newest.since_ms));
            let begins = now + (age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            *self = Self { offered: Seq::default(), begins, before_ms: began_ms, began_ms: None };
        }
        Ok(Next::In(self.begins - now))
    }

    /// Brings the next round forward, because an item has just been set aside.
    pub fn hasten(&mut self, clock: &dyn Clock) {
        self.begins = self.begins.min(clock.uptime() + SHORTEST_PAUSE);
    }
}

weft_store::catalog!(REFUSED);
