//! Storing one room's events in Synapse's order. Where one needs another that comes later, that is fetched ahead of its turn.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use ruma::EventId;
use weft_event::Pdu;
use weft_room::{
    EventNo, Room, Sending,
    import::{Imported, Judged, StateId},
};
use weft_store::db::Position;

use super::{
    Plan,
    fetch::{self, Delta, Fetched, Page, Parsed},
};
use crate::source::Db;

/// A client may repeat a request whose answer it never got. Synapse remembers one for a day.
const RETRIED_WITHIN_MS: u64 = 7 * 24 * 3600 * 1000;

pub struct Filler<'a> {
    pub plan: &'a Plan,
    /// Synapse's main tables, and those of state.
    pub dbs: &'a mut (Db, Db),
    pub losses: Vec<String>,
    now_ms: u64,
    /// The events that states and other events have named, with `None` for those that Synapse lacks. Like `states`, it is only a
    /// cache, so an import that is resumed starts without it.
    numbers: HashMap<String, Option<EventNo>>,
    states: BTreeMap<i64, StateId>,
    /// The state that was last worked out.
    latest: StateId,
    deltas: BTreeMap<i64, Delta>,
}

impl<'a> Filler<'a> {
    pub fn new(plan: &'a Plan, dbs: &'a mut (Db, Db), now_ms: u64) -> Self {
        let (losses, numbers, states, latest, deltas) = Default::default();
        Self { plan, dbs, losses, now_ms, numbers, states, latest, deltas }
    }

    pub fn lose(&mut self, what: &str, name: &str, cause: impl std::fmt::Display) {
        self.losses.push(format!("{what}: {} {name}: {cause}", self.plan.id));
    }

    /// Stores the events of `page`, and says how many.
    pub fn take(&mut self, room: &mut Room<'_>, page: Page) -> Result<u64> {
        let create = self.plan.create.as_deref().map(|id| self.number(room, id)).transpose()?.flatten();
        let (mut reached, mut stored) = (room.imported_position()?, 0);
        self.deltas = page.deltas;
        for event in page.events {
            match (&event.parsed, create) {
                (Err(cause), _) => self.lose("events", &event.id, cause),
                // It is an invite, a knock or the end of one. Each user's latest comes with their standing.
                (Ok(_), None) if event.outlier => stored += 1,
                (Ok(_), None) => self.lose("events", &event.id, "its room has no create event that can be read"),
                (Ok(parsed), Some(_)) => {
                    self.store(room, &event, parsed, &mut reached)?;
                    stored += 1;
                }
            }
        }
        Ok(stored)
    }

    /// `None` if it is not yet known whether the room can have the event.
    fn known(&mut self, room: &Room<'_>, id: &str) -> Result<Option<Option<EventNo>>> {
        if let Some(known) = self.numbers.get(id) {
            return Ok(Some(*known));
        }
        let found = <&EventId>::try_from(id).ok().map(|id| room.number_of(id)).transpose()?.flatten();
        self.numbers.extend(found.map(|number| (id.to_owned(), Some(number))));
        Ok(found.map(Some))
    }

    /// The number of an event. One that is not stored yet becomes an outlier, after its auth events.
    fn number(&mut self, room: &mut Room<'_>, id: &str) -> Result<Option<EventNo>> {
        if let Some(known) = self.known(room, id)? {
            return Ok(known);
        }
        let (mut next, mut stack) = (Some(id.to_owned()), Vec::<(Pdu, bool)>::new());
        loop {
            if let Some(id) = next.take() {
                let event = fetch::one(&mut self.dbs.0, self.plan, &id)?;
                stack.extend(event.and_then(|event| Some((event.parsed.ok()?.pdu, event.rejected))));
                // Until it is stored it counts as lacking, which also ends a cycle.
                self.numbers.insert(id, None);
            }
            let Some((pdu, rejected)) = stack.last() else { return Ok(self.numbers[id]) };
            let mut auth = Vec::new();
            for cited in &pdu.auth_events {
                match self.known(room, cited.as_str())? {
                    Some(number) => auth.extend(number),
                    None => next = Some(cited.to_string()),
                }
            }
            if next.is_none() {
                self.numbers.insert(pdu.id.to_string(), Some(room.import_outlier(pdu, auth, *rejected)?));
                stack.pop();
            }
        }
    }

    fn numbers<S: AsRef<str>>(&mut self, room: &mut Room<'_>, ids: &[S]) -> Result<Vec<EventNo>> {
        ids.iter().filter_map(|id| self.number(room, id.as_ref()).transpose()).collect()
    }

