//! Which pushers a commit concerns, and which rooms each has yet to look at. This is memory over the durable cursors:
//! at a start, every pusher looks at all of its user's rooms.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ruma::{OwnedRoomId, OwnedUserId};
use weft_accounts::pusher_records::{Key, OWNERS, PUSHERS};
use weft_event::Membership;
use weft_room::standings;
use weft_store::{
    Result,
    db::{Global, Notice, Reader},
};

use super::{Push, pushers::PusherId};
use crate::SyncLayer;

#[derive(Default)]
pub(super) struct Audience {
    pushers: BTreeMap<OwnedUserId, BTreeMap<Key, Watch>>,
    /// The joined members of each room that have a pusher.
    rooms: BTreeMap<OwnedRoomId, BTreeSet<OwnedUserId>>,
}

#[derive(Default)]
pub(super) struct Watch {
    pub stale: BTreeSet<OwnedRoomId>,
    /// The rooms with unread notifications. The badge is their number.
    pub unread: BTreeSet<OwnedRoomId>,
}

impl Audience {
    pub fn watch(&mut self, id: &PusherId) -> Option<&mut Watch> {
        self.pushers.get_mut(&id.user)?.get_mut(&id.key)
    }

    fn touch(&mut self, hs: &Arc<SyncLayer>, user: &OwnedUserId, room: &OwnedRoomId) {
        for (key, watch) in self.pushers.get_mut(user).into_iter().flatten() {
            if watch.stale.insert(room.clone()) {
                hs.push.senders.wake(hs, &PusherId { user: user.clone(), key: key.clone() });
            }
        }
    }

    fn seat(&mut self, user: &OwnedUserId, room: &OwnedRoomId, joined: bool) {
        if joined && self.pushers.contains_key(user) {
            self.rooms.entry(room.clone()).or_default().insert(user.clone());
        } else if self.rooms.get_mut(room).is_some_and(|users| users.remove(user) && users.is_empty()) {
            self.rooms.remove(room);
        }
    }

    fn reload(&mut self, hs: &Arc<SyncLayer>, reader: &Reader, user: &OwnedUserId) -> Result<()> {
        let (keys, standings) = (PUSHERS.of(user).all(reader)?, standings(reader, user)?);
        let mut old = self.pushers.remove(user).unwrap_or_default();
        for (key, _) in keys {
            let watch = old.remove(&key).unwrap_or_else(|| {
                hs.push.senders.wake(hs, &PusherId { user: user.clone(), key: key.clone() });
                Watch { stale: standings.iter().map(|(room, _)| room.clone()).collect(), ..Watch::default() }
            });
            self.pushers.entry(user.clone()).or_default().insert(key, watch);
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
        users.iter().try_for_each(|user| audience.reload(hs, &reader, user))
    }

    pub fn hear(hs: &Arc<SyncLayer>, notice: &Notice) {
        let mut audience = hs.push.audience.lock();
        match notice {
            Notice::Room(room) => {
                for user in audience.rooms.get(room).cloned().unwrap_or_default() {
                    audience.touch(hs, &user, room);
                }
            }
            Notice::Standing { user, room, joined } => {
                audience.seat(user, room, *joined);
                audience.touch(hs, user, room);
            }
            Notice::User { user, room: Some(room) } => audience.touch(hs, user, room),
            Notice::PushRules(user) if audience.pushers.contains_key(user) => match standings(&hs.reader(), user) {
                Ok(rooms) => rooms.iter().for_each(|(room, _)| audience.touch(hs, user, room)),
                Err(error) => hs.metrics.note(&error),
            },
            Notice::Pushers(user) => {
                audience.reload(hs, &hs.reader(), user).unwrap_or_else(|error| hs.metrics.note(&error));
            }
            _ => {}
        }
    }
}
