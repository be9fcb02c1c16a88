//! Fetching what a pushed event needs before it can be judged: its parents, its auth events, or the state at a gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ruma::{
    EventId, OwnedEventId, RoomId, ServerName, UInt,
    api::federation::{
        authorization::get_event_authorization,
        event::{get_event, get_missing_events, get_room_state, get_room_state_ids},
    },
    room_version_rules::RoomVersionRules,
};
use serde_json::value::RawValue;

use super::{endorse, request, verify_all};
use crate::{
    Error, Hs, Result,
    room::{Pdu, Receipt, ServerView, sort_topologically},
};

const EVENTS_PER_ROUND: u32 = 50;
/// Synapse sends at most this many events in a round, so a shorter answer is a complete one.
const FULL_ANSWER: usize = 20;
const MAX_ROUNDS: usize = 10;
/// With more events than this to fetch one by one, the whole state is cheaper.
const MAX_SINGLE_FETCHES: usize = 50;
/// How many states one pushed event can make us fetch.
const MAX_ANCHORS: usize = 20;

pub(super) struct Fetcher<'a> {
    pub hs: &'a Hs,
    pub origin: &'a ServerName,
    pub room: &'a RoomId,
    pub rules: RoomVersionRules,
}

/// Takes in what `pdu` follows, but not `pdu`.
pub(crate) async fn fetch_parents(hs: &Hs, origin: &ServerName, pdu: &Pdu) -> Result<()> {
    let rules = crate::room::version::rules(ServerView::required(hs, &pdu.room)?.version())?;
    Fetcher { hs, origin, room: &pdu.room, rules }.history(pdu).await.map(drop)
}

