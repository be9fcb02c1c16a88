//! State resolution step by step, for saying why it chose what it did. `ruma-state-res` gives only the answer.
//!
//! Nothing that a room stores depends on this, and its caller checks that it ends where the room did.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use ruma::room_version_rules::RoomVersionRules;
use ruma_state_res::check_state_dependent_auth_rules;

use super::{conflict::Conflict, disjoint::is_power_event, graph::Graph};
use crate::{
    Result,
    room::{
        CREATE, EventNo, POWER_LEVELS,
        data::RoomData,
        power::Power,
        state::{Slot, StateId},
        tables::CREATE_EVENT,
    },
};

/// What places an event in the order of replay, ahead of its timestamp and its ID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::room) enum Rank {
    /// The first pass, by its sender's power level.
    Power(i64),
    /// The second pass, by how far along the resolved power levels' history the ones that it cites are.
    Mainline(usize),
}

pub(in crate::room) struct Step {
    pub event: EventNo,
    pub rank: Rank,
    /// The rule that refused it.
    pub refusal: Option<String>,
    /// What its check read that it does not cite.
    pub unforeseen: Vec<EventNo>,
}

/// The events that resolving `states` tries in `slot`, in order.
pub(in crate::room) fn replay(
    data: RoomData<'_>,
    rules: &RoomVersionRules,
    states: &[StateId],
    slot: &Slot,
) -> Result<Vec<Step>> {
    let graph = Graph::new(data, rules, usize::MAX);
    let conflict = Conflict::new(&graph, states)?;
    let mut replay = Replay { conflict: &conflict, graph: &graph, written: BTreeMap::new(), steps: Vec::new() };
    let first = replay.power_order()?;
    first.iter().try_for_each(|(event, rank)| replay.attempt(*event, *rank))?;
    let done: BTreeSet<EventNo> = first.iter().map(|(event, _)| *event).collect();
    let second = replay.mainline_order(conflict.events.difference(&done).copied())?;
    second.iter().try_for_each(|(event, rank)| replay.attempt(*event, *rank))?;
    Ok(replay.steps.into_iter().filter(|(of, _)| of == slot).map(|(_, step)| step).collect())
}

struct Replay<'a> {
    conflict: &'a Conflict<'a>,
    graph: &'a Graph<'a>,
    written: BTreeMap<Slot, EventNo>,
    steps: Vec<(Slot, Step)>,
}

impl Replay<'_> {
    fn holder(&self, slot: &Slot) -> Result<Option<EventNo>> {
        match self.written.get(slot) {
            None if !self.graph.resolution_rules()?.begin_iterative_auth_checks_with_empty_state_map => {
                self.conflict.agreed(slot)
            }
            written => Ok(written.copied()),
        }
    }

    fn cited(&self, event: EventNo) -> Result<BTreeMap<Slot, EventNo>> {
        self.graph.vertex(event)?.auth.iter().map(|cited| Ok((self.graph.vertex(*cited)?.slot(), *cited))).collect()
    }

    fn cited_levels(&self, event: EventNo) -> Result<Option<EventNo>> {
        Ok(self.cited(event)?.remove(&(POWER_LEVELS.to_owned(), String::new())))
    }

    fn sender_power(&self, event: EventNo) -> Result<i64> {
        let levels = self.cited_levels(event)?.map(|levels| self.graph.data.event(levels)).transpose()?;
        let power = Power::new(Some(self.graph.data.event(CREATE_EVENT)?), levels, self.graph.rules)?;
        Ok(power.of(&self.graph.vertex(event)?.pdu.sender))
    }

    /// The power events and what they cite in the conflict: each after what it cites, and else the mightiest first.
    fn power_order(&self) -> Result<Vec<(EventNo, Rank)>> {
        let (mut stack, mut waiting) = (Vec::new(), BTreeMap::new());
        for event in &self.conflict.events {
            let pdu = &self.graph.vertex(*event)?.pdu;
            let counts = is_power_event(pdu) && (pdu.membership().is_some() || pdu.state_key.as_deref() == Some(""));
            stack.extend(counts.then_some(*event));
        }
        while let Some(event) = stack.pop() {
            if let std::collections::btree_map::Entry::Vacant(place) = waiting.entry(event) {
                let vertex = self.graph.vertex(event)?;
                let cited =
                    Vec::from_iter(vertex.auth.iter().copied().filter(|cited| self.conflict.events.contains(cited)));
                stack.extend(&cited);
                place.insert(((Reverse(self.sender_power(event)?), vertex.pdu.ts, vertex.pdu.id.clone()), cited));
            }
        }
        let mut order = Vec::new();
        loop {
            let ready = waiting.iter().filter(|(_, (_, cited))| cited.iter().all(|cited| !waiting.contains_key(cited)));
            let Some((&event, ((Reverse(power), ..), _))) = ready.min_by_key(|(_, (key, _))| key) else {
                return Ok(order);
            };
            order.push((event, Rank::Power(*power)));
            waiting.remove(&event);
        }
    }

    fn mainline_order(&self, events: impl Iterator<Item = EventNo>) -> Result<Vec<(EventNo, Rank)>> {
        let (mut mainline, mut next) = (BTreeSet::new(), self.holder(&(POWER_LEVELS.to_owned(), String::new()))?);
        while let Some(levels) = next {
            mainline.insert(levels);
            next = self.cited_levels(levels)?;
        }
        let mut keyed = Vec::new();
        for event in events {
            let mut at = Some(event);
            while let Some(off) = at.filter(|at| !mainline.contains(at)) {
                at = self.cited_levels(off)?;
            }
            // An event is numbered after those that it cites, so the mainline is in the order of its numbers.
            let (place, pdu) = (at.map_or(0, |at| mainline.range(..=at).count()), &self.graph.vertex(event)?.pdu);
            keyed.push((place, pdu.ts, pdu.id.clone(), event));
        }
        keyed.sort();
        Ok(keyed.into_iter().map(|(place, .., event)| (event, Rank::Mainline(place))).collect())
    }

    fn attempt(&mut self, event: EventNo, rank: Rank) -> Result<()> {
        let (vertex, mut against, mut unforeseen) = (self.graph.vertex(event)?, self.cited(event)?, Vec::new());
        if self.graph.rules.authorization.room_create_event_id_as_room_id {
            against.insert((CREATE.to_owned(), String::new()), CREATE_EVENT);
        }
        for slot in self.graph.slots_read_by(&vertex.pdu).unwrap_or_default() {
            if let Some(holder) = self.holder(&slot)?
                && against.insert(slot, holder) != Some(holder)
            {
                unforeseen.push(holder);
            }
        }
        let against = against.into_iter().map(|(slot, event)| Ok((slot, self.graph.vertex(event)?)));
        let against = against.collect::<Result<BTreeMap<_, _>>>()?;
        let ruling = check_state_dependent_auth_rules(&self.graph.rules.authorization, &*vertex.pdu, |kind, key| {
            against.get(&(kind.to_string(), key.to_owned())).map(|vertex| &*vertex.pdu).filter(|pdu| !pdu.rejected)
        });
        if ruling.is_ok() {
            self.written.insert(vertex.slot(), event);
        }
        self.steps.push((vertex.slot(), Step { event, rank, refusal: ruling.err(), unforeseen }));
        Ok(())
    }
}
