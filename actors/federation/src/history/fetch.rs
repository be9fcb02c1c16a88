//! Fetching what a pushed event needs before it can be judged: its parents, its auth events, or the state at a gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use ruma::{
    EventId, OwnedEventId, RoomId, ServerName, UInt,
    api::federation::{
        authorization::get_event_authorization,
        event::{get_event, get_missing_events, get_room_state, get_room_state_ids},
    },
    room_version_rules::RoomVersionRules,
};
use serde_json::value::RawValue;
use weft_event::{Membership, Pdu, Unverified, sort_topologically};
use weft_room::{Blocker, OwnView, Receipt, Role};
use weft_store::{Error, Result, version};

use super::{bundle::Bundle, give_way::let_due_events_pass, policy::endorse};
use crate::{
    FederationLayer,
    keys::{
        search::BackoffUse,
        verify::{Checked, verify_each},
    },
    request::request,
};

const EVENTS_PER_ROUND: u32 = 50;
/// Synapse sends at most this many events in a round, so a shorter answer is a complete one.
const FULL_ANSWER: usize = 20;
const MAX_ROUNDS: usize = 10;
/// With more events to fetch one by one than this, and than a tenth of the state, the whole state is cheaper.
const MAX_SINGLE_FETCHES: usize = 50;
const OTHER_SERVERS: usize = 2;
const CONCURRENT_FETCHES: usize = 8;
/// How long fetched events wait for keys, before the room goes on and keeps them for later.
pub(crate) const KEY_PATIENCE: Duration = Duration::from_secs(8);
/// How many states one pushed event can make us fetch.
const MAX_ANCHORS: usize = 20;

pub(crate) struct Fetcher<'a> {
    pub hs: &'a Arc<FederationLayer>,
    pub origin: &'a ServerName,
    pub room: &'a RoomId,
    pub rules: RoomVersionRules,
    /// Whether its events still wait for those that the room's mender is taking in. The mender's own never do.
    pub gives_way: AtomicBool,
}

/// The ancestors of a pushed event.
struct Missing {
    /// Those that are news, oldest first.
    events: Vec<Pdu>,
    /// The ones among them that can't be verified yet.
    unproven: BTreeMap<OwnedEventId, Blocker>,
    /// Those that are left to backfill.
    past: BTreeSet<OwnedEventId>,
}

/// Takes in a missing parent of an event that `origin` offers. It has yet to log that event, so it can't trace what lies behind
/// it. One parent may cost as much as a pushed event, so any other is left for the next offer.
pub async fn fetch_parent(hs: &Arc<FederationLayer>, origin: &ServerName, pdu: &Pdu) -> Result<()> {
    let fetcher = Fetcher { gives_way: true.into(), ..Fetcher::new(hs, origin, &pdu.room)? };
    for id in &pdu.prev_events {
        if fetcher.view().and_then(|view| Ok(!view.can_follow(id)? && !view.is_kept(id)?))? {
            let Some(parent) = fetcher.verified_event(id, Unverified::parse).await? else { break };
            return fetcher.complete(&parent).await;
        }
    }
    Ok(())
}

/// Takes in the events between ours and a `join` that `origin` has accepted. If they can't all be had, this gives the whole
/// state before the join.
pub async fn bridge_to_join(
    hs: &Arc<FederationLayer>,
    origin: &ServerName,
    join: &Pdu,
) -> Result<Option<Vec<OwnedEventId>>> {
    let fetcher = Fetcher::new(hs, origin, &join.room)?;
    fetcher.history(join).await.map(drop).unwrap_or_else(|error| hs.metrics.note(&error));
    for parent in &join.prev_events {
        if !fetcher.view()?.can_follow(parent)? {
            return fetcher.state_before(&join.id).await.map(Some);
        }
    }
    Ok(None)
}

impl<'a> Fetcher<'a> {
    pub fn new(hs: &'a Arc<FederationLayer>, origin: &'a ServerName, room: &'a RoomId) -> Result<Self> {
        let rules = version::rules(OwnView::required(hs, room)?.version())?;
        Ok(Self { hs, origin, room, rules, gives_way: false.into() })
    }

    /// Call this just before `pushed` are offered. A mender that is too slow once is not waited for again.
    pub async fn give_way(&self, pushed: &[Pdu]) {
        if self.gives_way.load(Relaxed) {
            let passed = let_due_events_pass(self.hs, self.room, pushed).await;
            self.gives_way.store(passed.inspect_err(|error| self.hs.metrics.note(error)).unwrap_or(false), Relaxed);
        }
    }

