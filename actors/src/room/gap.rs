//! Taking in events whose history is not here: outliers, a peer's word for a state, and a remote join.

use std::collections::BTreeMap;

use ruma::{EventId, OwnedEventId, UserId};

use super::{
    CREATE, Membership, Pdu, Receipt, Room,
    event::{Fate, StoredEvent},
    receive::Footing,
    sort_topologically,
    state::{Change, Entry, Part, Slot, StateId},
    tables::CREATE_EVENT,
};
use crate::{Error, Result};

fn forbidden(rule: String) -> Error {
    Error::forbidden(format!("The room's rules forbid this join: {rule}."))
}

impl Room<'_> {
    /// Stores events beside the log, each checked against its own auth events. Those that lack some are dropped.
    pub fn add_outliers(&mut self, pdus: Vec<Pdu>) -> Result<()> {
        for pdu in sort_topologically(pdus) {
            if pdu.room != self.id || self.find_and_restore(&pdu)?.is_some() {
                continue;
            }
            let Ok(auth) = self.cited(&pdu)? else { continue };
            let fate = match self.check_against_cited(&pdu, &auth)? {
                Ok(()) => Fate::Outlier,
                Err(_) if self.head.next == CREATE_EVENT => continue,
                Err(_) => Fate::Rejected,
            };
            let (event, mut stored) = (self.enrol(&pdu), StoredEvent::new(&pdu, auth, fate));
            self.apply_early_redactions(&mut stored)?;
            self.save(event, &stored);
        }
        Ok(())
    }

    /// Gives the outlier `id` the state that a peer says came before it, so that its children can be judged.
    pub fn anchor(&mut self, id: &EventId, state: &[OwnedEventId]) -> Result<()> {
        let (event, stored) = self.data().find(id)?.ok_or_else(|| Error::forbidden(format!("{id} can't be had.")))?;
        if stored.states.is_none() {
            let (pdu, before) = (self.pdu(event)?, self.claimed_state(state)?);
            let fate = if self.check_against_state(&pdu, before)?.is_ok() { stored.fate } else { Fate::Rejected };
            self.place(&pdu, Footing { auth: stored.auth, before, claimed: true }, fate)?;
        }
        Ok(())
    }

    /// Appends our user's join, on the state that a resident server says came before it.
    pub fn join_with_state(&mut self, join: &Pdu, state: &[OwnedEventId]) -> Result<()> {
        if self.data().find(&join.id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_))) {
            return Ok(());
        }
        self.check_entry(join)?;
        // In a room that we are in, nobody's word is needed for what we can work out.
        if self.is_resident() {
            match self.receive(join)? {
                Receipt::Rejected(rule) | Receipt::SoftFailed(rule) => return Err(forbidden(rule)),
                Receipt::Accepted => return Ok(()),
                Receipt::Known => return Err(forbidden("it was refused when it first came".to_owned())),
                _ => {}
            }
        }
        let before = self.claimed_state(state)?;
        let auth = self.cited(join)?.map_err(|_| Error::forbidden("The join's auth events were not all sent."))?;
        let ruling = self.check_against_cited(join, &auth)?.and(self.check_against_state(join, before)?);
        ruling.map_err(forbidden)?;
        // What we knew when we left is stale, and merging with it could only bring old state back. But the peer may
        // have yet to hear that our users are out.
        if !self.is_resident() && !self.readmits_local_user(before)? {
            self.head.extremities.clear();
        }
        self.append(join, Footing { auth, before, claimed: true }, None).map(drop)
    }

    fn readmits_local_user(&self, claimed: StateId) -> Result<bool> {
        let changes = self.data().diff(self.head.mark.state, claimed)?;
        Ok(changes.iter().any(|Change { slot: (_, key), old, new }| {
            let joins = old.is_some() && new.is_some_and(|new| new.membership == Some(Membership::Join));
            joins && <&UserId>::try_from(key.as_str()).is_ok_and(|user| self.is_local(user))
        }))
    }

    /// The state made of those of `ids` that are authorized state events of this room.
    pub(super) fn claimed_state(&mut self, ids: &[OwnedEventId]) -> Result<StateId> {
        let mut claimed: BTreeMap<Slot, Entry> = BTreeMap::new();
        for id in ids {
            let Some(event) = self.data().number(id)? else { continue };
            let pdu = self.pdu(event)?;
            let Some(key) = pdu.state_key.clone().filter(|_| !pdu.rejected) else { continue };
            if claimed.insert((pdu.kind.clone(), key), Entry::of(event, &pdu)).is_some_and(|old| old.event != event) {
                return Err(Error::forbidden("The state that was sent has two events in one slot."));
            }
        }
        if !claimed.contains_key(&(CREATE.to_owned(), String::new())) {
            return Err(Error::forbidden("The state that was sent lacks this room's create event."));
        }
        let current = self.head.mark.state;
        let mut writes = Vec::new();
        for (slot, entry) in self.data().entries(current, Part::All)? {
            let new = claimed.remove(&slot);
            writes.extend((new != Some(entry)).then_some((slot, new)));
        }
        writes.extend(claimed.into_iter().map(|(slot, entry)| (slot, Some(entry))));
        self.update(current, writes)
    }
}
