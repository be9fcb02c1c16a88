//! Feeding a DAG to the room core, and checking each step against the oracle.

use ruma::OwnedEventId;
use weft_event::Pdu;
use weft_offline::{OfflineRoom, Receipt};
use weft_oracle::{Dag, State};
use weft_store::{config, metrics::MergeCase};

pub fn ids(state: &State) -> Vec<OwnedEventId> {
    let mut ids = Vec::from_iter(state.values().cloned());
    ids.sort();
    ids
}

pub struct Replay<'a> {
    pub dag: &'a Dag,
    pub room: OfflineRoom,
    pub pdus: Vec<Pdu>,
    /// The events that were accepted, in the order of their arrival.
    pub accepted: Vec<usize>,
    /// The accepted events that no accepted event follows, and the oracle's resolution of them.
    tips: Vec<usize>,
    current: State,
}

impl<'a> Replay<'a> {
    pub fn new(dag: &'a Dag, window: usize) -> Self {
        let pdus = Vec::from_iter(dag.events.iter().map(|event| Pdu::trusting(&event.pdu, &dag.author.rules).unwrap()));
        let config = config::Rooms { max_fork_window: window, ..Default::default() };
        let room = OfflineRoom::new(pdus[0].room.clone(), dag.author.version.clone(), &config).unwrap();
        Self { dag, room, pdus, accepted: Vec::new(), tips: Vec::new(), current: State::new() }
    }

    /// Delivers the whole DAG in the order in which it was written.
    pub fn of(dag: &'a Dag, window: usize) -> Self {
        let mut replay = Self::new(dag, window);
        replay.deliver_all(0..dag.events.len());
        replay
    }

    pub fn deliver_all(&mut self, events: impl IntoIterator<Item = usize>) {
        for event in events {
            assert!(self.deliver(event), "{event} was turned away though all that it cites is there");
        }
    }

    /// How many merges took each path.
    pub fn merges(&self) -> [u64; 4] {
        MergeCase::ALL.map(|case| self.room.metrics.merges(case).get())
    }

    /// Delivers an event. `false` means that it came before something that it cites, and must come again.
    pub fn deliver(&mut self, index: usize) -> bool {
        let (dag, event) = (self.dag, &self.dag.events[index]);
        let (merges, resolutions) = (self.merges(), self.room.metrics.resolutions.get());
        let receipt = self.room.receive(&self.pdus[index]).unwrap();
        if let Receipt::MissingParents(_) | Receipt::MissingAuth(_) = receipt {
            return false;
        }
        if merges[2..] == self.merges()[2..] {
            assert_eq!(resolutions, self.room.metrics.resolutions.get(), "a cheap path called the resolver at {index}");
        }
        self.assert_state(
            self.room.state_before(&event.id).unwrap(),
            dag.oracle.state_before(&event.id).unwrap(),
            || format!("the state before {index}"),
        );
        match receipt {
            Receipt::Rejected(_) if event.rejected => {}
            Receipt::SoftFailed(_) if !event.rejected && !self.current_allows(index) => {}
            Receipt::Accepted if !event.rejected && self.current_allows(index) => self.accept(index),
            receipt => panic!("the oracle disagrees that {index} is {receipt:?}"),
        }
        self.assert_state(self.room.current_state().unwrap(), &self.current, || {
            format!("the state of {:?}", self.tips)
        });
        true
    }

    fn current_allows(&self, index: usize) -> bool {
        let (oracle, event) = (&self.dag.oracle, &self.dag.events[index]);
        if *oracle.state_before(&event.id).unwrap() == self.current {
            return !event.rejected;
        }
        oracle.is_allowed_by(&event.id, &self.current).unwrap()
    }

    fn accept(&mut self, index: usize) {
        let event = &self.dag.events[index];
        let old = self.tips.clone();
        self.accepted.push(index);
        self.tips.retain(|tip| !self.dag.follows(index, *tip));
        self.tips.push(index);
        // A message that only lengthens a branch leaves the oracle with the very same states to resolve.
        let lengthens = matches!(event.parents[..], [parent] if old.contains(&parent));
        if !lengthens || event.act.state_key.is_some() {
            self.current = self.dag.resolve(&self.tips).unwrap();
        }
    }

    pub fn assert_state(&self, seen: Vec<OwnedEventId>, oracle: &State, what: impl Fn() -> String) {
        let indexes = |ids: &[OwnedEventId]| Vec::from_iter(ids.iter().filter_map(|id| self.dag.index(id)));
        let expected = ids(oracle);
        assert!(seen == expected, "{} is {:?}, and the oracle's is {:?}", what(), indexes(&seen), indexes(&expected));
    }

    /// The log has each accepted event once, and none before one of its ancestors.
    pub fn assert_log_is_topological(&self) {
        let log = Vec::from_iter(self.room.log().unwrap().iter().map(|id| self.dag.index(id).unwrap()));
        assert_eq!(log, self.accepted, "the log is not the accepted events");
        for (place, event) in log.iter().enumerate() {
            let late = log[place + 1..].iter().find(|later| self.dag.follows(*event, **later));
            assert_eq!(late, None, "the log has {event} before an ancestor: {log:?}");
        }
    }
}
