//! Taking in events whose history is not here: outliers, a claimed state, and a remote join.

use std::collections::BTreeMap;

use ruma::{EventId, OwnedEventId, RoomId, ServerName, UserId};
use weft_event::{CREATE, Membership, POWER_LEVELS, Pdu, Slot, rules::Ruling, sort_topologically};
use weft_store::{
    Error, Result,
    db::{Global, Table},
};

use super::{
    incomplete::{Blocker, Omission, Role},
    receive::{Placement, Receipt},
    record::{
        data::RoomData,
        event::{EventNo, Fate, StoredEvent},
        state::{Change, Entry, Part, StateId},
        tables::{CREATE_EVENT, ROOM_OF},
    },
    turn::Room,
};

/// Events that this room's events cite, and that belong to a room which is not here.
const FOREIGN: Table<RoomId, OwnedEventId, ()> = Table::new("foreign");

/// An event's auth events and their verdict on it, or the IDs of those that the room lacks.
type CitedAuth = Result<(Vec<EventNo>, Ruling), Vec<OwnedEventId>>;
/// The slots that some events fill, and the IDs of those that the room lacks.
type Entries = (BTreeMap<Slot, Entry>, Vec<OwnedEventId>);

fn forbidden(rule: String) -> Error {
    Error::forbidden(format!("The room's rules forbid this join: {rule}."))
}

impl RoomData<'_> {
    pub fn is_foreign(&self, id: &EventId) -> Result<bool> {
        let room = ROOM_OF.of(&Global).get(self.read, id)?;
        let elsewhere = room.is_some_and(|room| room != self.id) || FOREIGN.of(self.id).get(self.read, id)?.is_some();
        // An ID that is no hash may have been given to an event of this room too.
        Ok(elsewhere && self.number(id)?.is_none())
    }
}

