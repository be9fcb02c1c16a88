//! Which feeds each link has yet to look at, so that a post wakes only the links that have caught up with its room.
//!
//! A server that follows a room is either a listener, which the next post wakes, or has the room marked unread. A dead
//! server never catches up, so posts cost nothing for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName};
use weft_store::{
    Result,
    db::{Notice, Position, Reader},
};

use super::feed;
use crate::contact::servers;

#[derive(Default)]
struct Listeners {
    /// The last post, or change of followers.
    changed: Position,
    servers: BTreeSet<OwnedServerName>,
}

#[derive(Default)]
struct State {
    /// Every notice up to here has been heard. A reader may be ahead of it.
    horizon: Position,
    rooms: BTreeMap<OwnedRoomId, Listeners>,
    unread: BTreeMap<OwnedServerName, BTreeSet<OwnedRoomId>>,
}

pub(super) struct Unread(Mutex<State>);

impl Unread {
    /// At a start, everything is unread.
    pub fn load(reader: &Reader) -> Result<Self> {
        let mut state = State { horizon: reader.position, ..State::default() };
        for server in servers(reader)? {
            let rooms = BTreeSet::from_iter(feed::rooms_of(reader, &server)?);
            state.unread.extend((!rooms.is_empty()).then_some((server, rooms)));
        }
        Ok(Self(Mutex::new(state)))
    }

    /// Takes in the notices of one commit, and gives the servers whose links must be woken.
    pub fn hear(&self, position: Position, notices: &[(Position, Notice)]) -> BTreeSet<OwnedServerName> {
        let (state, mut woken) = (&mut *self.0.lock(), BTreeSet::new());
        state.horizon = position;
        for (_, notice) in notices {
            let (Notice::Posted(room) | Notice::Following(room, _)) = notice else { continue };
            let listeners = state.rooms.entry(room.clone()).or_default();
            listeners.changed = position;
            let servers = match notice {
                Notice::Following(_, server) => {
                    listeners.servers.remove(server);
                    BTreeSet::from([server.clone()])
                }
                _ => mem::take(&mut listeners.servers),
            };
            for server in servers {
                state.unread.entry(server.clone()).or_default().insert(room.clone());
                woken.insert(server);
            }
        }
        woken
    }

    pub fn has_any(&self, server: &ServerName) -> bool {
        self.0.lock().unread.contains_key(server)
    }

    /// A position, and every room that may have a post for `server` up to there.
    pub fn of(&self, server: &ServerName) -> (Position, BTreeSet<OwnedRoomId>) {
        let state = self.0.lock();
        (state.horizon, state.unread.get(server).cloned().unwrap_or_default())
    }

    /// Records that `server` has had all of `room` up to `horizon`. The room stays unread if it has changed since.
    pub fn caught_up(&self, server: &ServerName, room: &RoomId, horizon: Position, follows: bool) {
        let state = &mut *self.0.lock();
        let listeners = state.rooms.entry(room.to_owned()).or_default();
        if listeners.changed > horizon {
            return;
        }
        listeners.servers.extend(follows.then(|| server.to_owned()));
        if let Some(rooms) = state.unread.get_mut(server) {
            rooms.remove(room);
            if rooms.is_empty() {
                state.unread.remove(server);
            }
        }
    }
}
