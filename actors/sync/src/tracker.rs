//! What changed for each user who syncs, so that a commit wakes just those it concerns, and an incremental sync looks
//! at just those rooms. This is only a cache: with no tracker, a sync looks at all of the user's rooms.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use tokio::sync::watch;
use weft_room::Roster;
use weft_store::{
    Result,
    db::{Notice, Position, Reader},
};

pub struct Trackers(Mutex<Inner>);

struct Inner {
    /// The snapshot that the trackers are exactly up to date with.
    reader: Reader,
    trackers: BTreeMap<OwnedUserId, Tracker>,
    /// The joined members of each room that have a tracker.
    audiences: BTreeMap<OwnedRoomId, BTreeSet<OwnedUserId>>,
    /// Rooms that someone waits on from outside.
    peeked: BTreeMap<OwnedRoomId, watch::Sender<()>>,
}

/// Keys in the order in which they last changed.
pub(crate) struct Recency<K> {
    changed: BTreeMap<K, Position>,
    by_position: BTreeSet<(Position, K)>,
}

impl<K> Default for Recency<K> {
    fn default() -> Self {
        Self { changed: BTreeMap::new(), by_position: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Recency<K> {
    /// Moves `key` to `position`, or with none removes it.
    pub fn place(&mut self, key: &K, position: Option<Position>) {
        if let Some(old) = self.changed.remove(key) {
            self.by_position.remove(&(old, key.clone()));
        }
        if let Some(position) = position {
            self.changed.insert(key.clone(), position);
            self.by_position.insert((position, key.clone()));
        }
    }

    pub fn newest_first(&self) -> impl ExactSizeIterator<Item = &(Position, K)> {
        self.by_position.iter().rev()
    }

    pub fn after(&self, since: Position) -> Vec<K> {
        self.newest_first().take_while(|(at, _)| *at > since).map(|(_, key)| key.clone()).collect()
    }
}

struct Tracker {
    /// `rooms` and `presence` are complete for everything after this.
    from: Position,
    rooms: Recency<OwnedRoomId>,
    presence: Recency<OwnedUserId>,
    wake: watch::Sender<()>,
    used: bool,
}

impl Tracker {
    fn touch(&mut self, room: Option<&OwnedRoomId>, position: Position) {
        if let Some(room) = room {
            self.rooms.place(room, Some(position));
        }
        self.wake.send_replace(());
    }
}

pub(crate) struct Changes {
    pub reader: Reader,
    /// The rooms that may have changed; `None` if any may have.
    pub rooms: Option<Vec<OwnedRoomId>>,
    /// The users whose presence changed; `None` if anyone's may have.
    pub presence: Option<Vec<OwnedUserId>>,
    /// Fires at the first change for the user after `reader`.
    pub wake: watch::Receiver<()>,
}

impl Trackers {
    pub fn new(reader: Reader) -> Self {
        Self(Mutex::new(Inner {
            reader,
            trackers: BTreeMap::new(),
            audiences: BTreeMap::new(),
            peeked: BTreeMap::new(),
        }))
    }

    /// Forgets every tracker, which wakes all who wait.
    pub(crate) fn reset(&self, reader: Reader) {
        *self.0.lock() = Self::new(reader).0.into_inner();
    }

    pub(crate) fn apply(&self, reader: Reader, notices: &[(Position, Notice)]) {
        let inner = &mut *self.0.lock();
        inner.reader = reader;
        for (position, notice) in notices {
            let mut touch = |user: &OwnedUserId, room: Option<&OwnedRoomId>| {
                inner.trackers.get_mut(user).map(|tracker| tracker.touch(room, *position)).is_some()
            };
            match notice {
                Notice::Room(room) => {
                    inner.peeked.remove(room);
                    for user in inner.audiences.get(room).into_iter().flatten() {
                        touch(user, Some(room));
                    }
                }
                Notice::User { user, room } => drop(touch(user, room.as_ref())),
                Notice::Standing { user, room, joined } if touch(user, Some(room)) => {
                    let audience = inner.audiences.entry(room.clone()).or_default();
                    if *joined {
                        audience.insert(user.clone())
                    } else {
                        audience.remove(user)
                    };
                }
                // The counts of any room may have changed.
                Notice::PushRules(user) => {
                    inner.trackers.get_mut(user).into_iter().for_each(|tracker| tracker.from = *position)
                }
                Notice::Presence { user, rooms } => {
                    let near = rooms.iter().filter_map(|room| inner.audiences.get(room)).flatten();
                    for other in near.chain([user]).collect::<BTreeSet<_>>() {
                        if let Some(tracker) = inner.trackers.get_mut(other) {
                            tracker.presence.place(user, Some(*position));
                            tracker.touch(None, *position);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    pub(crate) fn changes(&self, user: &UserId, since: Option<Position>) -> Result<Changes> {
        let Inner { reader, trackers, audiences, .. } = &mut *self.0.lock();
        if !trackers.contains_key(user) {
            for room in Roster(reader).rooms_of(user)? {
                audiences.entry(room).or_default().insert(user.to_owned());
            }
        }
        let tracker = trackers.entry(user.to_owned()).or_insert_with(|| Tracker {
            from: reader.position,
            rooms: Recency::default(),
            presence: Recency::default(),
            wake: watch::Sender::new(()),
            used: true,
        });
        tracker.used = true;
        let since = since.filter(|since| *since >= tracker.from);
        Ok(Changes {
            reader: reader.clone(),
            rooms: since.map(|since| tracker.rooms.after(since)),
            presence: since.map(|since| tracker.presence.after(since)),
            wake: tracker.wake.subscribe(),
        })
    }

    /// A snapshot, and what fires at the room's first change after it.
    pub(crate) fn peek(&self, room: &RoomId) -> (Reader, watch::Receiver<()>) {
        let Inner { reader, peeked, .. } = &mut *self.0.lock();
        (reader.clone(), peeked.entry(room.to_owned()).or_insert_with(|| watch::Sender::new(())).subscribe())
    }

    /// Forgets the users who have not synced since the last call.
    pub fn drop_idle(&self) {
        let Inner { trackers, audiences, peeked, .. } = &mut *self.0.lock();
        trackers.retain(|_, tracker| mem::take(&mut tracker.used) || tracker.wake.receiver_count() > 0);
        peeked.retain(|_, wake| wake.receiver_count() > 0);
        audiences.retain(|_, users| {
            users.retain(|user| trackers.contains_key(user));
            !users.is_empty()
        });
    }
}
