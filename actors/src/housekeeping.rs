//! The round that lets old messages expire, and prunes transaction IDs, device news and sign-ins that were not finished.

use std::time::Duration;

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_accounts::e2ee::old_news;
use weft_room::{Expiry, OwnView};
use weft_store::{
    Error, Result,
    db::{Position, owners_after, span_of},
    shell::{Progress, Pumps, Work},
};

use crate::Hs;

const ROUND_EVERY: Duration = Duration::from_secs(3600);
/// Pruning is done in one round of this many.
const ROUNDS_A_DAY: u32 = 24;
const TRANSACTIONS_KEPT_MS: u64 = 7 * 86_400_000;
/// After this many, the store is made to give the space back at once. Less is left to its own compactions.
const WORTH_RECLAIMING: u64 = 10_000;

async fn forget_transactions(hs: &Hs, room: &RoomId) -> Result<()> {
    let (before_ms, mut last) = (hs.now_ms().saturating_sub(TRANSACTIONS_KEPT_MS), None);
    loop {
        last = hs.room(room, move |room| room.forget_transactions(before_ms, last)).await?;
        if last.is_none() {
            return Ok(());
        }
    }
}

/// Runs `pass` to its end, and gives how many messages it removed.
pub(crate) async fn expire(hs: &Hs, room: &RoomId, mut pass: Expiry) -> Result<u64> {
    while !pass.is_done {
        pass = hs.room(room, move |room| room.expire(pass)).await?;
    }
    Ok(pass.removed)
}

/// Gives back the space of what a room has removed.
pub(crate) async fn reclaim(hs: &Hs, room: &RoomId) -> Result<()> {
    forget_transactions(hs, room).await?;
    let (start, end) = span_of(room);
    Ok(hs.rt.store.reclaim(start, end).await?)
}

#[derive(Default)]
struct Round {
    /// The last room, or after them the last user, that this round has been through.
    last: Option<String>,
    is_at_users: bool,
    number: u32,
    /// Where the store was when the round before ended. Later device news is left as it is.
    settled: Position,
}

impl Round {
    fn is_daily(&self) -> bool {
        self.number % ROUNDS_A_DAY == 1
    }

    async fn visit(&self, hs: &Hs, room: &RoomId) -> Result<()> {
        let Some(asked) = OwnView::open(hs, room)?.map(|view| view.asked_lifetime_ms()).transpose()? else {
            return Ok(());
        };
        if let Some(lifetime_ms) = hs.config.retention.get().lifetime_ms(asked) {
            let removed = expire(hs, room, Expiry::by_policy(hs.now_ms().saturating_sub(lifetime_ms))).await?;
            if removed >= WORTH_RECLAIMING {
                tracing::info!(%room, removed, "old messages have expired");
                return reclaim(hs, room).await;
            }
        }
        if self.is_daily() { forget_transactions(hs, room).await } else { Ok(()) }
    }

    async fn tend(&self, hs: &Hs, name: &str) -> Result<()> {
        if self.is_at_users {
            let user = OwnedUserId::try_from(name).map_err(Error::invariant)?;
            return old_news::prune_user(hs, &user, self.settled).await;
        }
        let room = OwnedRoomId::try_from(name).map_err(Error::invariant)?;
        if self.is_daily() {
            old_news::prune_room(hs, &room, self.settled).await?;
        }
        self.visit(hs, &room).await
    }
}

#[async_trait]
impl Work for Round {
    type Layer = crate::Homeserver;
    type Key = &'static str;

    fn new(_: &'static str) -> Self {
        Self::default()
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        let has_work = self.is_daily() || hs.config.retention.get().enabled;
        let owners = if self.is_at_users { owners_after::<UserId> } else { owners_after::<RoomId> };
        let Some(name) = owners(&hs.reader(), self.last.as_deref(), has_work.into())?.pop() else {
            (self.last, self.is_at_users) = (None, self.is_daily() && !self.is_at_users);
            if self.is_at_users {
                return Ok(Progress::More);
            }
            hs.sweep_accounts().await.and(hs.sweep_sign_ins().await).unwrap_or_else(|error| hs.metrics.note(&error));
            (self.number, self.settled) = (self.number + 1, hs.reader().position);
            return Ok(Progress::IdleFor(ROUND_EVERY));
        };
        // One that fails holds up no other, and has its turn again in the next round.
        if let Err(error) = self.tend(hs, &name).await {
            hs.metrics.note(&error);
            tracing::warn!(of = name, %error, "can't remove what is old");
        }
        self.last = Some(name);
        Ok(Progress::More)
    }
}

pub(crate) struct Housekeeper(Pumps<Round>);

impl Housekeeper {
    pub fn new(idle: Duration) -> Self {
        Self(Pumps::new(idle))
    }

    pub fn resume(hs: &Hs) {
        hs.housekeeper.0.wake(hs, &"housekeeping");
    }
}
