//! What changed for each user who syncs, so that a commit wakes just those it concerns, and an incremental sync looks
//! at just those rooms. This is only a cache: with no tracker, a sync looks at all of the user's rooms.

mod crowd;
mod presence;
mod recency;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use tokio::sync::{Notify, watch};
use weft_room::Roster;
use weft_store::{
    Result,
    db::{Notice, Position, Reader},
    unordered::Unordered,
};

use self::{
    crowd::{Crowd, Rounds},
    presence::Company,
};
pub(crate) use self::{
    crowd::{Pace, run_laps},
    recency::Recency,
};

/// For how many calls of `drop_idle` a room keeps everyone's presence with nobody listening. It is costly to read again.
const SPARED: u32 = 24;

pub struct Trackers {
    inner: Mutex<Inner>,
    /// Fires when a lap of each pace may have begun.
    announced: [Notify; 3],
}

struct Inner {
    /// The snapshot that the trackers are exactly up to date with.
    reader: Reader,
    crowd_size: usize,
    trackers: Unordered<OwnedUserId, Tracker>,
    audiences: Unordered<OwnedRoomId, Audience>,
    /// How many listeners all rooms have together.
    seats: usize,
    rounds: Rounds,
    /// Rooms that someone waits on from outside.
    peeked: BTreeMap<OwnedRoomId, watch::Sender<()>>,
}

struct Audience {
    /// The joined members that have a tracker.
    listeners: BTreeSet<OwnedUserId>,
    company: Company,
    /// Once there is one, changes are noted here and not in each tracker.
    crowd: Option<Box<Crowd>>,
    unheard: u32,
}

struct Tracker {
    /// The rest is complete for everything after this.
    from: Position,
    /// The last change that the user was woken for, and the last that concerned only them.
    due: Position,
    own: Position,
    /// The last event in one of their rooms that has no crowd.
    event: Position,
    rooms: Recency<OwnedRoomId>,
    /// The rooms in which someone's presence changed.
    near: Recency<OwnedRoomId>,
    crowds: Vec<OwnedRoomId>,
    waker: watch::Sender<()>,
    used: bool,
}

impl Tracker {
    /// Says whether a sync was waiting.
    fn wake(&mut self, due: Position) -> bool {
        self.due = due.max(self.due);
        self.waker.send(()).is_ok()
    }
}

pub(crate) struct Changes {
    pub reader: Reader,
    /// The rooms that may have changed; `None` if any may have.
    pub rooms: Option<Vec<OwnedRoomId>>,
    /// The rooms in which someone's presence may have changed, if `rooms` is known.
    pub near: Vec<OwnedRoomId>,
    /// Whether something of the user's own may have: their account data, inboxes, receipts, counts or presence.
    pub own: bool,
    /// Fires at the first change for the user after `reader`.
    pub wake: watch::Receiver<()>,
}

impl Inner {
    fn new(reader: Reader, crowd_size: usize) -> Self {
        let (trackers, audiences, rounds, peeked) = Default::default();
        Self { reader, crowd_size, trackers, audiences, seats: 0, rounds, peeked }
    }

    /// Notes a change of the user's own, and says whether they have a tracker.
    fn touch(&mut self, user: &UserId, room: Option<&OwnedRoomId>, at: Position) -> bool {
        let Some(tracker) = self.trackers.get_mut(user) else { return false };
        room.into_iter().for_each(|room| tracker.rooms.put(room, at, ()));
        tracker.own = at;
        tracker.wake(at);
        true
    }

    fn room_changed(&mut self, room: &OwnedRoomId, pace: Pace, at: Position) {
        let Some(audience) = self.audiences.get_mut(room) else { return };
        if let Some(crowd) = &mut audience.crowd {
            crowd.changed = at;
            return crowd.announce(room, audience.listeners.len(), (pace, at), &mut self.rounds);
        }
        for listener in &audience.listeners {
            if let Some(tracker) = self.trackers.get_mut(listener) {
                tracker.rooms.put(room, at, ());
                if pace == Pace::Now {
                    tracker.event = at;
                }
                tracker.wake(at);
            }
        }
    }

