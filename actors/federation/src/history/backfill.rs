//! Fetching a room's past from other servers, as a client scrolls into it or jumps to a date.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, ServerName, UInt,
    api::{
        self,
        federation::{backfill::get_backfill, event::get_event_by_timestamp},
    },
};
use weft_event::{Pdu, Unverified, sort_topologically};
use weft_room::{Ancestor, Blocker, Dated, LogPos, OwnView, RoomView, Viewer, is_vital, whole_within};
use weft_store::{Error, Result, db::Direction, shell::KeyedLock};

use super::fetch::{Fetcher, KEY_PATIENCE};
use crate::{
    FederationLayer,
    keys::{
        search::BackoffUse,
        verify::{Checked, verify_each},
    },
    request::request,
};

const EVENTS_PER_ROUND: u32 = 100;
const ROUNDS_PER_PAGE: usize = 10;
const ROUNDS_PER_JUMP: usize = 100;
const MAX_SERVERS: usize = 5;
/// How long a client is kept waiting. The round under way goes on without it.
const PATIENCE: Duration = Duration::from_secs(15);

const STALL_REST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Backfills {
    running: KeyedLock<OwnedRoomId>,
    /// When each server last named a state whose vital part waits.
    stalls: Mutex<BTreeMap<(OwnedRoomId, OwnedServerName), Duration>>,
}

impl Backfills {
    pub(crate) fn note_stall(&self, hs: &FederationLayer, room: &RoomId, server: &ServerName) {
        self.stalls.lock().insert((room.to_owned(), server.to_owned()), hs.rt.clock.uptime());
    }

    /// Whether asking `server` for a state again so soon would most likely give the same.
    pub(crate) fn is_stalled(&self, hs: &FederationLayer, room: &RoomId, server: &ServerName) -> bool {
        let mut stalls = self.stalls.lock();
        stalls.retain(|_, at| hs.rt.clock.uptime() < *at + STALL_REST);
        stalls.contains_key(&(room.to_owned(), server.to_owned()))
    }
}

/// Fills the holes that a page of `limit` events would meet, as far as that can be done soon.
pub async fn fill_page(
    hs: &Arc<FederationLayer>,
    viewer: &Viewer,
    room: &RoomId,
    from: Option<&str>,
    direction: Direction,
    limit: usize,
) -> Result<()> {
    let hole = || RoomView::open(hs, viewer, room)?.hole_within(from, direction, limit);
    hs.rt.clock.timeout(PATIENCE, fill_while(hs, room, ROUNDS_PER_PAGE, hole)).await.unwrap_or(Ok(()))
}

/// The event nearest to `ts` in `direction`. Where a hole may hide it, other servers are asked.
pub async fn event_at(
    hs: &Arc<FederationLayer>,
    viewer: &Viewer,
    room: &RoomId,
    ts: u64,
    direction: Direction,
) -> Result<Dated> {
    let here = || RoomView::open(hs, viewer, room)?.nearest(ts, direction);
    let (mut best, doubtful) = here()?;
    if doubtful
        && let Ok(Some(theirs)) = hs.rt.clock.timeout(PATIENCE, ask_for_date(hs, room, ts, direction)).await
        && best.as_ref().is_none_or(|ours| theirs.id != ours.id && theirs.ts.abs_diff(ts) <= ours.ts.abs_diff(ts))
    {
        // The client will ask for the event's context next, so it has to be in the log.
        let hole = || {
            let view = OwnView::required(hs, room)?;
            if view.has_logged(&theirs.id)? { Ok(None) } else { view.hole_at(theirs.ts) }
        };
        hs.rt.clock.timeout(PATIENCE, fill_while(hs, room, ROUNDS_PER_JUMP, hole)).await.unwrap_or(Ok(()))?;
        best = if hole()?.is_none() { here()?.0 } else { Some(theirs) };
    }
    best.ok_or_else(|| Error::not_found("There is no event on that side of that time."))
}

async fn ask_for_date(hs: &Arc<FederationLayer>, room: &RoomId, ts: u64, direction: Direction) -> Option<Dated> {
    let forward = direction == Direction::Forward;
    let dir = if forward { api::Direction::Forward } else { api::Direction::Backward };
    let servers = OwnView::required(hs, room).ok()?.peers(MAX_SERVERS).ok()?;
    for server in servers {
        let ask = get_event_by_timestamp::v1::Request::new(
            room.to_owned(),
            MilliSecondsSinceUnixEpoch(UInt::new_saturating(ts)),
            dir,
        );
        let Ok(answer) = request(hs, &server, ask).await else { continue };
        let found = Dated { id: answer.event_id, ts: answer.origin_server_ts.get().into() };
        if found.ts == ts || (found.ts > ts) == forward {
            return Some(found);
        }
    }
    None
}

