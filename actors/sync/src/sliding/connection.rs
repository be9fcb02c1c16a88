//! What each connection has been sent.
//!
//! This is only a cache. A `pos` names its sync position, so one that is not remembered (after a restart, say) still
//! works: its rooms are sent afresh as they come into a window, and everything else goes on from that position.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId, UserId, api::error::ErrorCode};
use sha2::{Digest, Sha256};
use weft_event::Membership;
use weft_room::Viewer;
use weft_store::{Error, Result, StoreLayer, db::Position, token::SyncToken};

use super::{room_order::RoomOrder, rules::Needs};
use crate::push::Unread;

const KEPT_FOR: Duration = Duration::from_secs(12 * 3600);
/// Past this, a user's least recently used connection is forgotten.
const MAX_CONNECTIONS: usize = 32;
/// A client may abandon a request, so several answers to one `pos` can be under way.
const MAX_OFFERS: usize = 4;

/// What a client has of one room.
#[derive(Clone)]
pub(super) struct Sent {
    pub at: Position,
    pub membership: Membership,
    pub needs: Arc<Needs>,
    /// How many of the latest events it has, at least.
    pub depth: usize,
    /// How far it has account data, receipts and typing.
    pub extras: [Option<Position>; 3],
    pub unread: Unread,
}

pub(super) type Rooms = BTreeMap<OwnedRoomId, Sent>;

/// What a client has as of a `pos`. In an answer that it may not have got, `rooms` holds only what changed.
#[derive(Clone, Default)]
pub(super) struct Known {
    pub at: Option<Position>,
    pub account_data: Option<Position>,
    pub counts: BTreeMap<String, usize>,
    pub rooms: Arc<Rooms>,
    /// The rooms whose sticky events were not sent, since no list or subscription had them.
    pub passed_over: BTreeSet<OwnedRoomId>,
    /// The client may have rooms that `rooms` lacks.
    pub partial: bool,
}

#[derive(Default)]
struct Connection {
    used: Duration,
    pos: Option<String>,
    known: Known,
    offers: VecDeque<(String, Known)>,
}

#[derive(Default)]
pub(super) struct SlidingState {
    pub room_order: Mutex<RoomOrder>,
    connections: Mutex<BTreeMap<String, Connection>>,
}

/// The sliding sync state of every user who has any.
#[derive(Default)]
pub struct SlidingStates(Mutex<BTreeMap<OwnedUserId, Arc<SlidingState>>>);

impl SlidingStates {
    pub(super) fn of(&self, user: &UserId) -> Arc<SlidingState> {
        self.0.lock().entry(user.to_owned()).or_default().clone()
    }

    pub fn drop_idle(&self, now: Duration) {
        self.0.lock().retain(|_, sliding_state| {
            let mut connections = sliding_state.connections.lock();
            connections.retain(|_, connection| now < connection.used + KEPT_FOR);
            !connections.is_empty() || Arc::strong_count(sliding_state) > 1
        });
    }
}

/// A connection's name. Each of its `pos` tokens carries it, so that no other connection takes them.
pub(super) fn name(viewer: &Viewer, conn_id: Option<&str>) -> String {
    let parts = serde_json::json!([viewer.user, viewer.device, conn_id.unwrap_or_default()]);
    hex::encode(&Sha256::digest(parts.to_string())[..8])
}

/// The node of a cluster that gave `pos`, and so remembers its connection.
pub fn holder(pos: &str) -> Option<&str> {
    pos.split('_').nth(3)
}

impl SlidingState {
    /// What the client has, now that it has acknowledged `pos`.
    pub fn resume(&self, hs: &StoreLayer, name: &str, pos: Option<&str>) -> Result<Known> {
        let position = |pos: &str| {
            let at = SyncToken::since(&hs.reader(), Some(pos))
                .ok()
                .flatten()
                .filter(|_| pos.split('_').nth(1) == Some(name));
            at.ok_or_else(|| Error::bad_request(ErrorCode::from("M_UNKNOWN_POS"), "The pos is not this connection's."))
        };
        let at = pos.map(position).transpose()?;
        let mut connections = self.connections.lock();
        if connections.len() >= MAX_CONNECTIONS && !connections.contains_key(name) {
            let oldest = connections.iter().min_by_key(|(_, connection)| connection.used).map(|(name, _)| name.clone());
            connections.remove(&oldest.unwrap_or_default());
        }
        let connection = connections.entry(name.to_owned()).or_default();
        connection.used = hs.rt.clock.uptime();
        if connection.pos.as_deref() != pos {
            let offer = std::mem::take(&mut connection.offers).into_iter().find(|(offered, _)| Some(&**offered) == pos);
            connection.known = match offer {
                Some((_, offer)) => {
                    let mut rooms = std::mem::take(&mut connection.known.rooms);
                    Arc::make_mut(&mut rooms).extend(Arc::unwrap_or_clone(offer.rooms));
                    Known { rooms, ..offer }
                }
                None => Known { at, partial: at.is_some(), ..Known::default() },
            };
            connection.pos = pos.map(str::to_owned);
        }
        Ok(connection.known.clone())
    }

    /// Remembers an answer to `asked`, and gives its `pos`.
    pub fn offer(&self, hs: &StoreLayer, name: &str, asked: Option<&str>, offer: Known) -> String {
        let mut pos = format!("{}_{name}_{}", SyncToken(offer.at.unwrap_or_default()), hs.rt.entropy.token(8));
        pos.extend(hs.node.get().into_iter().flat_map(|node| ["_", node]));
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get_mut(name).filter(|connection| connection.pos.as_deref() == asked) {
            connection.offers.truncate(MAX_OFFERS - 1);
            connection.offers.push_front((pos.clone(), offer));
        }
        pos
    }
}