    fn seat(&mut self, user: &UserId, room: &OwnedRoomId) {
        let company = Company::new(self.reader.position);
        let empty = || Audience { listeners: BTreeSet::new(), company, crowd: None, unheard: 0 };
        let Audience { listeners, crowd, .. } = self.audiences.entry(room.clone()).or_insert_with(empty);
        if !listeners.insert(user.to_owned()) {
            return;
        }
        self.seats += 1;
        let mut enlist = |user: &UserId| {
            self.trackers.get_mut(user).into_iter().for_each(|tracker| tracker.crowds.push(room.clone()));
        };
        if let Some(crowd) = crowd {
            crowd.note_arrival();
            enlist(user);
        } else if listeners.len() > self.crowd_size {
            *crowd = Some(Box::default());
            listeners.iter().for_each(|listener| enlist(listener));
        }
    }

    fn unseat(&mut self, user: &UserId, room: &RoomId) {
        self.seats -= usize::from(self.audiences.get_mut(room).is_some_and(|audience| audience.listeners.remove(user)));
        self.trackers.get_mut(user).into_iter().for_each(|tracker| tracker.crowds.retain(|crowd| crowd != room));
    }

    fn crowds<'a>(&'a self, tracker: &'a Tracker) -> impl Iterator<Item = (&'a OwnedRoomId, &'a Crowd)> {
        tracker.crowds.iter().filter_map(|room| Some((room, self.audiences.get(room)?.crowd.as_deref()?)))
    }

    /// The user's tracker, if nothing after `since` has to be sent yet.
    fn at_rest(&self, user: &UserId, since: Position) -> Option<&Tracker> {
        let tracker = self.trackers.get(user).filter(|tracker| tracker.from.max(tracker.due) <= since)?;
        self.crowds(tracker).all(|(_, crowd)| crowd.urgent <= since).then_some(tracker)
    }
}

impl Trackers {
    pub fn new(reader: Reader, crowd_size: usize) -> Self {
        Self { inner: Mutex::new(Inner::new(reader, crowd_size)), announced: Default::default() }
    }

    /// Forgets every tracker, which wakes all who wait.
    pub(crate) fn reset(&self, reader: Reader) {
        let mut inner = self.inner.lock();
        let fresh = Inner::new(reader, inner.crowd_size);
        mem::replace(&mut *inner, fresh).trackers.drop_in_order();
    }

    pub(crate) fn apply(&self, reader: Reader, notices: &[(Position, Notice)]) -> Result<()> {
        let inner = &mut *self.inner.lock();
        inner.reader = reader;
        for (at, notice) in notices {
            match notice {
                Notice::Room(room) => {
                    inner.peeked.remove(room);
                    inner.room_changed(room, Pace::Now, *at);
                }
                Notice::Typing(room) => inner.room_changed(room, Pace::Soon, *at),
                Notice::Receipt(room) => inner.room_changed(room, Pace::Later, *at),
                Notice::User { user, room } => drop(inner.touch(user, room.as_ref(), *at)),
                Notice::Standing { user, room, joined } if inner.touch(user, Some(room), *at) => match joined {
                    true => inner.seat(user, room),
                    false => inner.unseat(user, room),
                },
                // The counts of any room may have changed.
                Notice::PushRules(user) => {
                    inner.trackers.get_mut(user).into_iter().for_each(|tracker| tracker.from = *at)
                }
                Notice::Presence(user) => inner.presence_changed(user, *at)?,
                Notice::Activity(user) => inner.activity_changed(user)?,
                Notice::Company { user, room } => inner.company_changed(user, room, *at)?,
                _ => {}
            }
        }
        let begun = inner.rounds.iter().zip(&self.announced).filter(|(round, _)| !round.is_empty());
        begun.for_each(|(_, announced)| announced.notify_one());
        Ok(())
    }

