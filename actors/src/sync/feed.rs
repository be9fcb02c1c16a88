//! Which rooms changed for each user who syncs, so that a commit wakes just those it concerns, and an incremental
//! sync looks at just those rooms. This is only a cache: with no feed, a sync looks at all of the user's rooms.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId, UserId};
use tokio::sync::watch;

use crate::{
    Result,
    db::{Notice, Position, Reader},
    room::{Membership, standings},
};

pub struct Feeds(Mutex<Inner>);

struct Inner {
    /// The snapshot that the feeds are exactly up to date with.
    reader: Reader,
    feeds: BTreeMap<OwnedUserId, Feed>,
    /// The joined members of each room that have a feed.
    audiences: BTreeMap<OwnedRoomId, BTreeSet<OwnedUserId>>,
}

struct Feed {
    /// `changed` is complete for everything after this.
    from: Position,
    changed: BTreeMap<OwnedRoomId, Position>,
    by_position: BTreeSet<(Position, OwnedRoomId)>,
    wake: watch::Sender<()>,
    used: bool,
}

impl Feed {
    fn touch(&mut self, room: Option<&OwnedRoomId>, position: Position) {
        if let Some(room) = room {
            if let Some(old) = self.changed.insert(room.clone(), position) {
                self.by_position.remove(&(old, room.clone()));
            }
            self.by_position.insert((position, room.clone()));
        }
        self.wake.send_replace(());
    }
}

pub(super) struct Changes {
    pub reader: Reader,
    /// The rooms that may have changed; `None` if any may have.
    pub rooms: Option<Vec<OwnedRoomId>>,
    /// Fires at the first change for the user after `reader`.
    pub wake: watch::Receiver<()>,
}

impl Feeds {
    pub(crate) fn new(reader: Reader) -> Self {
        Self(Mutex::new(Inner { reader, feeds: BTreeMap::new(), audiences: BTreeMap::new() }))
    }

    pub(crate) fn apply(&self, reader: Reader, notices: &[(Position, Notice)]) {
        let inner = &mut *self.0.lock();
        inner.reader = reader;
        for (position, notice) in notices {
            let mut touch = |user: &OwnedUserId, room: Option<&OwnedRoomId>| {
                inner.feeds.get_mut(user).map(|feed| feed.touch(room, *position)).is_some()
            };
            match notice {
                Notice::Room(room) => inner.audiences.get(room).into_iter().flatten().for_each(|user| {
                    touch(user, Some(room));
                }),
                Notice::User { user, room } => drop(touch(user, room.as_ref())),
                Notice::Standing { user, room, joined } if touch(user, Some(room)) => {
                    let audience = inner.audiences.entry(room.clone()).or_default();
                    if *joined {
                        audience.insert(user.clone())
                    } else {
                        audience.remove(user)
                    };
                }
                _ => {}
            }
        }
    }

    pub(super) fn changes(&self, user: &UserId, since: Option<Position>) -> Result<Changes> {
        let Inner { reader, feeds, audiences } = &mut *self.0.lock();
        if !feeds.contains_key(user) {
            for (room, standing) in standings(reader, user)? {
                if standing.value.membership == Membership::Join {
                    audiences.entry(room).or_default().insert(user.to_owned());
                }
            }
        }
        let feed = feeds.entry(user.to_owned()).or_insert_with(|| Feed {
            from: reader.position,
            changed: BTreeMap::new(),
            by_position: BTreeSet::new(),
            wake: watch::Sender::new(()),
            used: true,
        });
        feed.used = true;
        let rooms = since.filter(|since| *since >= feed.from).map(|since| {
            feed.by_position.iter().rev().take_while(|(at, _)| *at > since).map(|(_, room)| room.clone()).collect()
        });
        Ok(Changes { reader: reader.clone(), rooms, wake: feed.wake.subscribe() })
    }

    /// Forgets the users who have not synced since the last call.
    pub(crate) fn drop_idle(&self) {
        let Inner { feeds, audiences, .. } = &mut *self.0.lock();
        feeds.retain(|_, feed| mem::take(&mut feed.used) || feed.wake.receiver_count() > 0);
        audiences.retain(|_, users| {
            users.retain(|user| feeds.contains_key(user));
            !users.is_empty()
        });
    }
}
