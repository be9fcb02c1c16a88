//! The daemon's room core with no executor and no disk, for properties, fixtures and benchmarks.

use std::sync::Arc;

use ruma::{EventId, OwnedEventId, OwnedRoomId, RoomVersionId, owned_server_name};
use weft_event::{Pdu, Signer, Slot};
use weft_store::{
    Error, Result, config,
    db::{Position, Txn},
    metrics::Metrics,
};

use weft_core::inspect::Inspector;
pub use weft_core::log::receive::Receipt;
use weft_core::log::{
    merge::{Attempt, Patience, Tip},
    record::{
        data::RoomData,
        event::{EventNo, States},
        state::{Entry, Part, StateId},
        tables::LOG,
    },
    turn::{Env, Room, RoomCache, Turn},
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
        self.receive_while(pdu, |_| Ok(()))
    }

    /// Takes in `pdu` as the daemon does. `meanwhile` runs each time that it waits for a merge to be worked out.
    pub fn receive_while(&mut self, pdu: &Pdu, mut meanwhile: impl FnMut(&mut Self) -> Result<()>) -> Result<Receipt> {
        let mut patience = Patience::default();
        loop {
            match self.turn(|room| room.attempt(patience, |room| room.receive(pdu)))? {
                Attempt::Done(receipt) => return Ok(receipt),
                Attempt::Deferred(merge) => patience = merge.resolve(&self.txn, &self.env, &self.id)?,
            }
            meanwhile(self)?;
        }
    }

    /// The resolution of the states after `tips`, worked out afresh, as the slots in which it differs from the first.
    pub fn merge(&mut self, tips: &[OwnedEventId]) -> Result<Vec<(Slot, Option<OwnedEventId>)>> {
        let tips = tips.iter().map(|id| self.states(id).map(|(event, states)| Tip { event, state: states.after }));
        let tips = tips.collect::<Result<Vec<_>>>()?;
        let first = tips.first().map(|tip| tip.state).unwrap_or_default();
        self.cache = RoomCache::default();
        let merged = self.turn(|room| room.merge(tips))?;
        let id = |entry: Entry| self.data().event(entry.event).map(|stored| stored.id);
        let changes = self.data().diff(first, merged)?.into_iter();
        changes.map(|change| Ok((change.slot, change.new.map(id).transpose()?))).collect()
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.txn, env: &self.env, id: &self.id }
    }

    fn states(&self, id: &EventId) -> Result<(EventNo, States)> {
        let states = self.data().find(id)?.and_then(|(event, stored)| Some((event, stored.states?)));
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
        self.sorted_ids(self.states(id)?.1.before)
    }

    pub fn state_after(&self, id: &EventId) -> Result<Vec<OwnedEventId>> {
        self.sorted_ids(self.states(id)?.1.after)
    }

    pub fn current_state(&self) -> Result<Vec<OwnedEventId>> {
        self.sorted_ids(self.data().head()?.map(|head| head.mark.state).unwrap_or_default())
    }

    #[expect(clippy::disallowed_methods, reason = "a test reads its own room")]
    pub fn inspect(&self) -> Result<Inspector<'_>> {
        Inspector::open(&self.txn, &self.id)
    }

    pub fn log(&self) -> Result<Vec<OwnedEventId>> {
        LOG.of(&self.id).all(&self.txn)?.into_iter().map(|(_, event)| Ok(self.data().event(event)?.id)).collect()
    }
}