    /// What fires at the next change, if nothing after `since` has to be sent yet. This reads no row.
    pub(crate) fn rest(&self, user: &UserId, since: Position) -> Option<watch::Receiver<()>> {
        self.inner.lock().at_rest(user, since).map(|tracker| tracker.waker.subscribe())
    }

    /// What fires at the next change, if there is at most typing, others' receipts and presence after `since`.
    pub(crate) fn lull(&self, user: &UserId, since: Position) -> Option<watch::Receiver<()>> {
        let inner = self.inner.lock();
        let tracker = inner.trackers.get(user).filter(|it| it.from.max(it.own).max(it.event) <= since)?;
        inner.crowds(tracker).all(|(_, crowd)| crowd.urgent <= since).then(|| tracker.waker.subscribe())
    }

    /// Whether all that changed after `since` is paced, and a lap is on its way to the user.
    pub(crate) fn is_pacing(&self, user: &UserId, since: Position) -> bool {
        let inner = self.inner.lock();
        inner.at_rest(user, since).is_some_and(|tracker| inner.crowds(tracker).any(|(_, crowd)| crowd.paced > since))
    }

    pub(crate) fn changes(&self, user: &UserId, since: Option<Position>) -> Result<Changes> {
        let inner = &mut *self.inner.lock();
        if inner.trackers.get_mut(user).map(|tracker| tracker.used = true).is_none() {
            let (from, joined) = (inner.reader.position, Roster(&inner.reader).rooms_of(user)?);
            let (due, own, event, rooms, near, crowds, waker) = Default::default();
            inner
                .trackers
                .insert(user.to_owned(), Tracker { from, due, own, event, rooms, near, crowds, waker, used: true });
            joined.iter().for_each(|room| inner.seat(user, room));
        }
        let tracker = inner.trackers.get(user).ok_or_else(|| weft_store::Error::invariant("a tracker is gone"))?;
        let (reader, wake) = (inner.reader.clone(), tracker.waker.subscribe());
        let Some(since) = since.filter(|since| *since >= tracker.from) else {
            return Ok(Changes { reader, rooms: None, near: Vec::new(), own: true, wake });
        };
        let (mut rooms, mut near) = (tracker.rooms.keys_after(since), tracker.near.keys_after(since));
        for (room, crowd) in inner.crowds(tracker) {
            rooms.extend((crowd.changed > since).then(|| room.clone()));
            near.extend((crowd.paced > since).then(|| room.clone()));
        }
        for list in [&mut rooms, &mut near] {
            list.sort();
            list.dedup();
        }
        Ok(Changes { reader, rooms: Some(rooms), near, own: tracker.own > since, wake })
    }

    /// A snapshot, and what fires at the room's first change after it.
    pub(crate) fn peek(&self, room: &RoomId) -> (Reader, watch::Receiver<()>) {
        let Inner { reader, peeked, .. } = &mut *self.inner.lock();
        (reader.clone(), peeked.entry(room.to_owned()).or_insert_with(|| watch::Sender::new(())).subscribe())
    }

    /// How many users sync, and how many rooms they are in together.
    pub(crate) fn size(&self) -> (usize, usize) {
        let inner = self.inner.lock();
        (inner.trackers.len(), inner.seats)
    }

    /// Forgets the users who have not synced since the last call.
    pub fn drop_idle(&self) {
        let Inner { trackers, audiences, peeked, seats, .. } = &mut *self.inner.lock();
        let before = trackers.len();
        trackers.retain(|_, tracker| mem::take(&mut tracker.used) || tracker.waker.receiver_count() > 0);
        peeked.retain(|_, wake| wake.receiver_count() > 0);
        audiences.retain(|_, Audience { listeners, company, unheard, .. }| {
            if trackers.len() < before {
                listeners.retain(|user| trackers.get(user).is_some());
            }
            *unheard = if listeners.is_empty() { *unheard + 1 } else { 0 };
            *unheard <= if company.is_whole() { SPARED } else { 0 }
        });
        *seats = audiences.sum(|audience| audience.listeners.len());
    }
}