impl Fetcher<'_> {
    /// Gets the history of `pushed` from its sender, then takes it in.
    pub async fn complete(&self, pushed: &Pdu) -> Result<()> {
        let mut anchors = self.history(pushed).await?;
        self.take(pushed, &mut anchors).await
    }

    /// Gives how many states `pushed` itself may have us fetch.
    async fn history(&self, pushed: &Pdu) -> Result<usize> {
        let mut anchors = MAX_ANCHORS;
        let (missing, past) = self.missing_events(pushed).await?;
        for pdu in missing {
            match self.take(&pdu, &mut anchors).await {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => self.hs.metrics.note(&error),
                Ok(()) => {}
            }
        }
        // A server that may say what the state before its own new event is may say anything, so this gets anchors only
        // in history that we knew we lacked.
        for parent in &pushed.prev_events {
            if !past.contains(parent) && !self.view()?.is_wanted(parent)? && !self.view()?.has_placed(parent)? {
                anchors = 0;
            }
        }
        Ok(anchors)
    }

    pub fn view(&self) -> Result<ServerView<'_>> {
        ServerView::required(self.hs, self.room)
    }

    async fn verified(&self, events: Vec<Box<RawValue>>) -> Result<Vec<Pdu>> {
        let (pdus, transient) = verify_all(self.hs, self.room, events, &self.rules, Duration::ZERO).await;
        transient.map_or(Ok(pdus), Err)
    }

    /// The ancestors of `pushed` that are news, oldest first, and the IDs of those that are left to backfill.
    async fn missing_events(&self, pushed: &Pdu) -> Result<(Vec<Pdu>, BTreeSet<OwnedEventId>)> {
        let (mut found, mut past) = (BTreeMap::<OwnedEventId, Pdu>::new(), BTreeSet::new());
        for _ in 0..MAX_ROUNDS {
            let view = self.view()?;
            let mut latest = Vec::new();
            for pdu in found.values().chain([pushed]) {
                for parent in &pdu.prev_events {
                    let met = found.contains_key(parent) || past.contains(parent) || view.is_wanted(parent)?;
                    if !met && !view.has_placed(parent)? && latest.last() != Some(&pdu.id) {
                        latest.push(pdu.id.clone());
                    }
                }
            }
            if latest.is_empty() {
                break;
            }
            let mut ask = get_missing_events::v1::Request::new(self.room.to_owned(), view.extremities(), latest);
            ask.limit = UInt::from(EVENTS_PER_ROUND);
            let mut events = request(self.hs, self.origin, ask).await?.events;
            events.truncate(EVENTS_PER_ROUND as usize);
            let (answered, before) = (events.len(), found.len());
            for pdu in self.verified(events).await? {
                if !view.has_placed(&pdu.id)? {
                    found.insert(pdu.id.clone(), pdu);
                }
            }
            // A branch that forked inside a hole leads back through that hole, whose events must not arrive as new.
            let (floor, mut behind) = (view.depth_of_join()?, Vec::new());
            for pdu in found.values() {
                if pdu.depth < floor || past.contains(&pdu.id) || view.is_wanted(&pdu.id)? {
                    behind.push(pdu.id.clone());
                }
            }
            while let Some(id) = behind.pop() {
                behind.extend(found.remove(&id).into_iter().flat_map(|pdu| pdu.prev_events));
                past.insert(id);
            }
            if answered < FULL_ANSWER || found.len() <= before {
                break;
            }
        }
        Ok((sort_topologically(found.into_values().collect()), past))
    }

    async fn take(&self, pdu: &Pdu, anchors: &mut usize) -> Result<()> {
        let mut receipt = self.offer(pdu).await?;
        if let Receipt::MissingParents(parents) = &receipt
            && let Some(left) = anchors.checked_sub(parents.len())
        {
            *anchors = left;
            for parent in parents {
                let error = match self.state_before(parent).await {
                    // The sender's own history begins with this event, as it does after a join.
                    Err(error) if error.peer_refusal().is_some_and(|refusal| refusal.status == 404) => error,
                    state => match self.anchor(parent, state?).await {
                        // The parent can't be had, or does not verify.
                        Err(error @ Error::Refused(_)) if !error.is_transient() => error,
                        outcome => {
                            outcome?;
                            continue;
                        }
                    },
                };
                *anchors = anchors.checked_sub(1).ok_or(error)?;
                return self.anchor(&pdu.id, self.state_before(&pdu.id).await?).await;
            }
            receipt = self.offer(pdu).await?;
        }
        if let Receipt::MissingAuth(_) = receipt {
            self.auth_chain(&pdu.id).await?;
            receipt = self.offer(pdu).await?;
        }
        match receipt {
            Receipt::MissingParents(ids) | Receipt::MissingAuth(ids) => {
                Err(Error::forbidden(format!("Your server does not give the events that this one cites: {ids:?}")))
            }
            Receipt::Unendorsed => self.take_unendorsed(pdu.clone()).await,
            _ => Ok(()),
        }
    }

    /// Asks the room's policy server for the signature that the sender did not bring. Without it the event soft-fails.
    async fn take_unendorsed(&self, mut pdu: Pdu) -> Result<()> {
        let policy = self.view()?.unmet_policy(&pdu)?;
        if let Some(policy) = policy {
            match endorse(self.hs, &policy, &pdu).await {
                Ok(signed) => pdu = signed,
                Err(error) => {
                    tracing::info!(room = %self.room, event = %pdu.id, %error, "the policy server did not sign")
                }
            }
        }
        self.hs.room_patiently(self.room, move |room| room.offer_finally(&pdu).map(drop)).await
    }

    async fn offer(&self, pdu: &Pdu) -> Result<Receipt> {
        let pdu = pdu.clone();
        self.hs.room_patiently(self.room, move |room| room.offer(&pdu)).await
    }

    pub async fn auth_chain(&self, id: &EventId) -> Result<()> {
        let ask = get_event_authorization::v1::Request::new(self.room.to_owned(), id.to_owned());
        self.store_outliers(request(self.hs, self.origin, ask).await?.auth_chain).await
    }

    /// Stores the events of the state before `id`, and gives their IDs.
    pub async fn state_before(&self, id: &EventId) -> Result<Vec<OwnedEventId>> {
        let (id, room) = (id.to_owned(), self.room.to_owned());
        let ids = request(self.hs, self.origin, get_room_state_ids::v1::Request::new(id.clone(), room.clone())).await?;
        let view = self.view()?;
        let mut missing = BTreeSet::new();
        for cited in ids.pdu_ids.iter().chain(&ids.auth_chain_ids) {
            missing.extend((!view.has(cited)?).then(|| cited.clone()));
        }
        let mut events = Vec::new();
        if missing.len() > MAX_SINGLE_FETCHES {
            let all = request(self.hs, self.origin, get_room_state::v1::Request::new(id, room)).await?;
            events.extend(all.auth_chain.into_iter().chain(all.pdus));
            missing.clear();
        }
        for wanted in missing {
            events.extend(self.event(wanted).await?);
        }
        self.store_outliers(events).await?;
        Ok(ids.pdu_ids)
    }

    async fn event(&self, id: OwnedEventId) -> Result<Option<Box<RawValue>>> {
        match request(self.hs, self.origin, get_event::v1::Request::new(id)).await {
            Ok(answer) => Ok(Some(answer.pdu)),
            Err(error) if error.is_transient() => Err(error),
            // This says nothing of the event: we have left the room. To go on would store a state with events missing.
            Err(error) if error.peer_refusal().is_some_and(|refusal| refusal.status == 403) => Err(error),
            Err(error) => {
                tracing::debug!(%error, "an event can't be had");
                Ok(None)
            }
        }
    }

    async fn store_outliers(&self, events: Vec<Box<RawValue>>) -> Result<()> {
        let pdus = self.verified(events).await?;
        self.hs.room(self.room, move |room| room.add_outliers(pdus)).await
    }

    /// Fetches the event `id`, and places it after `state`.
    async fn anchor(&self, id: &EventId, state: Vec<OwnedEventId>) -> Result<()> {
        let id = id.to_owned();
        if !self.view()?.has(&id)? {
            let own = Vec::from_iter(self.event(id.clone()).await?);
            self.store_outliers(own.clone()).await?;
            if !self.view()?.has(&id)? {
                self.auth_chain(&id).await?;
                self.store_outliers(own).await?;
            }
        }
        self.hs.room(self.room, move |room| room.anchor(&id, &state)).await
    }
}
