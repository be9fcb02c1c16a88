//! The part of counting that no sync waits for: examining a long unread stretch of a log, and storing how far that got.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_accounts::account_data::{notifying_changed_at, threads};
use weft_event::Membership;
use weft_room::{NO_DEVICE, RoomView, Viewer, standing};
use weft_store::{
    Error, Result,
    cluster::Errand,
    db::{Notice, Position, Reader, Stamped, Table},
    shell::{Progress, Work},
};

use super::{
    notifications::Unread,
    unread::{CHECKPOINTS, Tally, look},
};
use crate::SyncLayer;

/// How many log entries of a room a request examines, and one step of the worker.
const PER_REQUEST: usize = 5000;
const PER_STEP: usize = 20_000;
/// A crowd comes due for its checkpoints all at once, so a turn stores many.
const MEMBERS_PER_STEP: usize = 200;

/// When each member's counts last changed by the worker's doing. The room's actor writes it.
const RECOUNTS: Table<RoomId, OwnedUserId, Stamped<()>> = Table::new("recounts");

/// The members of each room who wait for its counter, and whether a client of theirs was given counts that were not
/// complete, and so must get them again.
pub(super) type Uncounted = BTreeMap<OwnedRoomId, BTreeMap<OwnedUserId, bool>>;

pub(super) struct Counter {
    room: OwnedRoomId,
    /// Those whom it has taken on.
    members: BTreeMap<OwnedUserId, bool>,
}

fn tally_within(hs: &Arc<SyncLayer>, view: &RoomView<'_>, allowance: usize) -> Result<Arc<Tally>> {
    let ((_, user, room), tally) = (view.parts(), look(hs, view, allowance)?);
    if !tally.is_complete() || tally.is_worth_saving() {
        let (room, owes_counts) = (room.to_owned(), !tally.is_complete());
        *hs.push.uncounted.lock().entry(room.clone()).or_default().entry(user.to_owned()).or_default() |= owes_counts;
        hs.push.counters.wake(hs, &room);
    }
    Ok(tally)
}

/// `None` if the user is not in the room.
#[expect(clippy::disallowed_methods, reason = "it goes on with a request or a pusher of this user's")]
pub(super) fn as_member<T>(
    hs: &SyncLayer,
    user: &UserId,
    room: &RoomId,
    read: impl FnOnce(&RoomView<'_>) -> Result<T>,
) -> Result<Option<T>> {
    let (reader, viewer) = (hs.reader(), Viewer::new(user.to_owned(), NO_DEVICE.to_string().into()));
    let standing = standing(&reader, user, room)?.map(|standing| standing.value);
    let Some(standing) = standing.filter(|standing| standing.membership == Membership::Join) else { return Ok(None) };
    RoomView::at(hs, reader, &viewer, room, Some(&standing))?.as_ref().map(read).transpose()
}

/// For a look that no client waits for. `None` if the user is not in the room.
pub(super) fn tally_of(
    hs: &Arc<SyncLayer>,
    user: &UserId,
    room: &RoomId,
    allowance: usize,
) -> Result<Option<Arc<Tally>>> {
    as_member(hs, user, room, |view| {
        let tally = look(hs, view, allowance)?;
        if tally.is_complete() && tally.is_worth_saving() { tally_within(hs, view, allowance) } else { Ok(tally) }
    })
}

/// As much as a request has time for. The viewer must be joined.
pub(super) fn tally(hs: &Arc<SyncLayer>, view: &RoomView<'_>) -> Result<Arc<Tally>> {
    tally_within(hs, view, PER_REQUEST)
}

/// As [`tally`], however long it takes.
pub(super) fn whole_tally(hs: &Arc<SyncLayer>, view: &RoomView<'_>) -> Result<Arc<Tally>> {
    tally_within(hs, view, usize::MAX)
}

impl SyncLayer {
    /// Takes on the members that a follower has counted for.
    pub fn count_for(self: &Arc<Self>, room: &OwnedRoomId, members: Vec<(OwnedUserId, bool)>) {
        for (user, owes_counts) in members {
            *self.push.uncounted.lock().entry(room.clone()).or_default().entry(user).or_default() |= owes_counts;
        }
        self.push.counters.wake(self, room);
    }
}

impl Unread {
    /// The viewer must be joined.
    pub fn of(hs: &Arc<SyncLayer>, view: &RoomView<'_>, by_thread: bool) -> Result<Self> {
        Ok(tally(hs, view)?.unread.count(by_thread))
    }

    /// Whether the counts may have changed after `since` with no event and no receipt.
    pub fn recounted(reader: &Reader, user: &UserId, room: &RoomId, since: Option<Position>) -> Result<bool> {
        let by_worker = RECOUNTS.of(room).get(reader, user)?.map(|row| row.at);
        Ok(by_worker.max(notifying_changed_at(reader, user)?).max(threads::changed_at(reader, user, room)?) > since)
    }
}

#[async_trait]
impl Work for Counter {
    type Layer = SyncLayer;
    type Key = OwnedRoomId;

    fn new(room: OwnedRoomId) -> Self {
        Self { room, members: BTreeMap::new() }
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        for (user, owes_counts) in hs.push.uncounted.lock().remove(&self.room).unwrap_or_default() {
            *self.members.entry(user).or_default() |= owes_counts;
        }
        let members =
            Vec::from_iter(self.members.iter().take(MEMBERS_PER_STEP).map(|(user, owes)| (user.clone(), *owes)));
        let (this, room) = (hs.clone(), self.room.clone());
        let counted = hs.rt.tasks.blocking(move || {
            let count = |user: &UserId| as_member(&this, user, &room, |view| look(&this, view, PER_STEP));
            members.into_iter().map(|(user, owes)| Ok((count(&user)?, user, owes))).collect::<Result<Vec<_>>>()
        });
        let counted = counted.await.ok_or_else(|| Error::invariant("counting panicked"))??;
        let mut checkpoints = Vec::new();
        for (tally, user, owes_counts) in &counted {
            let Some(tally) = tally else { continue };
            hs.push.tallies.replace((user.clone(), self.room.clone()), Arc::new(tally.saved()), true).ok();
            checkpoints.push((user.clone(), tally.checkpoint(), *owes_counts));
        }
        if let Some(leader) = hs.leader.get() {
            let members = checkpoints.into_iter().map(|(user, _, owes_counts)| (user, owes_counts)).collect();
            leader.run(Errand::Count { room: self.room.clone(), members }).await?;
        } else if !checkpoints.is_empty() {
            let turn = hs.room(&self.room, move |room| {
                for (user, checkpoint, owes_counts) in checkpoints {
                    CHECKPOINTS.of(room.id).put(room.txn, &user, &checkpoint);
                    if owes_counts {
                        RECOUNTS.of(room.id).stamp(room.txn, &user, &());
                        room.txn.notify(Notice::User { user, room: Some(room.id.to_owned()) });
                    }
                }
                Ok(())
            });
            turn.await?;
        }
        for (_, user, _) in counted.iter().filter(|(tally, ..)| tally.as_ref().is_none_or(|tally| tally.is_complete()))
        {
            self.members.remove(user);
        }
        Ok(if self.members.is_empty() { Progress::Idle } else { Progress::More })
    }
}

weft_store::catalog!(RECOUNTS);
