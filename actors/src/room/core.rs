//! One turn of a room: what it can reach, and how it begins and ends.

use std::{collections::BTreeMap, sync::Arc};

use quick_cache::sync::Cache;
use ruma::{RoomId, RoomVersionId, UserId, room_version_rules::RoomVersionRules};

use super::{
    EventNo, Mark, Membership, Pdu,
    data::RoomData,
    event::StoredEvent,
    incomplete::{Lacks, lacks},
    merge::Patience,
    state::{Node, StateId},
    tables::{EVENTS, HEAD, Head, MARKS, NUMBERS, ROOM_OF},
    version,
};
use crate::{
    Result,
    appservice::Services,
    config,
    db::{Global, Notice, Txn},
    federation::Signer,
    metrics::Metrics,
};

const CACHED_PDUS: usize = 256;

/// What all rooms of a server share.
pub struct Env {
    pub(super) signer: Arc<Signer>,
    pub(super) metrics: Arc<Metrics>,
    pub config: config::Rooms,
    pub(super) nodes: Cache<StateId, Arc<Node>>,
    pub(super) services: Services,
    pub(crate) hub: crate::hub::Memory,
}

impl Env {
    pub fn new(signer: Arc<Signer>, metrics: Arc<Metrics>, config: &config::Rooms, state_nodes: usize) -> Self {
        Self {
            signer,
            metrics,
            config: config.clone(),
            nodes: Cache::new(state_nodes),
            services: Services::default(),
            hub: Default::default(),
        }
    }

    pub(crate) fn serving(self, services: &Services, hub: crate::hub::Memory) -> Self {
        Self { services: services.clone(), hub, ..self }
    }
}

/// What a room's actor remembers between turns.
#[derive(Default)]
pub struct RoomCache {
    pub(super) pdus: BTreeMap<EventNo, Arc<Pdu>>,
    /// What the last merge read.
    pub(super) vertices: super::merge::Vertices,
    /// Results of merges, by their sorted inputs.
    pub(super) merges: BTreeMap<Vec<StateId>, StateId>,
    /// Whether each application service has a joined user.
    pub(super) services: BTreeMap<String, bool>,
}

pub struct Room<'a> {
    pub id: &'a RoomId,
    pub rules: RoomVersionRules,
    pub now_ms: u64,
    pub(crate) txn: &'a mut Txn,
    pub(super) env: &'a Env,
    pub(super) cache: &'a mut RoomCache,
    pub(super) head: Head,
    pub(super) lacks: Lacks,
    /// Whether the extremities have changed with no new event.
    pub(super) reshaped: bool,
    pub(super) drift: super::audience::Drift,
    /// Set in a turn that can be put off for a deep merge.
    pub(super) patience: Option<Patience>,
}

/// What a turn needs beside the room's own rows.
pub(super) struct Turn<'a> {
    pub txn: &'a mut Txn,
    pub env: &'a Env,
    pub cache: &'a mut RoomCache,
    pub now_ms: u64,
}

impl Turn<'_> {
    /// Runs `decide` on a room. An unknown room starts empty if there is a `version` for it, and is `None` otherwise.
    pub fn run<T>(
        self,
        id: &RoomId,
        version: Option<RoomVersionId>,
        decide: impl FnOnce(&mut Room<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Self { txn, env, cache, now_ms } = self;
        let empty = |version| Head {
            version,
            next: EventNo(0),
            mark: Mark::default(),
            extremities: Vec::new(),
            joined: 0,
            invited: 0,
            local: 0,
            chartered: false,
        };
        let Some(head) = RoomData { read: txn, env, id }.head()?.or_else(|| version.map(empty)) else {
            return Ok(None);
        };
        let (next, mark, lacked) = (head.next, head.mark, lacks(txn, id)?);
        let mut room = Room {
            id,
            rules: version::rules(&head.version)?,
            now_ms,
            txn,
            env,
            cache,
            head,
            lacks: lacked.clone(),
            reshaped: false,
            drift: Default::default(),
            patience: None,
        };
        let value = decide(&mut room)?;
        // The roster reads whether the room is partial.
        room.save_lacks(lacked);
        room.settle_followers()?;
        if room.head.mark != mark {
            MARKS.of(id).append(room.txn, &room.head.mark);
            room.txn.notify(Notice::Room(id.to_owned()));
        }
        if (room.head.next, room.head.mark) != (next, mark) || room.reshaped {
            HEAD.of(id).stamp(room.txn, (), &room.head);
        }
        Ok(Some(value))
    }
}

impl Room<'_> {
    pub fn version(&self) -> &RoomVersionId {
        &self.head.version
    }

    /// Whether a user of this server is joined.
    pub fn is_resident(&self) -> bool {
        self.head.local > 0
    }

    pub fn membership(&self, user: &UserId) -> Result<Option<Membership>> {
        self.data().membership(self.head.mark.state, user.as_str())
    }

    /// Where an event is in the log.
    pub fn place_of(&self, id: &ruma::EventId) -> Result<Option<super::LogPos>> {
        Ok(match self.data().find(id)?.map(|(_, stored)| stored.fate) {
            Some(super::event::Fate::Logged(pos)) => Some(pos),
            _ => None,
        })
    }

    /// An event of the current state.
    pub fn current(&mut self, kind: &str, key: &str) -> Result<Option<Arc<Pdu>>> {
        self.state_pdu(self.head.mark.state, kind, key)
    }

    pub(super) fn data(&self) -> RoomData<'_> {
        RoomData { read: self.txn, env: self.env, id: self.id }
    }

    pub(super) fn is_local(&self, user: &UserId) -> bool {
        user.server_name() == self.env.signer.name()
    }

    pub(super) fn pdu(&mut self, event: EventNo) -> Result<Arc<Pdu>> {
        if let Some(pdu) = self.cache.pdus.get(&event) {
            return Ok(pdu.clone());
        }
        let pdu = Arc::new(self.data().shared(event)?.pdu(&self.rules)?);
        if self.cache.pdus.len() >= CACHED_PDUS {
            self.cache.pdus.clear();
        }
        self.cache.pdus.insert(event, pdu.clone());
        Ok(pdu)
    }

    pub(super) fn state_pdu(&mut self, state: StateId, kind: &str, key: &str) -> Result<Option<Arc<Pdu>>> {
        self.data().lookup(state, kind, key)?.map(|entry| self.pdu(entry.event)).transpose()
    }

    /// Gives a new event the next number.
    pub(super) fn enrol(&mut self, pdu: &Pdu) -> Result<EventNo> {
        let event = self.head.next;
        self.head.next.0 += 1;
        NUMBERS.of(self.id).put(self.txn, &pdu.id, &event);
        ROOM_OF.of(&Global).put(self.txn, &pdu.id, &pdu.room);
        self.arrived(&pdu.id).map(|()| event)
    }

    pub(super) fn save(&mut self, event: EventNo, stored: &StoredEvent) {
        self.cache.pdus.remove(&event);
        self.cache.vertices.remove(&event);
        self.index_citations(event, stored);
        EVENTS.of(self.id).put(self.txn, event, stored);
    }
}
