//! The part of counting that no sync waits for: examining a long unread stretch of a log, and storing how far that got.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_accounts::account_data::notifying_changed_at;
use weft_event::Membership;
use weft_room::{NO_DEVICE, RoomView, Viewer, standing};
use weft_store::{
    Error, Result,
    db::{Notice, Position, Reader, Stamped, Table},
    shell::{Progress, Work},
};

use super::unread::{CHECKPOINTS, Tally, Unread, look};
use crate::SyncLayer;

/// How many log entries of a room a request examines, and one step of the worker.
const PER_REQUEST: usize = 5000;
const PER_STEP: usize = 20_000;

/// When each member's counts last changed by the worker's doing. The room's actor writes it.
const RECOUNTS: Table<RoomId, OwnedUserId, Stamped<()>> = Table::new("recounts");

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Counter {
    user: OwnedUserId,
    room: OwnedRoomId,
    /// Whether a client was given counts that were not complete, and so must get them again.
    owes_counts: bool,
}

impl fmt::Display for Counter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the counts of {} in {}", self.user, self.room)
    }
}

fn tally_within(hs: &Arc<SyncLayer>, view: &RoomView<'_>, allowance: usize) -> Result<Arc<Tally>> {
    let ((_, user, room), tally) = (view.parts(), look(hs, view, allowance)?);
    if !tally.is_complete() || tally.is_worth_saving() {
        let counter = Counter { user: user.to_owned(), room: room.to_owned(), owes_counts: !tally.is_complete() };
        hs.push.counters.wake(hs, &counter);
    }
    Ok(tally)
}

/// As much as a request has time for. The viewer must be joined.
pub(super) fn tally(hs: &Arc<SyncLayer>, view: &RoomView<'_>) -> Result<Arc<Tally>> {
    tally_within(hs, view, PER_REQUEST)
}

/// As [`tally`], however long it takes.
pub(super) fn whole_tally(hs: &Arc<SyncLayer>, view: &RoomView<'_>) -> Result<Arc<Tally>> {
    tally_within(hs, view, usize::MAX)
}

impl Unread {
    /// The viewer must be joined.
    pub fn of(hs: &Arc<SyncLayer>, view: &RoomView<'_>) -> Result<Self> {
        Ok(Self::from(&*tally(hs, view)?))
    }

    /// Whether the counts may have changed after `since` with no event and no receipt.
    pub fn recounted(reader: &Reader, user: &UserId, room: &RoomId, since: Option<Position>) -> Result<bool> {
        let by_worker = RECOUNTS.of(room).get(reader, user)?.map(|row| row.at);
        Ok(by_worker.max(notifying_changed_at(reader, user)?) > since)
    }
}

impl Counter {
    /// `None` if the user is not in the room.
    #[expect(clippy::disallowed_methods, reason = "it goes on with a request of this user's")]
    fn count(&self, hs: &SyncLayer) -> Result<Option<Arc<Tally>>> {
        let (reader, viewer) = (hs.reader(), Viewer::new(self.user.clone(), NO_DEVICE.to_string().into()));
        let standing = standing(&reader, &self.user, &self.room)?.map(|standing| standing.value);
        let Some(standing) = standing.filter(|standing| standing.membership == Membership::Join) else {
            return Ok(None);
        };
        let view = RoomView::at(hs, reader, &viewer, &self.room, Some(&standing))?;
        view.map(|view| look(hs, &view, PER_STEP)).transpose()
    }
}

#[async_trait]
impl Work for Counter {
    type Layer = SyncLayer;
    type Key = Self;

    fn new(counter: Self) -> Self {
        counter
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        let (this, counter) = (hs.clone(), self.clone());
        let counted = hs.rt.tasks.blocking(move || counter.count(&this)).await;
        let Some(tally) = counted.ok_or_else(|| Error::invariant("counting panicked"))?? else {
            return Ok(Progress::Idle);
        };
        let Self { user, room, owes_counts } = self.clone();
        hs.push.tallies.replace((user.clone(), room.clone()), Arc::new(tally.saved()), true).ok();
        let checkpoint = tally.checkpoint();
        let turn = hs.room(&room, move |room| {
            CHECKPOINTS.of(room.id).put(room.txn, &user, &checkpoint);
            if owes_counts {
                RECOUNTS.of(room.id).stamp(room.txn, &user, &());
                room.txn.notify(Notice::User { user, room: Some(room.id.to_owned()) });
            }
            Ok(())
        });
        turn.await.map(|()| if tally.is_complete() { Progress::Idle } else { Progress::More })
    }
}

weft_store::catalog!(RECOUNTS);
