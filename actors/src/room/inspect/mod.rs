//! A room read straight from a store, for whoever holds that store. No daemon is involved, so no viewer is checked.

mod explain;
mod export;

use std::sync::Arc;

use ruma::{EventId, OwnedRoomId, RoomOrAliasId, owned_server_name, room_version_rules::RoomVersionRules};

pub use self::{
    explain::{Defeat, Explanation, Merge, Origin, Place},
    export::Exported,
};
use super::{Env, EventNo, data::RoomData, event::StoredEvent, tables::Head, version};
use crate::{Error, Result, config, db::Snapshot, directory::alias, federation::Signer};

const CACHED_NODES: usize = 16_384;

pub struct Inspector<'a> {
    read: &'a dyn Snapshot,
    env: Env,
    id: OwnedRoomId,
    head: Head,
    rules: RoomVersionRules,
}

impl<'a> Inspector<'a> {
    pub fn open(read: &'a dyn Snapshot, name: &RoomOrAliasId) -> Result<Self> {
        let unknown = || Error::not_found(format!("this store has no room {name}"));
        let id = match OwnedRoomId::try_from(name.to_owned()) {
            Ok(id) => id,
            Err(name) => alias::target(read, &name)?.ok_or_else(unknown)?,
        };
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
