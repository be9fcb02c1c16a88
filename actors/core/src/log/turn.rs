//! One turn of a room: what it can reach, and how it begins and ends.

use std::{collections::BTreeMap, sync::Arc};

use http::Extensions;
use quick_cache::sync::Cache;
use ruma::{RoomId, RoomVersionId, UserId, room_version_rules::RoomVersionRules};
use weft_event::{MEMBER, Membership, Pdu, Signer};
use weft_store::{
    Result, config,
    db::{Global, Notice, Txn},
    metrics::Metrics,
    version,
};

use super::{
    features::{Features, FollowUp, NoFeatures, ServerChanges},
    incomplete::{Lacks, SteadyClock, lacks},
    merge::Patience,
    record::{
        data::RoomData,
        event::{EventNo, Mark, StoredEvent},
        state::{Node, Part, StateId},
        tables::{EVENTS, HEAD, Head, MARKS, NUMBERS, REVISED, ROOM_OF},
    },
};

const CACHED_PDUS: usize = 256;

/// What all rooms of a server share.
pub struct Env {
    pub(crate) signer: Arc<Signer>,
    pub(crate) metrics: Arc<Metrics>,
    pub config: config::Rooms,
    pub(crate) nodes: Cache<StateId, Arc<Node>>,
    pub features: Box<dyn Features>,
    /// What the features keep in memory, by its type.
    extensions: Extensions,
    /// Only a running server has one.
    pub(crate) steady: Option<SteadyClock>,
}

impl Env {
    pub fn new(signer: Arc<Signer>, metrics: Arc<Metrics>, config: &config::Rooms, state_nodes: usize) -> Self {
        Self {
            signer,
            metrics,
            config: config.clone(),
            nodes: Cache::new(state_nodes),
            features: Box::new(NoFeatures),
            extensions: Extensions::new(),
            steady: None,
        }
    }

    pub(crate) fn with(self, features: Box<dyn Features>, extensions: Extensions, steady: SteadyClock) -> Self {
        Self { features, extensions, steady: Some(steady), ..self }
    }
}

/// What a room's actor remembers between turns.
#[derive(Default)]
pub struct RoomCache {
    pub(crate) pdus: BTreeMap<EventNo, Arc<Pdu>>,
    /// What the last merge read.
    pub(crate) vertices: super::merge::Vertices,
    pub(crate) merges: super::merge::Merges,
    /// Answers that the features have worked out from the room, under names of their own.
    pub(crate) memo: BTreeMap<String, bool>,
    /// Whether a redaction may be waiting for its target. Most rooms have none, and so save a seek for each event.
    pub(crate) has_early_redactions: Option<bool>,
}

pub struct Room<'a> {
    pub id: &'a RoomId,
    pub rules: RoomVersionRules,
    pub now_ms: u64,
    pub txn: &'a mut Txn,
    pub(crate) env: &'a Env,
    pub(crate) cache: &'a mut RoomCache,
    pub(crate) head: Head,
    /// The events from this one on were stored in this turn.
    first_new: EventNo,
    pub(crate) lacks: Lacks,
    /// Whether the extremities have changed with no new event.
    pub(crate) reshaped: bool,
    /// Whether the turn has written its own marks, as an import does.
    pub(crate) marked: bool,
    pub server_changes: ServerChanges,
    /// Set in a turn that can be put off for a deep merge.
    pub(crate) patience: Option<Patience>,
}

/// What a turn needs beside the room's own rows.
pub struct Turn<'a> {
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
            first_new: next,
            lacks: lacked.clone(),
            reshaped: false,
            marked: false,
            server_changes: ServerChanges::default(),
            patience: None,
        };
        let value = decide(&mut room)?;
        // The roster reads whether the room is partial.
        room.save_lacks(lacked);
        room.report_servers()?;
        if room.head.mark != mark && !room.marked {
            MARKS.of(id).append(room.txn, &room.head.mark);
            room.txn.notify(Notice::Room(id.to_owned()));
        }
        if (room.head.next, room.head.mark) != (next, mark) || room.reshaped {
            HEAD.of(id).stamp(room.txn, (), &room.head);
        }
        Ok(Some(value))
    }
}

