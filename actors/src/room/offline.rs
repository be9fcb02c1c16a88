//! The daemon's room core with no executor and no disk, for properties, fixtures and benchmarks.

use std::sync::Arc;

use ruma::{EventId, OwnedEventId, OwnedRoomId, RoomVersionId, owned_server_name};

use super::{
    Env, Pdu, Receipt, Room, RoomCache,
    core::Turn,
    data::RoomData,
    event::States,
    state::{Part, StateId},
    tables::LOG,
};
use crate::{
    Error, Result, config,
    db::{Position, Txn},
    federation::Signer,
    metrics::Metrics,
};

pub struct OfflineRoom {
    pub metrics: Arc<Metrics>,
    id: OwnedRoomId,
    version: RoomVersionId,
    env: Env,
    txn: Txn,
    cache: RoomCache,
    position: Position,
}

impl OfflineRoom {
    pub fn new(id: OwnedRoomId, version: RoomVersionId, config: &config::Rooms) -> Result<Self> {
        let metrics = Arc::new(Metrics::default());
        let signer = Arc::new(Signer::new(owned_server_name!("offline.invalid"), "0", &[0; 32])?);
        let env = Env::new(signer, metrics.clone(), config, 4096);
        Ok(Self {
            metrics,
            id,
            version,
            env,
            txn: Txn::in_memory(),
            cache: RoomCache::default(),
            position: Position(0),
        })
    }

    /// Runs one turn, as the room's actor would.
    pub fn turn<T>(&mut self, decide: impl FnOnce(&mut Room<'_>) -> Result<T>) -> Result<T> {
        let turn = Turn { txn: &mut self.txn, env: &self.env, cache: &mut self.cache, now_ms: 0 };
        let outcome = turn.run(&self.id, Some(self.version.clone()), decide);
        if outcome.is_err() {
            self.txn.discard();
            self.cache = RoomCache::default();
        }
        self.position.0 += 1;
        self.txn.keep(self.position);
        outcome?.ok_or_else(|| Error::invariant("a room with a version did not open"))
    }

    pub fn receive(&mut self, pdu: &Pdu) -> Result<Receipt> {
        self.turn(|room| room.receive(pdu))
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.txn, env: &self.env, id: &self.id }
    }

    fn states(&self, id: &EventId) -> Result<States> {
        let states = self.data().find(id)?.and_then(|(_, stored)| stored.states);
        states.ok_or_else(|| Error::not_found(format!("The state at {id} is not known.")))
    }

    fn sorted_ids(&self, state: StateId) -> Result<Vec<OwnedEventId>> {
        let entries = self.data().entries(state, Part::All)?;
        let mut ids =
            entries.iter().map(|(_, entry)| Ok(self.data().event(entry.event)?.id)).collect::<Result<Vec<_>>>()?;
        ids.sort();
        Ok(ids)
    }

    pub fn state_before(&self, id: &EventId) -> Result<Vec<OwnedEventId>> {
        self.sorted_ids(self.states(id)?.before)
    }

    pub fn state_after(&self, id: &EventId) -> Result<Vec<OwnedEventId>> {
        self.sorted_ids(self.states(id)?.after)
    }

    pub fn current_state(&self) -> Result<Vec<OwnedEventId>> {
        self.sorted_ids(self.data().head()?.map(|head| head.mark.state).unwrap_or_default())
    }

    pub fn log(&self) -> Result<Vec<OwnedEventId>> {
        LOG.of(&self.id).all(&self.txn)?.into_iter().map(|(_, event)| Ok(self.data().event(event)?.id)).collect()
    }
}
