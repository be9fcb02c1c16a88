//! A DAG that is written event by event, with the oracle's answer beside it.

use std::fmt;

use ruma::{CanonicalJsonObject, Int, OwnedEventId, RoomVersionId};

use crate::{Act, Author, Error, Room, State};

pub struct Vertex {
    pub id: OwnedEventId,
    pub act: Act,
    pub ts: u64,
    /// The event says so only in room version 1, whose resolution goes by it. Elsewhere its depth is its place in the DAG's list.
    pub depth: u32,
    pub parents: Vec<usize>,
    /// Whether its auth events come from another state than the one before it.
    pub cites_elsewhere: bool,
    pub rejected: bool,
    pub pdu: CanonicalJsonObject,
    /// A bit for the event itself and for each of its ancestors.
    pub history: u128,
}

/// At most 128 events, each named by its index. The first is the create event.
pub struct Dag {
    pub author: Author,
    pub oracle: Room,
    pub events: Vec<Vertex>,
}

impl Dag {
    pub fn new(version: &RoomVersionId) -> Result<Self, Error> {
        let mut dag = Self { author: Author::new(version)?, oracle: Room::new(version)?, events: Vec::new() };
        dag.push(dag.author.create(), &[], 0)?;
        Ok(dag)
    }

    /// Adds `act` after `parents`, as an honest server would write it.
    pub fn push(&mut self, act: Act, parents: &[usize], ts: u64) -> Result<usize, Error> {
        self.place(act, parents, (ts, self.depth_after(parents)), self.resolve(parents)?, None)
    }

    pub(crate) fn depth_after(&self, parents: &[usize]) -> u32 {
        parents.iter().map(|parent| self.events[*parent].depth).max().unwrap_or(0) + 1
    }

    /// Adds `act` after `parents`, whose states resolve to `before`. Its auth events come from `cited`, if given.
    pub(crate) fn place(
        &mut self,
        act: Act,
        parents: &[usize],
        (ts, depth): (u64, u32),
        before: State,
        cited: Option<State>,
    ) -> Result<usize, Error> {
        let index = self.events.len();
        let own = 1u128.checked_shl(index as u32).ok_or_else(|| Error::from("a DAG holds 128 events"))?;
        let ids = Vec::from_iter(parents.iter().map(|parent| &self.events[*parent].id));
        let create = self.events.first().map(|create| &create.id);
        let mut pdu = self.author.write(&act, create, &ids, cited.as_ref().unwrap_or(&before), ts)?;
        if self.author.version == RoomVersionId::V1 {
            pdu.insert("depth".into(), Int::from(depth).into());
        }
        let cites_elsewhere = cited.is_some_and(|cited| cited != before);
        let id = self.oracle.add_on(&pdu, before)?;
        let rejected = self.oracle.is_rejected(&id)?;
        let history = parents.iter().fold(own, |history, parent| history | self.events[*parent].history);
        self.events.push(Vertex {
            id,
            act,
            ts,
            depth,
            parents: parents.to_vec(),
            cites_elsewhere,
            rejected,
            pdu,
            history,
        });
        Ok(index)
    }

    /// The oracle's resolution of the states after `tips`.
    pub fn resolve(&self, tips: &[usize]) -> Result<State, Error> {
        let states = tips.iter().map(|tip| self.oracle.state_after(&self.events[*tip].id));
        self.oracle.resolve(&states.collect::<Result<Vec<_>, _>>()?)
    }

    /// Whether `ancestor` is `event` or comes before it.
    pub fn follows(&self, event: usize, ancestor: usize) -> bool {
        self.events[event].history >> ancestor & 1 == 1
    }

    pub fn index(&self, id: &OwnedEventId) -> Option<usize> {
        self.events.iter().position(|event| event.id == *id)
    }
}

impl fmt::Display for Dag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "room version {}", self.author.version)?;
        for (index, event) in self.events.iter().enumerate() {
            let Vertex { act: Act { sender, kind, state_key, content }, ts, depth, parents, .. } = event;
            let cited = self.oracle.event(&event.id).into_iter().flat_map(|event| &event.auth_events);
            let cited = Vec::from_iter(cited.filter_map(|id| self.index(id)));
            let (key, fate) = (state_key.as_deref().unwrap_or("-"), if event.rejected { " rejected" } else { "" });
            writeln!(
                out,
                "{index} after {parents:?} citing {cited:?} at {ts}, depth {depth}: {sender} {kind} {key} {content}{fate}"
            )?;
        }
        Ok(())
    }
}
