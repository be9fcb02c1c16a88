//! Overflow: full resolution of a fork that is deeper than the window, off the room's thread.
//!
//! The core can't wait. So a patient turn that meets such a fork stops just before the event that needs the merge,
//! keeps what it has done, and names the states. Its caller resolves them on a snapshot while the room takes other
//! turns, and then runs the turn again with the answer.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, OwnedEventId, RoomId, room_version_rules::RoomVersionRules};
use weft_event::Pdu;
use weft_store::{Error, Result, db::Snapshot, metrics::MergeCase};

use super::{Tip, Writes, graph::Graph, states_of};
use crate::log::{
    record::{
        data::RoomData,
        state::{Entry, StateId},
        tables::{Extremity, WANTED},
    },
    turn::{Env, Room},
};

/// How often one event may be put off. It needs up to three merges, and the room's state may move while one is worked
/// out. After that it is merged in its turn, so that a busy room can't starve it.
const DEFERRALS: u8 = 6;

/// What a patient turn carries from one attempt to the next.
#[derive(Default)]
pub struct Patience {
    deferrals: BTreeMap<OwnedEventId, u8>,
    wanted: Option<Vec<StateId>>,
    answer: Option<(Vec<StateId>, Writes)>,
}

pub enum Attempt<T> {
    Done(T),
    Deferred(Box<DeepMerge>),
}

/// A merge that a turn is waiting for.
pub struct DeepMerge {
    rules: RoomVersionRules,
    states: Vec<StateId>,
    patience: Patience,
}

impl DeepMerge {
    /// Works out the answer for the next attempt. `read` must hold what the last one wrote.
    pub fn resolve(self, read: &dyn Snapshot, env: &Env, id: &RoomId) -> Result<Patience> {
        let writes = overflow(RoomData { read, env, id }, &self.rules, &self.states)?;
        Ok(Patience { answer: Some((self.states, writes)), ..self.patience })
    }
}

fn overflow(data: RoomData<'_>, rules: &RoomVersionRules, states: &[StateId]) -> Result<Writes> {
    let window = data.env.config.max_fork_window;
    tracing::warn!(room = %data.id, window, "a fork exceeds rooms.max_fork_window, so it is resolved in full");
    data.env.metrics.merges(MergeCase::Overflow).inc();
    Graph::new(data, rules, usize::MAX).resolve_in_full(states)
}

impl Room<'_> {
    /// Runs `decide` as a patient turn.
    pub fn attempt<T>(
        &mut self,
        mut patience: Patience,
        decide: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Attempt<T>> {
        if let Some((states, writes)) = patience.answer.take() {
            self.adopt(states, writes)?;
        }
        self.patience = Some(patience);
        let outcome = decide(self);
        let mut patience = self.patience.take().unwrap_or_default();
        match patience.wanted.take() {
            Some(states) => Ok(Attempt::Deferred(Box::new(DeepMerge { rules: self.rules.clone(), states, patience }))),
            None => outcome.map(Attempt::Done),
        }
    }

    /// The state before `pdu`. A patient turn may end here, so nothing must have been written for `pdu` yet.
    pub(crate) fn merge_parents(&mut self, pdu: &Pdu, parents: Vec<Tip>) -> Result<StateId> {
        // An event that closes the room's forks follows the current state, even if the cache has forgotten that.
        let states = states_of(parents.iter().copied());
        if states.len() > 1 && states == states_of(self.head.extremities.iter().map(Extremity::tip)) {
            return Ok(self.head.mark.state);
        }
        self.merge_or_defer(&pdu.id, parents)
    }

    /// Works out what the current state will be once `pdu` has taken the place of the extremities in `replaced`.
    /// A patient turn may end here, so this comes before anything else of an append.
    pub(crate) fn merge_ahead(&mut self, pdu: &Pdu, before: StateId, replaced: &BTreeSet<OwnedEventId>) -> Result<()> {
        let others = self.head.extremities.iter().filter(|extremity| !replaced.contains(&extremity.id));
        let mut tips: Vec<Tip> = others.map(Extremity::tip).collect();
        if self.patience.is_none() || tips.iter().all(|tip| tip.state == before && pdu.state_key.is_none()) {
            return Ok(());
        }
        // An event that was wanted will be no extremity.
        if WANTED.of(self.id).get(self.txn, &pdu.id)?.is_some() {
            return Ok(());
        }
        // States name events by number. As an outlier the event keeps its number, whatever turns come in between.
        self.add_outliers(vec![pdu.clone()])?;
        let found = self.data().find(&pdu.id)?;
        let (event, mut stored) = found.ok_or_else(|| Error::invariant("an accepted event is not stored"))?;
        // Case 2 must know what the event replaces, which is otherwise recorded only when it is placed.
        if let Some(key) = &pdu.state_key {
            stored.replaces = self.data().lookup(before, &pdu.kind, key)?.map(|entry| entry.event);
            self.save(event, &stored);
        }
        let write = pdu.state_key.clone().map(|key| ((pdu.kind.clone(), key), Some(Entry::of(event, pdu))));
        tips.push(Tip { event, state: self.update(before, write)? });
        self.merge_or_defer(&pdu.id, tips).map(drop)
    }

    /// The resolution of `tips`, for the sake of `event`. A patient turn ends here if they overflow the window.
    pub(crate) fn merge_or_defer(&mut self, event: &EventId, tips: Vec<Tip>) -> Result<StateId> {
        if let Some(merged) = self.merge_within_window(&tips)? {
            return Ok(merged);
        }
        if let Some(patience) = &mut self.patience
            && let deferrals = patience.deferrals.entry(event.to_owned()).or_default()
            && *deferrals < DEFERRALS
        {
            *deferrals += 1;
            patience.wanted = Some(states_of(tips));
            return Err(Error::busy("The event is waiting for a merge."));
        }
        self.overflow_in_turn(states_of(tips))
    }

    pub(super) fn overflow_in_turn(&mut self, states: Vec<StateId>) -> Result<StateId> {
        let writes = overflow(self.data(), &self.rules, &states)?;
        self.adopt(states, writes)
    }
}
