//! Which pushers a commit concerns, and which rooms each has yet to look at. This is memory over the durable cursors:
//! at a start, every pusher looks at all of its user's rooms.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use ruma::{OwnedRoomId, OwnedUserId};
use weft_accounts::pusher_records::{Key, OWNERS, PUSHERS};
use weft_event::Membership;
use weft_room::{LogPos, News, standings};
use weft_store::{
    Result,
    db::{Global, Notice, Position, Reader},
    unordered::Unordered,
};

use super::{Push, evaluator::Evaluator, facts::Facts, notifications::WINDOW, pushers::PusherId, unread::Tally};
use crate::SyncLayer;

#[derive(Default)]
pub(super) struct Audience {
    pushers: Unordered<OwnedUserId, Vec<(Key, Watch)>>,
    /// The joined members of each room that have a pusher.
    rooms: Unordered<OwnedRoomId, BTreeSet<OwnedUserId>>,
    seats: usize,
    /// The rooms that have changed since their sweeper began its last pass, and when they last did.
    unswept: BTreeMap<OwnedRoomId, Position>,
}

#[derive(Default)]
pub(super) struct Watch {
    pub stale: BTreeSet<OwnedRoomId>,
    /// The rooms with unread notifications. The badge is their number.
    pub unread: BTreeSet<OwnedRoomId>,
    pub cleared: BTreeMap<OwnedRoomId, Cleared>,
    /// The pusher is reading a snapshot, by which it will change the rest.
    pub is_reading: bool,
}

/// A pusher owes nothing before `end`, though its cursor may be further back. The cursor must catch up once what lies
/// between would be judged differently, or a restart would have that pushed.
#[derive(Clone)]
pub(super) struct Cleared {
    pub end: LogPos,
    pub rules: Arc<Evaluator>,
    pub threads: Option<Position>,
    pub members: u32,
    /// When the user's membership, which has their display name, was stored.
    pub named: Position,
    /// The cursor has yet to catch up, and `rules` may be outdated.
    pub is_behind: bool,
}

impl Cleared {
    pub fn is_judged_like(&self, tally: &Tally) -> bool {
        self.rules.judges_like(&tally.evaluator)
            && self.threads == tally.threads
            && self.rules.counts_alike(self.members, tally.members)
    }
}

impl Watch {
    /// Takes note of `news`, and says so, if it is sure to give the pusher nothing to do. This reads no row.
    fn skips(&mut self, user: &OwnedUserId, room: &OwnedRoomId, news: &News<Facts>) -> bool {
        // A change of rules makes every room stale.
        let is_current = !self.is_reading && !self.stale.contains(room);
        let cleared = self.cleared.get_mut(room).filter(|Cleared { end, rules, members, is_behind, .. }| {
            // The user's tally must be looked at now and then, or it would never get a checkpoint.
            let is_due = end.offset / WINDOW as i64 != news.range.end.offset / WINDOW as i64;
            is_current
                && !(*is_behind || is_due)
                && rules.counts_alike(*members, news.members)
                && news.is_quiet(*end, user, |sender, facts| rules.may_notify((room, news.members), sender, facts))
        });
        cleared.map(|cleared| cleared.end = news.range.end.max(cleared.end)).is_some()
    }

    /// Takes note of `tally`, and says so, if it gives the pusher nothing to do.
    fn passes(&mut self, room: &OwnedRoomId, tally: &Tally) -> bool {
        let (newest, was_unread) = (tally.unread.newest(), self.unread.contains(room));
        let cleared = self.cleared.get_mut(room).filter(|cleared| {
            !self.is_reading
                && cleared.is_judged_like(tally)
                && newest < Some(cleared.end)
                && newest.is_some() == was_unread
        });
        cleared.map(|cleared| cleared.end = tally.end.max(cleared.end)).is_some()
    }
}

impl Audience {
    pub fn watch(&mut self, id: &PusherId) -> Option<&mut Watch> {
        self.pushers.get_mut(&id.user)?.iter_mut().find(|(key, _)| *key == id.key).map(|(_, watch)| watch)
    }

    /// Wakes the user's pushers, but for those that the user's present `tally` leaves with nothing to do.
    pub fn settle(&mut self, hs: &Arc<SyncLayer>, user: &OwnedUserId, room: &OwnedRoomId, tally: Option<&Tally>) {
        for (key, watch) in self.pushers.get_mut(user).into_iter().flatten() {
            if !tally.is_some_and(|tally| watch.passes(room, tally)) && watch.stale.insert(room.clone()) {
                hs.push.senders.wake(hs, &PusherId { user: user.clone(), key: key.clone() });
            }
        }
    }