    /// Gets the history of `pushed` from its sender, then takes it in.
    pub async fn complete(&self, pushed: &Pdu) -> Result<()> {
        let mut anchors = self.history(pushed).await?;
        self.take(pushed, &mut anchors).await
    }

    /// Gives how many states `pushed` itself may have us fetch.
    async fn history(&self, pushed: &Pdu) -> Result<usize> {
        let mut anchors = MAX_ANCHORS;
        let Missing { mut events, mut unproven, past } = self.missing_events(pushed).await?;
        self.fill_blanks(&mut events, &pushed.id).await?;
        for pdu in events {
            let outcome = match unproven.remove(&pdu.id) {
                Some(blocker) => self.keep(&pdu, blocker).await,
                None => self.take(&pdu, &mut anchors).await,
            };
            match outcome {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => self.hs.metrics.note(&error),
                Ok(()) => {}
            }
        }
        // A server that may say what the state before its own new event is may say anything, so this gets anchors only
        // in history that we knew we lacked.
        let view = self.view()?;
        for parent in &pushed.prev_events {
            if !past.contains(parent)
                && !view.is_wanted(parent)?
                && !view.has_placed(parent)?
                && !view.is_kept(parent)?
            {
                anchors = 0;
            }
        }
        Ok(anchors)
    }