impl Room<'_> {
    pub fn note_foreign(&mut self, id: &EventId) -> Result<()> {
        FOREIGN.of(self.id).put(self.txn, id, &());
        self.arrived(id)
    }

    pub(crate) fn cited_auth(&mut self, pdu: &Pdu) -> Result<CitedAuth> {
        let missing = match self.cited(pdu)? {
            Ok(auth) => return self.check_against_cited(pdu, &auth).map(|ruling| Ok((auth, ruling))),
            Err(missing) => missing,
        };
        for id in &missing {
            if self.data().is_foreign(id)? {
                return Ok(Ok((Vec::new(), Err("it cites an event of another room".to_owned()))));
            }
        }
        Ok(Err(missing))
    }

    /// Stores events beside the log, each checked against its own auth events. Gives back each that lacks one, with its ID.
    pub fn add_outliers(&mut self, pdus: Vec<Pdu>) -> Result<Vec<(Pdu, OwnedEventId)>> {
        let mut unfounded = Vec::new();
        for pdu in sort_topologically(pdus) {
            if pdu.room != self.id || self.find_and_refill(&pdu)?.is_some() || self.is_id_taken(&pdu)? {
                continue;
            }
            let (auth, fate) = match self.cited_auth(&pdu)? {
                Ok((auth, Ok(()))) => (auth, Fate::Outlier),
                Ok(_) if self.head.next == CREATE_EVENT => continue,
                Ok((auth, Err(_))) => (auth, Fate::Rejected),
                Err(mut missing) => {
                    unfounded.push((pdu, missing.swap_remove(0)));
                    continue;
                }
            };
            let (event, mut stored) = (self.enrol(&pdu)?, StoredEvent::new(&pdu, auth, fate));
            self.apply_early_redactions(&mut stored)?;
            self.screen(event, &mut stored, &pdu)?;
            self.save(event, &stored);
            // The rejection of an event that it cites may yet be undone.
            if fate == Fate::Rejected && self.lacks.is_provisional() {
                self.take_turn(&pdu.id);
            }
        }
        Ok(unfounded)
    }

    /// As [`Self::add_outliers`], and keeps those that lack an auth event until it comes.
    pub fn add_or_keep(&mut self, pdus: Vec<Pdu>, source: &ServerName) -> Result<()> {
        for (pdu, missing) in self.add_outliers(pdus)? {
            self.keep(&pdu, source, Role::Outlier, &Blocker::Event(missing))?;
        }
        Ok(())
    }

    /// Gives the outlier `id` the state that a peer says came before it, so that its children can be judged.
    pub fn anchor(&mut self, id: &EventId, state: &[OwnedEventId]) -> Result<()> {
        let (event, stored) = self.data().find(id)?.ok_or_else(|| Error::forbidden(format!("{id} can't be had.")))?;
        if stored.states.is_none() {
            let (pdu, (before, lacking)) = (self.pdu(event)?, self.claimed_state(state)?);
            let against = self.with_cited_levels(before, &stored.auth)?;
            let fate = if self.check_against_state(&pdu, against)?.is_ok() { stored.fate } else { Fate::Rejected };
            self.place_ahead(&pdu, Placement { auth: stored.auth, before, claimed: true }, fate)?;
            if !lacking.is_empty() {
                self.note_doubt()?;
            }
            self.note_claim(event, lacking)?;
        }
        Ok(())
    }

    /// A claimed state has no power levels if we reject the ones that it names. By the defaults, an event would then be
    /// rejected that every other server takes, so the levels that it cites stand in.
    fn with_cited_levels(&mut self, state: StateId, auth: &[EventNo]) -> Result<StateId> {
        let mut writes = Vec::new();
        if self.data().lookup(state, POWER_LEVELS, "")?.is_none() {
            for event in auth {
                let pdu = self.pdu(*event)?;
                if pdu.kind == POWER_LEVELS {
                    writes.push(((POWER_LEVELS.to_owned(), String::new()), Some(Entry::of(*event, &pdu))));
                }
            }
        }
        self.update(state, writes)
    }

    /// Refuses a join unless all of `state`, which is what the room can't do without, is authorized and lets it in.
    pub fn vet_join(&mut self, join: &Pdu, state: &[OwnedEventId], partial: bool) -> Result<()> {
        for id in state {
            let stored = self.data().find(id)?.map(|(_, stored)| stored);
            if stored.is_none_or(|stored| stored.fate == Fate::Rejected) {
                return Err(Error::forbidden(format!("The room's state holds {id}, which its rules do not allow.")));
            }
        }
        let (before, _) = self.claimed_state(state)?;
        self.placement_of_join(join, before, partial).map(drop)
    }

    /// If `before` is `partial`, it may lack the join's authoriser, or the invite that it follows.
    fn placement_of_join(&mut self, join: &Pdu, before: StateId, partial: bool) -> Result<Placement> {
        let cited_auth = self.cited_auth(join)?;
        let (auth, ruling) = cited_auth.map_err(|_| Error::forbidden("The join's auth events were not all sent."))?;
        let against = if partial { self.with_cited_members(before, &auth)? } else { before };
        ruling.and(self.check_against_state(join, against)?).map_err(forbidden)?;
        Ok(Placement { auth, before, claimed: true })
    }

    /// Appends our user's join, on the state that a resident server says came before it.
    pub fn join_with_state(&mut self, join: &Pdu, state: &[OwnedEventId], omission: Option<Omission>) -> Result<()> {
        if self.data().find(&join.id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_))) {
            return Ok(());
        }
        self.check_entry(join)?;
        // In a room that we are in, or are still fetching, no claim is needed for a state that we can work out.
        if self.is_resident() || self.lacks.partial {
            match self.receive(join)? {
                Receipt::Rejected(rule) | Receipt::SoftFailed(rule) => return Err(forbidden(rule)),
                Receipt::Accepted => return Ok(()),
                Receipt::Known => return Err(forbidden("it was refused when it first came".to_owned())),
                _ => {}
            }
        }
        let (before, lacking) = self.claimed_state(state)?;
        let placement = self.placement_of_join(join, before, omission.is_some())?;
        // What we knew when we left is stale, and merging with it could only bring old state back. But the peer may
        // have yet to hear that our users are out.
        if !self.is_resident() && omission.is_none() && !self.readmits_local_user(before)? {
            self.head.extremities.clear();
        }
        if let Some(omission) = omission {
            self.note_omission(join, omission);
        }
        let event = self.append(join, placement, None)?;
        self.note_claim(event, lacking)
    }

    fn readmits_local_user(&self, claimed: StateId) -> Result<bool> {
        let changes = self.data().diff(self.head.mark.state, claimed)?;
        Ok(changes.iter().any(|Change { slot: (_, key), old, new }| {
            let joins = old.is_some() && new.is_some_and(|new| new.membership == Some(Membership::Join));
            joins && <&UserId>::try_from(key.as_str()).is_ok_and(|user| self.is_local(user))
        }))
    }

    /// Those of `ids` that are authorized state events. The ones that `known` holds are not read.
    pub(crate) fn entries_of(&mut self, ids: &[OwnedEventId], known: StateId) -> Result<Entries> {
        let held = self.data().entries(known, Part::All)?.into_iter();
        let held: BTreeMap<EventNo, (Slot, Entry)> = held.map(|(slot, entry)| (entry.event, (slot, entry))).collect();
        let (mut entries, mut lacking) = Entries::default();
        for id in ids {
            let Some(event) = self.data().number(id)? else {
                lacking.extend((!self.data().is_foreign(id)?).then(|| id.clone()));
                continue;
            };
            let (slot, entry) = match held.get(&event) {
                Some(held) => held.clone(),
                None => {
                    let pdu = self.data().one_of(ids.len(), event)?.pdu(&self.rules)?;
                    // It may have been judged against a state that was not whole.
                    lacking.extend((pdu.rejected && self.lacks.is_provisional()).then(|| id.clone()));
                    let Some(key) = pdu.state_key.clone().filter(|_| !pdu.rejected) else { continue };
                    ((pdu.kind.clone(), key), Entry::of(event, &pdu))
                }
            };
            if entries.insert(slot, entry).is_some_and(|old| old.event != event) {
                return Err(Error::forbidden("The state that was sent has two events in one slot."));
            }
        }
        Ok((entries, lacking))
    }

    /// As [`Self::entries_of`], for what is said to be a whole state.
    pub(crate) fn whole_entries(&mut self, ids: &[OwnedEventId]) -> Result<Entries> {
        let (entries, lacking) = self.entries_of(ids, self.head.mark.state)?;
        if !entries.contains_key(&(CREATE.to_owned(), String::new())) {
            return Err(Error::forbidden("The state that was sent lacks this room's create event."));
        }
        Ok((entries, if weft_store::plants::planted!("wild_lacking_state_forgotten") { Vec::new() } else { lacking }))
    }

    /// The state made of those of `ids` that are authorized state events of this room, and the IDs that it lacks.
    pub(crate) fn claimed_state(&mut self, ids: &[OwnedEventId]) -> Result<(StateId, Vec<OwnedEventId>)> {
        let (mut claimed, lacking) = self.whole_entries(ids)?;
        let current = self.head.mark.state;
        let mut writes = Vec::new();
        for (slot, entry) in self.data().entries(current, Part::All)? {
            let new = claimed.remove(&slot);
            writes.extend((new != Some(entry)).then_some((slot, new)));
        }
        writes.extend(claimed.into_iter().map(|(slot, entry)| (slot, Some(entry))));
        Ok((self.update(current, writes)?, lacking))
    }
}

weft_store::catalog!(FOREIGN);