    /// When the room last changed, if that was after the last pass began.
    pub fn begin_pass(&mut self, room: &OwnedRoomId) -> Option<Position> {
        self.unswept.remove(room)
    }

    pub fn members_after(&self, room: &OwnedRoomId, last: Option<&OwnedUserId>, count: usize) -> Vec<OwnedUserId> {
        let rest = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.rooms
            .get(room)
            .into_iter()
            .flat_map(|users| users.range::<OwnedUserId, _>(rest))
            .take(count)
            .cloned()
            .collect()
    }

    /// Whether all of the user's pushers can skip `news`.
    pub fn skips(&mut self, user: &OwnedUserId, room: &OwnedRoomId, news: &News<Facts>) -> bool {
        self.pushers.get_mut(user).into_iter().flatten().all(|(_, watch)| watch.skips(user, room, news))
    }

    fn seat(&mut self, user: &OwnedUserId, room: &OwnedRoomId, joined: bool) {
        if joined && self.pushers.get(user).is_some() {
            self.seats += usize::from(self.rooms.entry(room.clone()).or_default().insert(user.clone()));
        } else if let Some(users) = self.rooms.get_mut(room) {
            self.seats -= usize::from(users.remove(user));
            if users.is_empty() {
                self.rooms.remove(room);
            }
            // The room may be deleted, and come back with another log.
            self.pushers.get_mut(user).into_iter().flatten().for_each(|(_, watch)| drop(watch.cleared.remove(room)));
        }
    }

    fn reload(&mut self, hs: &Arc<SyncLayer>, reader: &Reader, user: &OwnedUserId) -> Result<()> {
        let (keys, standings) = (PUSHERS.of(user).all(reader)?, standings(reader, user)?);
        let mut old = BTreeMap::from_iter(self.pushers.remove(user).unwrap_or_default());
        for (key, _) in keys {
            let watch = old.remove(&key).unwrap_or_else(|| {
                hs.push.senders.wake(hs, &PusherId { user: user.clone(), key: key.clone() });
                Watch { stale: standings.iter().map(|(room, _)| room.clone()).collect(), ..Watch::default() }
            });
            self.pushers.entry(user.clone()).or_insert_with(|| Vec::with_capacity(1)).push((key, watch));
        }
        for (room, standing) in standings {
            self.seat(user, &room, standing.value.membership == Membership::Join);
        }
        Ok(())
    }
}

impl Push {
    pub fn resume(hs: &Arc<SyncLayer>) -> Result<()> {
        let (mut audience, reader) = (hs.push.audience.lock(), hs.reader());
        let users: BTreeSet<_> = OWNERS.of(&Global).all(&reader)?.into_iter().map(|((_, user), ())| user).collect();
        users.iter().try_for_each(|user| audience.reload(hs, &reader, user))?;
        drop(audience);
        hs.fit_caches();
        hs.push.digests.wake(hs, &"the round of digests");
        Ok(())
    }

    /// How many users have a pusher, and how many rooms they are in together.
    pub(crate) fn size(&self) -> (usize, usize) {
        let audience = self.audience.lock();
        (audience.pushers.len(), audience.seats)
    }

    pub fn hear(hs: &Arc<SyncLayer>, position: Position, notice: &Notice) {
        let mut audience = hs.push.audience.lock();
        match notice {
            Notice::Room(room) if audience.rooms.get(room).is_some() => {
                audience.unswept.insert(room.clone(), position);
                hs.push.sweepers.wake(hs, room);
            }
            // An event that gets its content back may notify, and one that is taken back no longer does.
            Notice::HistoryChanged(room) => {
                audience
                    .members_after(room, None, usize::MAX)
                    .iter()
                    .for_each(|user| audience.settle(hs, user, room, None));
            }
            Notice::Standing { user, room, joined } => {
                audience.seat(user, room, *joined);
                audience.settle(hs, user, room, None);
            }
            Notice::User { user, room: Some(room) } => audience.settle(hs, user, room, None),
            Notice::PushRules(user) if audience.pushers.get(user).is_some() => match standings(&hs.reader(), user) {
                Ok(rooms) => rooms.iter().for_each(|(room, _)| audience.settle(hs, user, room, None)),
                Err(error) => hs.metrics.note(&error),
            },
            Notice::Pushers(user) => {
                audience.reload(hs, &hs.reader(), user).unwrap_or_else(|error| hs.metrics.note(&error));
                drop(audience);
                hs.fit_caches();
            }
            _ => {}
        }
    }
}