    pub fn view(&self) -> Result<OwnView<'_>> {
        OwnView::required(self.hs, self.room)
    }

    /// Refuses to have `pdu` kept for a server that is not in the room.
    fn require_entitled(&self, pdu: &Pdu, blocker: &Blocker) -> Result<()> {
        let (view, own) = (self.view()?, pdu.sender.server_name() == self.origin);
        if view.is_kept(&pdu.id)? || view.may_have_member_on(self.origin)? || own && view.awaits_join_for(pdu)? {
            return Ok(());
        }
        match blocker {
            // Its join waits for the key of the server that let it in, which passes the join on once it can be reached.
            // So may an event of that server's, between the join and what the newcomer has pushed.
            Blocker::Key { server, .. } if view.may_have_member_on(server)? => {
                Err(Error::busy(format!("The event can't be verified until {server} gives its key.")))
            }
            // The state at its join has a vital part that waits, so the room can't know yet that it has a member there.
            // Once our last user has left, nobody gives the history that would end that wait.
            Blocker::Event(id)
                if own
                    && pdu.membership() == Some((&pdu.sender, Membership::Join))
                    && view.is_kept(id)?
                    && view.is_resident() =>
            {
                Err(Error::busy(format!("Your join can't be judged until {id} is verified.")))
            }
            _ => Err(Error::forbidden("The event can't be judged, and your server is not in the room.")),
        }
    }

    /// Keeps an event that is for the end of the log.
    pub async fn keep(&self, pdu: &Pdu, blocker: Blocker) -> Result<()> {
        self.require_entitled(pdu, &blocker)?;
        let (pdu, source) = (pdu.clone(), self.origin.to_owned());
        self.hs.room(self.room, move |room| room.keep(&pdu, &source, Role::Pushed, &blocker)).await
    }

    async fn missing_events(&self, pushed: &Pdu) -> Result<Missing> {
        let (mut found, mut past) = (BTreeMap::<OwnedEventId, Pdu>::new(), BTreeSet::new());
        let (mut unproven, deadline) = (BTreeMap::new(), self.hs.rt.clock.uptime() + KEY_PATIENCE);
        for _ in 0..MAX_ROUNDS {
            let view = self.view()?;
            let mut latest = Vec::new();
            for pdu in found.values().chain([pushed]) {
                for parent in &pdu.prev_events {
                    let met = found.contains_key(parent) || past.contains(parent) || view.is_wanted(parent)?;
                    if !met && !view.can_follow(parent)? && !view.is_stalled(parent)? && latest.last() != Some(&pdu.id)
                    {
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
            let events = events.iter().filter_map(|json| Unverified::parse(json, &self.rules).ok());
            let events = events.filter(|event| event.claims().room == self.room).collect();
            let patience = deadline.saturating_sub(self.hs.rt.clock.uptime());
            for Checked { pdu, flaw } in
                verify_each(self.hs, events, &self.rules, patience, BackoffUse::Routine).await?
            {
                let blocker = flaw.map(|flaw| flaw.blocker);
                if matches!(blocker, Some(Blocker::Forged)) || view.has_placed(&pdu.id)? || view.is_stalled(&pdu.id)? {
                    continue;
                }
                unproven.remove(&pdu.id);
                unproven.extend(blocker.map(|blocker| (pdu.id.clone(), blocker)));
                found.insert(pdu.id.clone(), pdu);
            }
            // A branch that forked inside a hole leads back through that hole, whose events must not arrive as new.
            let (floor, mut behind) = (view.depth_of_join()?, Vec::new());
            for pdu in found.values() {
                if pdu.depth < floor || past.contains(&pdu.id) || view.is_wanted(&pdu.id)? || view.has_expired(pdu)? {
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
        Ok(Missing { events: sort_topologically(found.into_values().collect()), unproven, past })
    }

    async fn take(&self, pdu: &Pdu, anchors: &mut usize) -> Result<()> {
        let mut receipt = self.offer(pdu).await?;
        if let Receipt::MissingParents(parents) = &receipt
            && self.hs.backfills.is_stalled(self.hs, self.room, self.origin)
        {
            let view = self.view()?;
            if let Some(awaited) = parents.iter().find_map(|parent| view.stalled_on(parent).transpose()) {
                return self.keep(pdu, Blocker::Event(awaited?)).await;
            }
        }
        if let Receipt::MissingParents(parents) = &receipt
            && let Some(left) = anchors.checked_sub(parents.len())
        {
            *anchors = left;
            for parent in parents {
                if self.view()?.is_kept(parent)?
                    && let Some(cited) = self.awaited_auth(pdu)?
                {
                    return self.keep(pdu, cited).await;
                }
                let state = self.state_before(parent).await;
                if let Ok(state) = &state
                    && let Some(vital) = self.stall(state)?
                {
                    return self.keep(pdu, vital).await;
                }
                let error = match state {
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
                if let Some(cited) = self.awaited_auth(pdu)? {
                    return self.keep(pdu, cited).await;
                }
                *anchors = anchors.checked_sub(1).ok_or(error)?;
                let state = self.state_before(&pdu.id).await?;
                return match self.stall(&state)? {
                    Some(vital) => self.keep(pdu, vital).await,
                    None => self.anchor(&pdu.id, state).await,
                };
            }
            receipt = self.offer(pdu).await?;
        }
        if let Receipt::MissingAuth(ids) = &receipt
            && !self.has_met_all(ids)?
        {
            self.auth_chain(&pdu.id).await?;
            receipt = self.offer(pdu).await?;
        }
        match receipt {
            Receipt::MissingAuth(mut ids) => self.keep(pdu, Blocker::Event(ids.swap_remove(0))).await,
            Receipt::MissingParents(ids) => {
                Err(Error::forbidden(format!("Your server does not give the events that this one cites: {ids:?}")))
            }
            Receipt::Unendorsed => self.take_unendorsed(pdu.clone()).await,
            _ => Ok(()),
        }
    }

    /// An auth event of `pdu` that waits. Until that is stored, no state can help to judge `pdu`.
    fn awaited_auth(&self, pdu: &Pdu) -> Result<Option<Blocker>> {
        let view = self.view()?;
        for id in &pdu.auth_events {
            if view.is_kept(id)? && !view.has(id)? {
                return Ok(Some(Blocker::Event(id.clone())));
            }
        }
        Ok(None)
    }

    /// What keeps an event from being placed on `state`: a part of it that waits, and that no room is shown without.
    pub fn stall(&self, state: &[OwnedEventId]) -> Result<Option<Blocker>> {
        let vital = self.view()?.vital_among(state)?;
        Ok(vital.inspect(|_| self.hs.backfills.note_stall(self.hs, self.room, self.origin)).map(Blocker::Event))
    }

    pub fn has_met_all(&self, ids: &[OwnedEventId]) -> Result<bool> {
        let view = self.view()?;
        ids.iter().try_fold(true, |all, id| Ok(all && view.has_met(id)?))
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
        self.give_way(slice::from_ref(pdu)).await;
        let pdu = pdu.clone();
        self.hs.room_patiently(self.room, move |room| room.offer(&pdu)).await
    }

    pub async fn auth_chain(&self, id: &EventId) -> Result<()> {
        let ask = get_event_authorization::v1::Request::new(self.room.to_owned(), id.to_owned());
        self.store_outliers(request(self.hs, self.origin, ask).await?.auth_chain).await
    }

    /// Stores or keeps the events of the state before `id`, and gives their IDs.
    pub async fn state_before(&self, id: &EventId) -> Result<Vec<OwnedEventId>> {
        let ask = get_room_state_ids::v1::Request::new(id.to_owned(), self.room.to_owned());
        let ids = request(self.hs, self.origin, ask).await?;
        let missing = self.unmet(ids.pdu_ids.iter().chain(&ids.auth_chain_ids))?;
        if missing.len() > MAX_SINGLE_FETCHES.max(ids.pdu_ids.len() / 10) {
            drop(missing);
            self.whole_state(id).await?;
        } else {
            self.events(missing).await?;
            if !self.unmet(&ids.pdu_ids)?.is_empty() {
                self.whole_state(id).await.or_else(|error| if error.is_transient() { Err(error) } else { Ok(()) })?;
            }
        }
        // What the sender names and does not give may be vital, so others are asked before anything rests on the state.
        let mut absent = self.unmet(&ids.pdu_ids)?;
        let others = if absent.is_empty() { Vec::new() } else { self.view()?.peers(OTHER_SERVERS + 1)? };
        for other in others.iter().filter(|other| *other != self.origin) {
            let asked = Fetcher::new(self.hs, other, self.room)?
                .events(absent.into_iter().take(MAX_SINGLE_FETCHES).collect())
                .await;
            asked.unwrap_or_else(|error| self.hs.metrics.note(&error));
            absent = self.unmet(&ids.pdu_ids)?;
        }
        if !absent.is_empty() {
            let origin = self.origin.to_owned();
            self.hs.room(self.room, move |room| room.expect_absent(&absent, &origin)).await?;
        }
        Ok(ids.pdu_ids)
    }

    fn unmet<'b>(&self, ids: impl IntoIterator<Item = &'b OwnedEventId>) -> Result<BTreeSet<OwnedEventId>> {
        let view = self.view()?;
        ids.into_iter().filter_map(|id| view.has_met(id).map(|met| (!met).then(|| id.clone())).transpose()).collect()
    }

    async fn whole_state(&self, id: &EventId) -> Result<()> {
        let ask = get_room_state::v1::Request::new(id.to_owned(), self.room.to_owned());
        let all = request(self.hs, self.origin, ask).await?;
        self.store_outliers(all.auth_chain.into_iter().chain(all.pdus).collect()).await
    }

    /// Stores what came before a failure too. A peer that allows fewer requests in a row than there are events would
    /// otherwise be asked for the same ones for ever.
    async fn events(&self, ids: BTreeSet<OwnedEventId>) -> Result<()> {
        let (answers, mut events) =
            (stream::iter(ids).map(|id| self.event(id)).buffered(CONCURRENT_FETCHES), Vec::new());
        let fetched = answers.try_for_each(|event| {
            events.extend(event);
            std::future::ready(Ok(()))
        });
        let outcome = fetched.await;
        self.store_outliers(events).await.and(outcome)
    }

    pub async fn event(&self, id: OwnedEventId) -> Result<Option<Box<RawValue>>> {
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

    pub async fn store_outliers(&self, events: Vec<Box<RawValue>>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let bundle = Bundle::new(self.room, &self.rules, self.origin).read(self.hs, (Vec::new(), events), None).await?;
        bundle.store(self.hs, KEY_PATIENCE).await
    }

    /// The event `id`, if it can be had and verified.
    async fn verified_event(
        &self,
        id: &EventId,
        parse: fn(&RawValue, &RoomVersionRules) -> Result<Unverified>,
    ) -> Result<Option<Pdu>> {
        let event = self.event(id.to_owned()).await?.and_then(|json| parse(&json, &self.rules).ok());
        let event = Vec::from_iter(event.filter(|event| event.claims().id == id && event.claims().room == self.room));
        let checked = verify_each(self.hs, event, &self.rules, KEY_PATIENCE, BackoffUse::Routine).await?.pop();
        Ok(checked.filter(|checked| checked.flaw.is_none()).map(|checked| checked.pdu))
    }

    /// Stores the event `id` beside the log, if it can be had, verified and judged.
    pub async fn obtain(&self, id: &EventId) -> Result<()> {
        if self.view()?.has(id)? {
            return Ok(());
        }
        let Some(pdu) = self.verified_event(id, Unverified::parse_historic).await? else { return Ok(()) };
        if !self.has_met_all(&pdu.auth_events)? {
            self.auth_chain(id).await?;
        }
        self.hs.room(self.room, move |room| room.add_outliers(vec![pdu]).map(drop)).await
    }

    /// Fetches the event `id`, and places it after `state`.
    async fn anchor(&self, id: &EventId, state: Vec<OwnedEventId>) -> Result<()> {
        self.obtain(id).await?;
        let id = id.to_owned();
        self.hs.room(self.room, move |room| room.anchor(&id, &state)).await
    }
}
