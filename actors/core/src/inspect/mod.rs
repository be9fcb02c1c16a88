//! A room read straight from a store, for whoever holds that store. No daemon is involved, so no viewer is checked.

pub mod check;
mod explain;
mod export;

use std::sync::Arc;

use ruma::{EventId, OwnedRoomId, RoomId, owned_server_name, room_version_rules::RoomVersionRules};
use weft_event::Signer;
use weft_store::{Error, Result, config, db::Snapshot, version};

pub use self::explain::{Defeat, Place};
use crate::log::{
    record::{
        data::RoomData,
        event::{EventNo, StoredEvent},
        tables::Head,
    },
    turn::Env,
};

const CACHED_NODES: usize = 16_384;

pub struct Inspector<'a> {
    read: &'a dyn Snapshot,
    env: Env,
    id: OwnedRoomId,
    head: Head,
    rules: RoomVersionRules,
}

impl<'a> Inspector<'a> {
    pub fn open(read: &'a dyn Snapshot, id: &RoomId) -> Result<Self> {
        let (unknown, id) = (|| Error::not_found(format!("this store has no room {id}")), id.to_owned());
        let signer = Arc::new(Signer::new(owned_server_name!("offline.invalid"), "0", &[0; 32])?);
        let env = Env::new(signer, Arc::default(), &config::Rooms::default(), CACHED_NODES);
        let head = RoomData { read, env: &env, id: &id }.head()?.ok_or_else(unknown)?;
        Ok(Self { read, env, id, rules: version::rules(&head.version)?, head })
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: self.read, env: &self.env, id: &self.id }
    }

    fn require(&self, id: &EventId) -> Result<(EventNo, StoredEvent)> {
        self.data().find(id)?.ok_or_else(|| Error::not_found(format!("the room has no event {id}")))
    }
}