    /// The state of a group. `None` if Synapse lacks it.
    fn state(&mut self, room: &mut Room<'_>, mut group: i64) -> Result<Option<StateId>> {
        let (mut chain, mut seen) = (Vec::new(), BTreeSet::new());
        let mut state = loop {
            if let Some(state) = self.states.get(&group) {
                break *state;
            }
            if !self.deltas.contains_key(&group) {
                self.deltas.extend(fetch::deltas(&mut self.dbs.1, [group].into(), i32::MAX as usize)?);
            }
            match self.deltas.remove(&group) {
                Some(_) if !seen.insert(group) => return Ok(None),
                Some(Delta { base, events }) => chain.push((std::mem::replace(&mut group, base), events)),
                None => {
                    let sql = format!("SELECT event_id FROM state_groups_state WHERE state_group = {group}");
                    let ids = Vec::from_iter(self.dbs.1.all::<(String,)>(&sql, &[])?.into_iter().map(|(id,)| id));
                    // Only the state before the create event is empty.
                    if ids.is_empty() && chain.is_empty() {
                        return Ok(None);
                    }
                    let events = self.numbers(room, &ids)?;
                    let state = room.state_of(events, self.latest)?;
                    self.states.insert(group, state);
                    break state;
                }
            }
        };
        for (group, ids) in chain.into_iter().rev() {
            let events = self.numbers(room, &ids)?;
            state = room.state_with(state, &events)?;
            self.states.insert(group, state);
        }
        Ok(Some(state))
    }

    /// The state before a state event whose group only adds it to another, as most do.
    fn plain_base(&mut self, room: &mut Room<'_>, event: &Fetched) -> Result<Option<StateId>> {
        let delta =
            event.group.and_then(|group| self.deltas.get(&group)).filter(|delta| delta.events == [event.id.as_str()]);
        delta.map(|delta| delta.base).map_or(Ok(None), |base| self.state(room, base))
    }

    fn store(&mut self, room: &mut Room<'_>, event: &Fetched, parsed: &Parsed, reached: &mut Position) -> Result<()> {
        let Parsed { pdu, metadata, unsigned, was_altered } = parsed;
        if *was_altered {
            self.lose("events", &event.id, "its content does not match its hash, so it is kept as if redacted");
        }
        let auth = self.numbers(room, &pdu.auth_events)?;
        let is_state = pdu.state_key.is_some() && !event.rejected;
        // A group may name its own event, which then needs its number first.
        if (is_state || event.outlier || event.group.is_none()) && self.known(room, &event.id)?.flatten().is_none() {
            let number = room.import_outlier(pdu, auth.clone(), event.rejected)?;
            self.numbers.extend(is_state.then(|| (event.id.clone(), Some(number))));
        }
        if event.outlier {
            return Ok(());
        }
        let plain = if is_state { self.plain_base(room, event)? } else { None };
        let grouped =
            event.group.filter(|_| plain.is_none()).map(|group| self.state(room, group)).transpose()?.flatten();
        let before = match (plain, grouped) {
            (Some(before), _) => before,
            (None, Some(after)) if is_state => {
                let replaces = unsigned.replaces_state.as_ref().map(|id| self.number(room, id.as_str()));
                room.state_before(pdu, after, replaces.transpose()?.flatten())?
            }
            (None, Some(before)) => before,
            (None, None) => {
                let inherited = room.state_after_a_parent(pdu)?;
                if !event.rejected {
                    let outcome = if inherited.is_some() { "it has that of its parent" } else { "it is not shown" };
                    self.lose("events", &event.id, format!("Synapse has no state for it, so {outcome}"));
                }
                let Some(before) = inherited else {
                    if room.number_of(&pdu.id)?.is_none() {
                        room.import_outlier(pdu, auth, event.rejected)?;
                    }
                    return Ok(());
                };
                before
            }
        };
        let judged = match (event.rejected, metadata.soft_failed) {
            (true, _) => Judged::Rejected,
            (false, true) => Judged::SoftFailed,
            (false, false) => Judged::Accepted,
        };
        let scope = || pdu.redacts.as_ref().map_or(format!("send/{}", pdu.kind), |target| format!("redact/{target}"));
        let sending = metadata.device_id.clone().zip(metadata.txn_id.clone());
        let sending = sending.map(|(device, txn_id)| Sending { device, scope: scope(), txn_id });
        let may_be_repeated = u64::from(pdu.ts.get()) + RETRIED_WITHIN_MS > self.now_ms;
        let imported = Imported { pdu, judged, auth, before, order: event.order, sending, may_be_repeated };
        let (after, logged) = room.import_event(imported, reached)?;
        self.latest = after;
        if logged.is_some() {
            room.import_sticky(pdu, self.now_ms)?;
        }
        self.states.extend(event.group.filter(|_| plain.is_some()).map(|group| (group, after)));
        if let Some((logged, (user, membership))) = logged.zip(pdu.membership()) {
            weft_accounts::e2ee::import::member_changed(
                room.txn,
                room.id,
                logged.at,
                user,
                logged.replaced,
                membership,
            );
        }
        Ok(())
    }
}
