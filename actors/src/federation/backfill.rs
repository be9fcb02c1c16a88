//! Fetching a room's past from other servers, as a client scrolls into it or jumps to a date.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, RoomId, UInt,
    api::{
        self,
        federation::{backfill::get_backfill, event::get_event_by_timestamp},
    },
};

use super::{fetch::Fetcher, keyring::is_worth_waiting, request, verify::verify_each};
use crate::{
    Error, Homeserver, Hs, Result,
    db::Direction,
    room::{Ancestor, Dated, Pdu, RoomView, ServerView, Unverified, Viewer, sort_topologically, version},
    shell::KeyedLock,
};

const EVENTS_PER_ROUND: u32 = 100;
const ROUNDS_PER_PAGE: usize = 10;
const ROUNDS_PER_JUMP: usize = 100;
const MAX_SERVERS: usize = 5;
/// How long a client is kept waiting. The round under way goes on without it.
const PATIENCE: Duration = Duration::from_secs(15);
/// For this long after nobody could fill a hole, paging steps over it.
const REST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Backfills {
    running: KeyedLock<OwnedRoomId>,
    failed: Mutex<BTreeMap<(OwnedRoomId, u32), Duration>>,
}

impl Backfills {
    pub(crate) fn has_failed(&self, hs: &Homeserver, room: &RoomId, segment: u32) -> bool {
        let mut failed = self.failed.lock();
        failed.retain(|_, at| hs.rt.clock.uptime() < *at + REST);
        failed.contains_key(&(room.to_owned(), segment))
    }
}

/// Fills the holes that a page of `limit` events would meet, as far as that can be done soon.
pub async fn fill_page(
    hs: &Hs,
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
pub async fn event_at(hs: &Hs, viewer: &Viewer, room: &RoomId, ts: u64, direction: Direction) -> Result<Dated> {
    let here = || RoomView::open(hs, viewer, room)?.nearest(ts, direction);
    let (mut best, doubtful) = here()?;
    if doubtful
        && let Ok(Some(theirs)) = hs.rt.clock.timeout(PATIENCE, ask_for_date(hs, room, ts, direction)).await
        && best.as_ref().is_none_or(|ours| theirs.id != ours.id && theirs.ts.abs_diff(ts) <= ours.ts.abs_diff(ts))
    {
        // The client will ask for the event's context next, so it has to be in the log.
        let hole = || {
            let view = ServerView::required(hs, room)?;
            if view.has_logged(&theirs.id)? { Ok(None) } else { view.hole_at(theirs.ts) }
        };
        hs.rt.clock.timeout(PATIENCE, fill_while(hs, room, ROUNDS_PER_JUMP, hole)).await.unwrap_or(Ok(()))?;
        best = if hole()?.is_none() { here()?.0 } else { Some(theirs) };
    }
    best.ok_or_else(|| Error::not_found("There is no event on that side of that time."))
}

async fn ask_for_date(hs: &Hs, room: &RoomId, ts: u64, direction: Direction) -> Option<Dated> {
    let forward = direction == Direction::Forward;
    let dir = if forward { api::Direction::Forward } else { api::Direction::Backward };
    let servers = ServerView::required(hs, room).ok()?.peers(MAX_SERVERS).ok()?;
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
async fn fill_while(hs: &Hs, room: &RoomId, rounds: usize, hole: impl Fn() -> Result<Option<u32>>) -> Result<()> {
    for _ in 0..rounds {
        if hole()?.is_none() {
            break;
        }
        let running = hs.backfills.running.lock(room.to_owned()).await;
        let Some(segment) = hole()?.filter(|segment| !hs.backfills.has_failed(hs, room, *segment)) else { break };
        let (this, room) = (hs.clone(), room.to_owned());
        let round = hs.rt.tasks.detached(async move {
            let _running = running;
            round(&this, &room, segment).await
        });
        round.await.ok_or_else(|| Error::invariant("a backfill panicked"))??;
    }
    Ok(())
}

async fn round(hs: &Hs, room: &RoomId, segment: u32) -> Result<()> {
    let view = ServerView::required(hs, room)?;
    let (rules, wanted, servers) = (version::rules(view.version())?, view.wanted(segment)?, view.peers(MAX_SERVERS)?);
    drop(view);
    for origin in &servers {
        match (Fetcher { hs, origin, room, rules: rules.clone() }).backfill(segment, &wanted).await {
            Ok(()) => return Ok(()),
            Err(error) => {
                hs.metrics.note(&error);
                tracing::info!(%room, %origin, %error, "could not backfill");
            }
        }
    }
    hs.backfills.failed.lock().insert((room.to_owned(), segment), hs.rt.clock.uptime());
    Ok(())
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
        let claims: Vec<Pdu> = events.iter().map(|event| event.claims().clone()).collect();
        let (mut pdus, mut verified) = (Vec::new(), BTreeSet::new());
        for (claims, outcome) in claims.into_iter().zip(verify_each(self.hs, events, &self.rules).await) {
            match outcome {
                Ok(pdu) => {
                    verified.insert(pdu.id.clone());
                    pdus.push(pdu);
                }
                Err(error) if is_worth_waiting(self.hs, &error) && !self.view()?.has(&claims.id)? => return Err(error),
                Err(_) => pdus.push(claims),
            }
        }

        let (mut ancestors, mut usable) = (Vec::new(), BTreeSet::new());
        for pdu in sort_topologically(pdus) {
            let mut ancestor = Ancestor { usable: verified.contains(&pdu.id), state: None, pdu };
            if ancestor.usable && !self.view()?.has_placed(&ancestor.pdu.id)? {
                self.ground(&mut ancestor, &usable).await?;
            }
            usable.extend(ancestor.usable.then(|| ancestor.pdu.id.clone()));
            ancestors.push(ancestor);
        }
        self.hs.room_patiently(self.room, move |room| room.fill(segment, &ancestors)).await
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
    async fn ground(&self, ancestor: &mut Ancestor, earlier: &BTreeSet<OwnedEventId>) -> Result<()> {
        let lacks = |ids: &[OwnedEventId], has: fn(&ServerView<'_>, &OwnedEventId) -> Result<bool>| -> Result<bool> {
            let view = self.view()?;
            ids.iter().try_fold(false, |lacks, id| Ok(lacks || !(earlier.contains(id) || has(&view, id)?)))
        };
        let pdu = &ancestor.pdu;
        if lacks(&pdu.prev_events, |view, id| view.has_placed(id))? {
            ancestor.state = Some(self.state_before(&pdu.id).await?);
        }
        if lacks(&pdu.auth_events, |view, id| view.has(id))? {
            self.auth_chain(&pdu.id).await?;
            ancestor.usable = !lacks(&pdu.auth_events, |view, id| view.has(id))?;
        }
        Ok(())
    }
}