/// Runs up to `rounds` rounds, each on the segment that `hole` names then.
async fn fill_while(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    rounds: usize,
    hole: impl Fn() -> Result<Option<u32>>,
) -> Result<()> {
    for _ in 0..rounds {
        // Before the members are in, the state at the hole would be a second download of them all.
        if hole()?.is_none() || !whole_within(hs, room, PATIENCE).await? {
            break;
        }
        let running = hs.backfills.running.lock(room.to_owned()).await;
        let Some(segment) = hole()?.filter(|segment| !hs.is_unfillable(room, *segment)) else { break };
        let (this, room) = (hs.clone(), room.to_owned());
        let round = hs.rt.tasks.detached(async move {
            let _running = running;
            round(&this, &room, segment).await
        });
        if let Err(error @ (Error::Store(_) | Error::Invariant(_))) =
            round.await.ok_or_else(|| Error::invariant("a backfill panicked"))?
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Runs one round on the hole before `segment`, if it is still there.
pub(crate) async fn fill_once(hs: &Arc<FederationLayer>, room: &RoomId, segment: u32) -> Result<()> {
    let _running = hs.backfills.running.lock(room.to_owned()).await;
    round(hs, room, segment).await
}

/// The failure is transient if any server's was.
async fn round(hs: &Arc<FederationLayer>, room: &RoomId, segment: u32) -> Result<()> {
    let view = OwnView::required(hs, room)?;
    let (wanted, servers, mut failure) = (view.wanted(segment)?, view.peers(MAX_SERVERS)?, None);
    drop(view);
    if wanted.is_empty() {
        return Ok(());
    }
    for origin in &servers {
        let Err(error) = Fetcher::new(hs, origin, room)?.backfill(segment, &wanted).await else { return Ok(()) };
        hs.metrics.note(&error);
        tracing::info!(%room, %origin, %error, "could not backfill");
        failure = failure.filter(Error::is_transient).or(Some(error));
    }
    hs.note_unfillable(room, segment, servers);
    Err(failure.unwrap_or_else(|| Error::not_found("No other server is in the room.")))
}

/// What is known of the earlier events of a round, before any is stored.
#[derive(Default)]
struct Earlier {
    /// Those that will be stored.
    stored: BTreeSet<OwnedEventId>,
    /// Those after which the state will be known.
    followable: BTreeSet<OwnedEventId>,
    /// Those whose state names an event that waits, and that no room is shown without.
    stalled: BTreeMap<OwnedEventId, Blocker>,
}

impl Fetcher<'_> {
    async fn backfill(&self, segment: u32, wanted: &[OwnedEventId]) -> Result<()> {
        let ask = get_backfill::v1::Request::new(self.room.to_owned(), wanted.to_vec(), EVENTS_PER_ROUND.into());
        let answer = request(self.hs, self.origin, ask).await?.pdus;
        let events = answer
            .iter()
            .take(EVENTS_PER_ROUND as usize)
            .filter_map(|json| Unverified::parse_historic(json, &self.rules).ok());
        let events =
            events.filter(|event| event.claims().room == self.room).map(|event| (event.claims().id.clone(), event));
        let events = self.reachable(segment, wanted, events.collect())?;
        if events.is_empty() {
            return Err(Error::bad_answer(self.origin, "it has none of the events that were asked for"));
        }
        let (mut pdus, mut blockers) = (Vec::new(), BTreeMap::new());
        for Checked { pdu, flaw } in
            verify_each(self.hs, events, &self.rules, KEY_PATIENCE, BackoffUse::Routine).await?
        {
            blockers.extend(flaw.map(|flaw| (pdu.id.clone(), flaw.blocker)));
            pdus.push(pdu);
        }
        let (mut ancestors, mut earlier) = (Vec::new(), Earlier::default());
        for pdu in sort_topologically(pdus) {
            let mut ancestor = Ancestor { blocker: blockers.remove(&pdu.id), state: None, pdu };
            self.fetch_auth_and_state(&mut ancestor, &mut earlier).await?;
            ancestors.push(ancestor);
        }
        if ancestors.is_empty() {
            return Err(Error::bad_answer(self.origin, "its events cite each other in a circle"));
        }
        let source = self.origin.to_owned();
        self.hs.room_patiently(self.room, move |room| room.fill(segment, &ancestors, &source)).await
    }

    /// Puts an event that had to wait at `pos`, which backfill kept for it.
    pub async fn fill_kept_place(&self, pdu: &Pdu, pos: LogPos) -> Result<()> {
        let mut ancestor = Ancestor { pdu: pdu.clone(), blocker: None, state: None };
        self.fetch_auth_and_state(&mut ancestor, &mut Earlier::default()).await?;
        let source = self.origin.to_owned();
        self.hs.room_patiently(self.room, move |room| room.fill_kept_place(&ancestor, pos, &source)).await
    }

    /// The events that `wanted` leads back to. It stops where a branch that was not sent could hold a later event.
    fn reachable(
        &self,
        segment: u32,
        wanted: &[OwnedEventId],
        mut sent: BTreeMap<OwnedEventId, Unverified>,
    ) -> Result<Vec<Unverified>> {
        let (view, ids): (_, BTreeSet<_>) = (self.view()?, sent.keys().cloned().collect());
        let mut frontier: Vec<_> = wanted.iter().filter_map(|id| sent.remove(id)).collect();
        let (mut taken, mut horizon) = (Vec::new(), 0);
        loop {
            frontier.sort_by_key(|event| event.claims().depth);
            let Some(event) = frontier.pop().filter(|event| event.claims().depth >= horizon) else { return Ok(taken) };
            for parent in &event.claims().prev_events {
                if view.lies_beyond(parent, segment)? {
                    continue;
                }
                frontier.extend(sent.remove(parent));
                if !ids.contains(parent) && !wanted.contains(parent) {
                    horizon = horizon.max(event.claims().depth.saturating_sub(1));
                }
            }
            taken.push(event);
        }
    }

    /// Fetches what judging `ancestor` needs, beyond what is stored and the `earlier` events of its round.
    async fn fetch_auth_and_state(&self, ancestor: &mut Ancestor, earlier: &mut Earlier) -> Result<()> {
        let Ancestor { pdu, blocker, state } = ancestor;
        if self.view()?.has_placed(&pdu.id)? {
            return Ok(());
        }
        let lacking =
            |ids: &[OwnedEventId], here: &BTreeSet<_>, has: fn(&OwnView<'_>, &OwnedEventId) -> Result<bool>| {
                let view = self.view()?;
                let lacks = |id: &OwnedEventId| Ok((!here.contains(id) && !has(&view, id)?).then(|| id.clone()));
                ids.iter().filter_map(|id| lacks(id).transpose()).collect::<Result<Vec<_>>>()
            };
        let vital = is_vital(&pdu.kind, pdu.state_key.as_deref());
        let mut grounded = lacking(&pdu.prev_events, &earlier.followable, |view, id| view.can_follow(id))?.is_empty();
        let mut stall = pdu.prev_events.iter().find_map(|id| earlier.stalled.get(id)).cloned();
        if blocker.is_none() && stall.is_none() && !grounded {
            let claimed = self.state_before(&pdu.id).await?;
            stall = self.stall(&claimed)?;
            *state = stall.is_none().then_some(claimed);
        }
        if let Some(stall) = stall {
            // It may take the place of what is missing, so the state after it is worth asking for.
            earlier.stalled.extend((!vital).then(|| (pdu.id.clone(), stall.clone())));
            blocker.get_or_insert(stall);
            return Ok(());
        }
        let unfounded = || lacking(&pdu.auth_events, &earlier.stored, |view, id| view.is_settled(id));
        if blocker.is_none()
            && !self
                .has_met_all(&Vec::from_iter(unfounded()?.into_iter().filter(|id| !earlier.followable.contains(id))))?
        {
            // A server gives none for an event that it has rejected. That event then waits, and holds up no other.
            let is_unknown = |error: &Error| error.peer_refusal().is_some_and(|refusal| refusal.status == 404);
            self.auth_chain(&pdu.id).await.or_else(|error| if is_unknown(&error) { Ok(()) } else { Err(error) })?;
        }
        if blocker.is_none() && unfounded()?.is_empty() {
            earlier.stored.insert(pdu.id.clone());
            grounded = true;
        } else {
            grounded &= !vital && !pdu.prev_events.is_empty();
        }
        earlier.followable.extend(grounded.then(|| pdu.id.clone()));
        Ok(())
    }
}
