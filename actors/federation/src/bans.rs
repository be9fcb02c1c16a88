//! Whom the operator keeps out: servers by the config's lists, and users, rooms and servers by policy lists.

use std::sync::Arc;

use ruma::{OwnedRoomId, RoomId, ServerName, UserId};
use weft_room::Rules;
use weft_store::{
    PeerFault, Result, StoreLayer,
    db::{Global, Table},
};

use crate::FederationLayer;

/// The room that each of the config's policy lists has turned out to be. An alias is resolved once, so that whoever gets
/// it later does not get to make the rules.
pub const FOLLOWED: Table<Global, String, OwnedRoomId> = Table::new("policy_lists");

/// The bans as they are at one moment.
#[derive(Clone)]
pub struct Bans {
    hs: Arc<StoreLayer>,
    rules: Arc<Rules>,
}

impl Bans {
    pub fn now(hs: &FederationLayer) -> Result<Self> {
        let mut rooms = Vec::new();
        for list in &hs.config.moderation.get().policy_lists {
            rooms.extend(FOLLOWED.of(&Global).get(&hs.reader(), list.name.as_str())?);
        }
        Ok(Self { rules: hs.policy_lists.rules(hs, rooms)?, hs: Arc::<StoreLayer>::clone(hs) })
    }

    pub fn hs(&self) -> &StoreLayer {
        &self.hs
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.hs.config.admits_all()
    }

    /// A rule for this server itself does not count.
    pub fn has_server(&self, server: &ServerName) -> bool {
        server != self.hs.name() && (self.rules.names_server(server) || !self.hs.config.admits(server))
    }

    pub fn has_user(&self, user: &UserId) -> bool {
        self.rules.names_user(user) || self.has_server(user.server_name())
    }

    pub fn has_room(&self, room: &RoomId) -> bool {
        self.rules.names_room(room)
    }
}

/// Fails for a server that the config shuts out, as for one that is down: what it is owed waits.
pub(crate) fn require_admitted(hs: &StoreLayer, server: &ServerName) -> Result<()> {
    let denied = || PeerFault::Unreachable("this server's config allows no federation with it".to_owned()).of(server);
    if hs.config.admits(server) { Ok(()) } else { Err(denied()) }
}

weft_store::catalog!(FOLLOWED);
