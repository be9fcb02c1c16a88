//! An admin's purges of a room's history. Each is stored before it is acknowledged, and starts afresh after a crash.

use std::time::Duration;

use async_trait::async_trait;
use ruma::{OwnedEventId, OwnedRoomId};
use serde::{Deserialize, Serialize};
use weft_room::{AdminView, Cut, Expiry, LogPos};
use weft_store::{
    Error, Result,
    db::{Global, Notice, Table},
    shell::{Progress, Pumps, Work},
};

use super::Admin;
use crate::{Hs, housekeeping};

const PURGES: Table<Global, String, Purge> = Table::new("purges");

#[derive(Serialize, Deserialize)]
pub struct Purge {
    pub room: OwnedRoomId,
    pub asked_ms: u64,
    before: Cut,
    spares_local: bool,
    /// How many messages it removed in its last attempt, or why it failed. `None` until it has ended.
    pub outcome: Option<Result<u64, String>>,
}

/// Up to where a purge goes. The event itself stays.
pub enum Until {
    Event(OwnedEventId),
    Time(u64),
}

impl Admin {
    /// No purge reaches into the future, where it would take what has yet to be sent.
    pub fn cut(&self, view: &AdminView<'_>, until: &Until) -> Result<Cut> {
        match until {
            Until::Event(event) => view.cut_at(event),
            Until::Time(ms) => Ok((u64::min(*ms, self.hs.now_ms() + 1), LogPos::START)),
        }
    }

    /// Starts a purge, and gives its ID.
    pub async fn purge_history(&self, room: OwnedRoomId, until: Until, spares_local: bool) -> Result<String> {
        let before = self.cut(&AdminView::open(self, &room)?, &until)?;
        tracing::info!(admin = %self.user(), %room, before_ms = before.0, spares_local, "an admin purges history");
        let (id, purge) = (
            self.hs.rt.entropy.token(16),
            Purge { room, asked_ms: self.hs.now_ms(), before, spares_local, outcome: None },
        );
        let stored = self.hs.db.write(|txn| {
            PURGES.of(&Global).put(txn, &id, &purge);
            txn.notify(Notice::Purge(id.clone()));
            Ok(())
        });
        stored.await.map(|()| id)
    }

    pub fn purges(&self) -> Result<Vec<(String, Purge)>> {
        PURGES.of(&Global).all(&self.hs.reader())
    }

    pub fn purge(&self, id: &str) -> Result<Purge> {
        PURGES.of(&Global).get(&self.hs.reader(), id)?.ok_or_else(|| Error::not_found("There is no such purge."))
    }
}

struct Purger(String);

#[async_trait]
impl Work for Purger {
    type Layer = crate::Homeserver;
    type Key = String;

    fn new(id: String) -> Self {
        Self(id)
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        let purge = PURGES.of(&Global).get(&hs.reader(), &self.0)?;
        let Some(mut purge) = purge.filter(|purge| purge.outcome.is_none()) else { return Ok(Progress::Idle) };
        let done = async {
            let removed =
                housekeeping::expire(hs, &purge.room, Expiry::by_admin(purge.before, purge.spares_local)).await?;
            housekeeping::reclaim(hs, &purge.room).await.map(|()| removed)
        };
        let outcome = match done.await {
            Err(error) if error.is_transient() => return Err(error),
            outcome => outcome.inspect_err(|error| hs.metrics.note(error)).map_err(|error| error.to_string()),
        };
        purge.outcome = Some(outcome);
        let stored = hs.db.write(|txn| {
            PURGES.of(&Global).put(txn, &self.0, &purge);
            Ok(Progress::Idle)
        });
        stored.await
    }
}

pub(crate) struct Purgers(Pumps<Purger>);

impl Purgers {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Hs) -> Result<()> {
        let all = PURGES.of(&Global).all(&hs.reader())?;
        all.iter().filter(|(_, purge)| purge.outcome.is_none()).for_each(|(id, _)| hs.purgers.0.wake(hs, id));
        Ok(())
    }

    pub fn hear(hs: &Hs, notice: &Notice) {
        if let Notice::Purge(id) = notice {
            hs.purgers.0.wake(hs, id);
        }
    }
}

weft_store::catalog!(PURGES);
