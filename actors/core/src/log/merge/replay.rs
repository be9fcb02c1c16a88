//! State resolution from room version 2 on: putting the conflicted events in order, and keeping each that passes its check.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use weft_event::{
    CREATE, JOIN_RULES, MEMBER, Membership, POWER_LEVELS, Pdu, Slot,
    rules::{Level, State},
};
use weft_store::Result;

use super::{
    conflict::Conflict,
    graph::Graph,
    step::{Rank, Step},
};
use crate::log::record::{event::EventNo, tables::CREATE_EVENT};

/// Whether `pdu` can take a right from someone else. Resolution settles such events first.
pub fn is_power_event(pdu: &Pdu) -> bool {
    match (pdu.kind.as_str(), pdu.state_key.as_deref()) {
        (CREATE | POWER_LEVELS | JOIN_RULES, key) => key == Some(""),
        (MEMBER, target) => {
            target != Some(pdu.signed_sender())
                && matches!(pdu.field("membership"), Some(Membership::Leave | Membership::Ban))
        }
        _ => false,
    }
}

pub(super) struct Replay<'a> {
    conflict: &'a Conflict<'a>,
    graph: &'a Graph<'a>,
    /// The last event that passed in each slot.
    pub written: BTreeMap<Slot, EventNo>,
    pub steps: Vec<(Slot, Step)>,
}

impl<'a> Replay<'a> {
    pub fn run(conflict: &'a Conflict<'a>) -> Result<Self> {
        let mut replay = Self { conflict, graph: conflict.graph, written: BTreeMap::new(), steps: Vec::new() };
        let first = replay.power_order()?;
        first.iter().try_for_each(|(event, rank)| replay.attempt(*event, *rank))?;
        let done: BTreeSet<EventNo> = first.iter().map(|(event, _)| *event).collect();
        let second = replay.mainline_order(&conflict.events - &done)?;
        second.iter().try_for_each(|(event, rank)| replay.attempt(*event, *rank))?;
        Ok(replay)
    }

    fn holder(&self, slot: &Slot) -> Result<Option<EventNo>> {
        match self.written.get(slot) {
            None if !self.graph.resolution_rules()?.begin_iterative_auth_checks_with_empty_state_map => {
                self.conflict.agreed(slot)
            }
            written => Ok(written.copied()),
        }
    }

    fn cited_levels(&self, event: EventNo) -> Result<Option<EventNo>> {
        for cited in &self.graph.vertex(event)?.auth {
            if self.graph.vertex(*cited)?.pdu.kind == POWER_LEVELS {
                return Ok(Some(*cited));
            }
        }
        Ok(None)
    }

    fn sender_power(&self, event: EventNo) -> Result<Level> {
        let read = self.cited_levels(event)?.into_iter().chain([CREATE_EVENT]);
        let read = read.map(|event| self.graph.vertex(event)).collect::<Result<Vec<_>>>()?;
        let (read, vertex) = (Vec::from_iter(read.iter().map(|vertex| &*vertex.pdu)), self.graph.vertex(event)?);
        let state = State::new(&read, &self.graph.rules.authorization);
        Ok(state.and_then(|state| state.level_of(vertex.pdu.signed_sender())).unwrap_or(Level::Within(0)))
    }

    /// The power events and what they cite in the conflict: each after what it cites, and else the mightiest first.
    fn power_order(&self) -> Result<Vec<(EventNo, Rank)>> {
        let mut stack = Vec::new();
        for event in &self.conflict.events {
            stack.extend(is_power_event(&self.graph.vertex(*event)?.pdu).then_some(*event));
        }
        let (mut waits_for, mut citers) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        while let Some(event) = stack.pop() {
            if let std::collections::btree_map::Entry::Vacant(place) = waits_for.entry(event) {
                let vertex = self.graph.vertex(event)?;
                let cited = Vec::from_iter(vertex.auth.iter().filter(|cited| self.conflict.events.contains(cited)));
                cited.iter().for_each(|cited| citers.entry(**cited).or_default().push(event));
                place.insert(cited.len());
                stack.extend(cited);
            }
        }
        let key = |event: EventNo| -> Result<_> {
            let pdu = &self.graph.vertex(event)?.pdu;
            Ok((Reverse(self.sender_power(event)?), pdu.signed_ts, pdu.id.clone(), event))
        };
        let free = waits_for.iter().filter(|(_, count)| **count == 0);
        let mut ready = free.map(|(event, _)| key(*event)).collect::<Result<BTreeSet<_>>>()?;
        let mut order = Vec::new();
        while let Some((Reverse(power), .., event)) = ready.pop_first() {
            order.push((event, Rank::Power(power.saturated())));
            for citer in citers.remove(&event).unwrap_or_default() {
                let count = waits_for.entry(citer).or_insert(1);
                *count -= 1;
                if *count == 0 {
                    ready.insert(key(citer)?);
                }
            }
        }
        Ok(order)
    }

    fn mainline_order(&self, events: BTreeSet<EventNo>) -> Result<Vec<(EventNo, Rank)>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        let (mut mainline, mut next) = (Vec::new(), self.holder(&(POWER_LEVELS.to_owned(), String::new()))?);
        while let Some(levels) = next {
            mainline.push(levels);
            next = self.cited_levels(levels)?;
        }
        let mut places: BTreeMap<EventNo, usize> = mainline.into_iter().rev().zip(1..).collect();
        let mut keyed = Vec::new();
        for event in events {
            let (mut path, mut at) = (Vec::new(), Some(event));
            while let Some(off) = at.filter(|at| !places.contains_key(at)) {
                path.push(off);
                at = self.cited_levels(off)?;
            }
            let (place, pdu) = (at.map_or(0, |at| places[&at]), &self.graph.vertex(event)?.pdu);
            places.extend(path.into_iter().map(|off| (off, place)));
            keyed.push((place, pdu.signed_ts, pdu.id.clone(), event));
        }
        keyed.sort();
        Ok(keyed.into_iter().map(|(place, .., event)| (event, Rank::Mainline(place))).collect())
    }

    fn attempt(&mut self, event: EventNo, rank: Rank) -> Result<()> {
        let vertex = self.graph.vertex(event)?;
        let (mut against, mut unforeseen) = (self.graph.cited_by(&vertex)?, Vec::new());
        for slot in self.graph.slots_read_by(&vertex.pdu).unwrap_or_default() {
            if let Some(holder) = self.holder(&slot)?
                && against.insert(slot, holder) != Some(holder)
            {
                unforeseen.push(holder);
            }
        }
        let ruling = self.graph.check(&vertex.pdu, &against)?;
        if ruling.is_ok() {
            self.written.insert(vertex.slot(), event);
        }
        self.steps.push((vertex.slot(), Step { event, rank, refusal: ruling.err(), unforeseen }));
        Ok(())
    }
}
