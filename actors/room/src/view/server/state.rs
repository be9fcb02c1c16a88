//! States and auth chains, for another server.

use std::collections::BTreeSet;

use ruma::{EventId, OwnedEventId, UserId};
use serde_json::value::RawValue;
use weft_core::log::record::{
    event::{EventNo, StoredEvent},
    state::{Entry, Part},
    tables::CREATE_EVENT,
};
use weft_event::{AUTHORIZING, MEMBER, Membership, Slot};
use weft_store::limits::Allowance;
use weft_store::{Error, Result};

use super::ServerView;

const HEROES: usize = 5;

/// The state before an event, and the auth chain of that state.
pub struct StateAt<T> {
    pub state: Vec<T>,
    pub auth_chain: Vec<T>,
}

impl<T> StateAt<T> {
    fn and<U>(mut self, more: StateAt<U>, form: impl Fn(U) -> T) -> Self {
        self.state.extend(more.state.into_iter().map(&form));
        self.auth_chain.extend(more.auth_chain.into_iter().map(&form));
        self
    }
}

pub(super) type Entries = Vec<(Slot, Entry)>;

impl ServerView<'_> {
    /// From room version 12 on, events no longer cite the create event, but it authorizes them all the same.
    fn chain_of(&self, cited: Vec<EventNo>) -> Result<BTreeSet<EventNo>> {
        self.data().auth_closure(cited.into_iter().chain([CREATE_EVENT]))
    }

    pub fn auth_chain(&self, id: &EventId) -> Result<Vec<Box<RawValue>>> {
        let mut chain = self.chain_of(self.find(id)?.auth)?;
        if self.data().number(id)? == Some(CREATE_EVENT) {
            chain.clear();
        }
        chain.into_iter().map(|event| self.unless_erased(&*self.data().shared(event)?)).collect()
    }

    /// The auth events of `id`, and the state before it.
    pub(super) fn auth_and_state(&self, id: &EventId) -> Result<(Vec<EventNo>, Entries)> {
        let event = self.find(id)?;
        let states = event.states.ok_or_else(|| Error::not_found("The state at that event is not known."))?;
        if weft_store::plants::planted!("state_ids_one_branch")
            && let Some(parent) = event.pdu(&weft_store::version::rules(self.version())?)?.prev_events.first()
            && let Some(branch) = self.data().find(parent)?.and_then(|(_, parent)| parent.states)
        {
            return Ok((event.auth, self.data().entries(branch.after, Part::All)?));
        }
        Ok((event.auth, self.data().entries(states.before, Part::All)?))
    }

    fn with_chain<T>(
        &self,
        (mut cited, entries): (Vec<EventNo>, Vec<(Slot, Entry)>),
        omit_repeats: bool,
        form: impl Fn(StoredEvent) -> Result<T>,
    ) -> Result<StateAt<T>> {
        let (data, mut state) = (self.data(), Vec::new());
        for (_, entry) in &entries {
            let event = data.event(entry.event)?;
            cited.extend(&event.auth);
            state.push(form(event)?);
        }
        let mut chain = if entries.is_empty() { BTreeSet::new() } else { self.chain_of(cited)? };
        for (_, entry) in entries.iter().filter(|_| omit_repeats) {
            chain.remove(&entry.event);
        }
        Ok(StateAt {
            state,
            auth_chain: chain.into_iter().map(|event| form(data.event(event)?)).collect::<Result<_>>()?,
        })
    }

    pub fn state_ids(&self, id: &EventId) -> Result<StateAt<OwnedEventId>> {
        let (auth_and_state, awaited) = self.with_awaited(id)?;
        let known = self.with_chain(auth_and_state, false, |event| Ok(event.id))?;
        Ok(known.and(awaited, |(id, _)| id))
    }

    /// What authorizes events is always whole, since redaction can change its verdicts.
    pub fn state(&self, id: &EventId) -> Result<StateAt<Box<RawValue>>> {
        let open = self.data().find(id)?.map(|(_, event)| self.may_see(&event)).transpose()? == Some(true);
        let (auth_and_state, awaited) = self.with_awaited(id)?;
        let allowance = Allowance::for_one_answer(&self.hs.config);
        let known = self.with_chain(auth_and_state, false, |event| {
            allowance.spend(event.content_text().len())?;
            if open || AUTHORIZING.contains(&event.kind.as_str()) {
                self.unless_erased(&event)
            } else {
                self.shown_alone(&event)
            }
        })?;
        Ok(known.and(awaited, |(_, json)| json))
    }

    /// The state before a join, with only the members that authorize it or name the room, and the servers in it.
    pub fn partial_state(&self, join: &EventId) -> Result<(StateAt<Box<RawValue>>, BTreeSet<String>)> {
        let ((cited, mut entries), mut awaited) = self.with_awaited(join)?;
        let joined = entries.iter().filter(|(_, entry)| entry.membership == Some(Membership::Join));
        let servers = joined
            .filter_map(|((_, user), _)| Some(<&UserId>::try_from(user.as_str()).ok()?.server_name().to_string()));
        let waiting = awaited.state.iter().filter_map(|(_, json)| {
            let event = weft_store::json::loosely(json.get());
            let user = <&UserId>::try_from(event["state_key"].as_str()?).ok()?;
            (event["type"] == MEMBER && event["content"]["membership"] == "join")
                .then(|| user.server_name().to_string())
        });
        let servers = servers.chain(waiting).collect();
        awaited.state.retain(|(_, json)| weft_event::pdu::field::<String>(json, "type").as_deref() != Some(MEMBER));
        awaited.auth_chain.retain(|_| !awaited.state.is_empty());
        let named = entries.iter().any(|((kind, _), _)| kind == "m.room.name" || kind == "m.room.canonical_alias");
        let present = entries.iter().filter(|(_, entry)| entry.membership.is_some_and(|m| m <= Membership::Invite));
        let present: BTreeSet<EventNo> = present.map(|(_, entry)| entry.event).collect();
        let kept: Vec<_> = present.into_iter().take(if named { 0 } else { HEROES }).chain(cited.clone()).collect();
        entries.retain(|((kind, _), entry)| kind != MEMBER || kept.contains(&entry.event));
        Ok((
            self.with_chain((cited, entries), true, |event| self.unless_erased(&event))?.and(awaited, |(_, json)| json),
            servers,
        ))
    }
}