impl<'a> Room<'a> {
    pub(crate) fn features(&self) -> &'a dyn Features {
        &*self.env.features
    }

    /// What a feature gave [`RoomLayer::open`] to keep. It is a bug to ask for anything else.
    pub fn extension<T: Send + Sync + 'static>(&self) -> &'a T {
        self.env.extensions.get().expect("a feature's memory is registered at the start")
    }

    /// For answers that a feature would otherwise work out at each turn. They may be forgotten at any time.
    pub fn memo(&mut self) -> &mut BTreeMap<String, bool> {
        &mut self.cache.memo
    }

    /// Runs before an event is sent and at the end of the turn, so that a server still gets the event that put it out.
    pub(crate) fn report_servers(&mut self) -> Result<()> {
        let changes = std::mem::take(&mut self.server_changes);
        if changes.any || changes.entered { self.features().servers_changed(self, changes) } else { Ok(()) }
    }

    /// Works out who is owed `pdu`, by the state before it.
    pub(crate) fn plan_sending(&mut self, pdu: &Pdu) -> Result<FollowUp<'static>> {
        self.report_servers()?;
        self.features().sending(self, pdu)
    }

    /// Whether no event is stored.
    pub fn is_empty(&self) -> bool {
        self.head.next == EventNo(0)
    }

    /// The forward extremities that local users sent, but for a join that another server passed on.
    pub fn own_tips(&self) -> Result<Vec<EventNo>> {
        let mut own = Vec::new();
        for tip in &self.head.extremities {
            let stored = self.data().shared(tip.event)?;
            let passed_on = stored.states.is_some_and(|states| states.claimed);
            own.extend((!passed_on && self.is_local(&stored.sender)).then_some(tip.event));
        }
        Ok(own)
    }

    /// The events of the current state that are `wanted`, by their type and membership: members last, and else oldest first.
    pub fn current_events(&mut self, wanted: impl Fn(&str, Option<Membership>) -> bool) -> Result<Vec<Arc<Pdu>>> {
        let mut entries = self.data().entries(self.head.mark.state, Part::All)?;
        entries.retain(|((kind, _), entry)| wanted(kind, entry.membership));
        entries.sort_by_key(|((kind, _), entry)| (kind == MEMBER, entry.event));
        entries.into_iter().map(|(_, entry)| self.pdu(entry.event)).collect()
    }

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
    pub fn place_of(&self, id: &ruma::EventId) -> Result<Option<super::record::event::LogPos>> {
        Ok(match self.data().find(id)?.map(|(_, stored)| stored.fate) {
            Some(super::record::event::Fate::Logged(pos)) => Some(pos),
            _ => None,
        })
    }

    /// An event of the current state.
    pub fn current(&mut self, kind: &str, key: &str) -> Result<Option<Arc<Pdu>>> {
        self.state_pdu(self.head.mark.state, kind, key)
    }

    pub(crate) fn data(&self) -> RoomData<'_> {
        RoomData { read: self.txn, env: self.env, id: self.id }
    }

    pub fn is_local(&self, user: &UserId) -> bool {
        user.server_name() == self.env.signer.name()
    }

    pub(crate) fn pdu(&mut self, event: EventNo) -> Result<Arc<Pdu>> {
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

    pub(crate) fn state_pdu(&mut self, state: StateId, kind: &str, key: &str) -> Result<Option<Arc<Pdu>>> {
        self.data().lookup(state, kind, key)?.map(|entry| self.pdu(entry.event)).transpose()
    }

    /// Gives a new event the next number.
    pub(crate) fn enrol(&mut self, pdu: &Pdu) -> Result<EventNo> {
        let event = self.head.next;
        self.head.next.0 += 1;
        NUMBERS.of(self.id).put(self.txn, &pdu.id, &event);
        ROOM_OF.of(&Global).put(self.txn, &pdu.id, &pdu.room);
        self.displace_copy(pdu)?;
        self.arrived(&pdu.id).map(|()| event)
    }

    pub(crate) fn note_revision(&mut self) {
        REVISED.of(self.id).stamp(self.txn, (), &());
    }

    pub(crate) fn save(&mut self, event: EventNo, stored: &StoredEvent) {
        // A room that was deleted may come back with another log, so its first event counts too.
        if event < self.first_new || event == EventNo(0) {
            self.note_revision();
        }
        self.cache.pdus.remove(&event);
        self.cache.vertices.remove(&event);
        self.index_citations(event, stored);
        EVENTS.of(self.id).put(self.txn, event, stored);
    }
}
