//! Asking other servers for what a room lacks: its members, keys, single events, their content, and the past of a gap.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use ruma::{EventId, OwnedEventId, OwnedServerName, RoomId};
use weft_room::{DueEvent, KEY_EXPECTED_MS, Keyless, OwnView, PartialJoin};
use weft_store::{Error, Result, shell::Progress};

use super::{blanks, sources, through_any};
use crate::{
    FederationLayer,
    history::{
        backfill::fill_once,
        fetch::{Fetcher, KEY_PATIENCE},
    },
    keys::{
        keyring::{Need, is_met, stored_keys},
        search::{BackoffUse, Wanted, search},
    },
};

const SHORTEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Nothing works well in a room without its members, so they are asked for more often.
const LONGEST_WAIT_FOR_MEMBERS: Duration = Duration::from_secs(600);
const MEMBERS_AFTER_LEAVING_MS: u64 = 24 * 3600 * 1000;
/// In a room that we have left, a key is asked for until it has been missing this long. It is taken whenever it comes.
const KEYS_AFTER_LEAVING_MS: u64 = 24 * 3600 * 1000;
const SERVERS_FOR_MEMBERS: usize = 20;
const OTHERS_PER_ROUND: usize = 2;
pub(super) const SERVERS_FOR_AN_EVENT: usize = 2;
const EVENTS_PER_ROUND: usize = 100;
const CONCURRENT_EVENTS: usize = 8;
/// In a room that waits for more servers than this, keys that come one by one are gathered for [`GATHERING`].
const MANY_SERVERS: usize = 20;
const GATHERING: Duration = Duration::from_secs(1);
const LONGEST_GATHERING: Duration = Duration::from_secs(600);
/// How long the current state does without an event that may have come from inside a gap.
const STRAY_PATIENCE_MS: u64 = 600_000;

fn uptime_ms(hs: &FederationLayer) -> u64 {
    hs.rt.clock.uptime().as_millis() as u64
}

fn needs(keyless: &Keyless) -> Vec<Need> {
    keyless.keys.iter().map(|(id, at_ms)| Need { ids: vec![id.clone()], at_ms: *at_ms, for_event: true }).collect()
}

/// Asks for every key that the room waits for, and tries every kept event again, whether or not that is due.
pub(crate) async fn try_all_now(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    let (mut keyless, mut wanted) = (OwnView::required(hs, room)?.keyless()?, Wanted::default());
    for (server, keyless) in &keyless {
        needs(keyless).iter().for_each(|need| wanted.add(server, need));
    }
    search(hs, wanted, KEY_PATIENCE, BackoffUse::Insistent).await;
    keyless.retain(|(server, keyless)| needs(keyless).iter().any(|need| is_met(hs, server, need)));
    let arrived = Vec::from_iter(keyless.into_iter().map(|(server, _)| server));
    hs.room(room, move |room| room.keys_arrived(&arrived)).await?;
    retry_kept(hs, room).await?;
    super::settle(hs, room).await
}

/// Queues every event of which a copy waits for another try.
pub(super) async fn retry_kept(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    // They are taken in order only once all are queued.
    let _busy = hs.chores.lock(room.to_owned()).await;
    let mut cursor = None;
    loop {
        let due_events = OwnView::required(hs, room)?.retries(cursor, EVENTS_PER_ROUND)?;
        let Some(last) = due_events.last() else { return Ok(()) };
        cursor = Some((last.depth, last.id.clone()));
        let kept = Vec::from_iter(due_events.into_iter().filter(|due| due.json.is_some()).map(|due| due.id));
        hs.room(room, move |room| room.try_again(&kept)).await?;
    }
}

/// The uptimes at which each thing is next asked for. After a restart, all is asked for once.
#[derive(Default)]
pub(super) struct Schedule {
    /// The time at uptime zero, by the clock as it was in the first round.
    epoch_ms: Option<u64>,
    members: Duration,
    /// How many rounds for the members have failed.
    member_rounds: usize,
    /// Who was last asked for the members or for events, in vain.
    failed: BTreeSet<OwnedServerName>,
    keys: BTreeMap<OwnedServerName, Duration>,
    keys_taken: Option<Duration>,
    /// With the time of the news that it was planned for.
    events: Option<(u64, Duration)>,
    /// Where the last round of events ended.
    cursor: Option<(u64, OwnedEventId)>,
    gap: Duration,
    /// With the time of the newest blank event that it was planned for.
    blanks: (u64, Duration),
}

/// What one kind of round has left to do.
enum Next {
    Now,
    At(Duration),
    Never,
}

impl Schedule {
    /// A quarter of the time since `since_ms`, so that the end of an outage is noticed within a quarter of its length. A
    /// clock that is set meanwhile does not add to that time.
    fn pause(&self, hs: &FederationLayer, since_ms: u64) -> Duration {
        let steady_ms =
            self.epoch_ms.map(|epoch_ms| epoch_ms + uptime_ms(hs)).filter(|steady_ms| *steady_ms >= since_ms);
        let outage_ms = steady_ms.unwrap_or(hs.now_ms()).saturating_sub(since_ms);
        Duration::from_millis(outage_ms / 4).clamp(SHORTEST_WAIT, LONGEST_WAIT)
    }

    /// Does the first thing that is due.
    pub async fn run(&mut self, hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Progress> {
        self.epoch_ms.get_or_insert_with(|| hs.now_ms().saturating_sub(uptime_ms(hs)));
        let (mut keyless, has_left) = OwnView::required(hs, room).and_then(|it| Ok((it.keyless()?, it.has_left()?)))?;
        let awaited = BTreeSet::from_iter(keyless.iter().map(|(server, _)| server.clone()));
        let returned = hs.menders.watch(room, &awaited | &self.failed);
        keyless.retain(|(server, keyless)| {
            let is_sought = !has_left || hs.now_ms() < keyless.since_ms.saturating_add(KEYS_AFTER_LEAVING_MS);
            is_sought || needs(keyless).iter().any(|need| is_met(hs, server, need))
        });
        self.keys.extend(returned.iter().map(|server| (server.clone(), Duration::ZERO)));
        if !returned.is_disjoint(&self.failed) {
            (self.members, self.events) = (Duration::ZERO, self.events.map(|(news, _)| (news, Duration::ZERO)));
        }
        let (mut wake, mut pressing) = (None::<Duration>, false);
        for kind in 0..5 {
            let next = match kind {
                1 => self.keys(hs, room, &keyless).await?,
                _ if has_left => Next::Never,
                0 => self.members(hs, room).await?,
                2 => self.gap(hs, room).await?,
                3 => self.events(hs, room).await?,
                _ => self.blanks(hs, room).await?,
            };
            match next {
                Next::Now => return Ok(Progress::More),
                Next::At(at) => {
                    (wake, pressing) = (Some(wake.map_or(at, |wake| wake.min(at))), pressing || matches!(kind, 0 | 2))
                }
                Next::Never => {}
            }
        }
        let Some(wait) = wake.map(|wake| wake.saturating_sub(hs.rt.clock.uptime())) else {
            *self = Self::default();
            hs.menders.watch(room, awaited);
            return Ok(Progress::Idle);
        };
        // Keys and single events may never come, so waiting for them does not count as being busy.
        let busy = pressing && OwnView::required(hs, room)?.is_resident();
        Ok(if busy { Progress::Blocked(wait) } else { Progress::IdleFor(wait) })
    }

    async fn members(&mut self, hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Next> {
        let joins = OwnView::required(hs, room)?.partial_joins()?;
        let Some(latest_ms) = joins.iter().map(|(_, join)| join.since_ms).max() else {
            self.members = Duration::ZERO;
            return Ok(Next::Never);
        };
        // After a restart the waits double from the shortest, since the clock may have been set meanwhile.
        let doubled = |this: &Self| SHORTEST_WAIT * (1 << this.member_rounds.min(16));
        let wait = |this: &Self| this.pause(hs, latest_ms).min(doubled(this)).min(LONGEST_WAIT_FOR_MEMBERS);
        self.members = self.members.min(hs.rt.clock.uptime() + wait(self));
        if hs.rt.clock.uptime() < self.members {
            return Ok(Next::At(self.members));
        }
        self.failed.clear();
        let mut hopeful = OwnView::required(hs, room)?.is_resident();
        for (id, join) in &joins {
            // A silent server takes minutes, so the one that let us in is asked again after every few others.
            let mut servers = sources(hs, room, Some(&join.via), SERVERS_FOR_MEMBERS)?;
            if let Some(others) = servers.get_mut(1..).filter(|others| !others.is_empty()) {
                others.rotate_left(self.member_rounds * OTHERS_PER_ROUND % others.len());
            }
            servers.truncate(1 + OTHERS_PER_ROUND);
            let Err(error) = through_any(hs, room, &servers, |fetcher| complete(fetcher, id, join)).await else {
                return Ok(Next::Now);
            };
            hopeful |= error.is_transient() && hs.now_ms() < latest_ms + MEMBERS_AFTER_LEAVING_MS;
            self.failed.extend(servers);
        }
        self.member_rounds += 1;
        // Servers tell nothing to one that has left. A new join wakes the room again.
        if !hopeful {
            return Ok(Next::Never);
        }
        self.members = hs.rt.clock.uptime() + wait(self);
        Ok(Next::Now)
    }

    async fn keys(
        &mut self,
        hs: &Arc<FederationLayer>,
        room: &RoomId,
        keyless: &[(OwnedServerName, Keyless)],
    ) -> Result<Next> {
        let (now, view) = (hs.rt.clock.uptime(), OwnView::required(hs, room)?);
        let (mut arrived, mut plan) = (Vec::new(), BTreeMap::new());
        let is_retrying = view.retrying_since_ms()?.is_some();
        for (server, keyless) in keyless {
            let due = self.keys.get(server).copied().unwrap_or(now + SHORTEST_WAIT);
            // A copy whose check was cut short waits for another try. Its key must still count as expected.
            let may_be_needed = is_retrying && hs.now_ms() < keyless.since_ms.saturating_add(KEY_EXPECTED_MS);
            let is_idle = due <= now && !may_be_needed && !view.waits_for(server)?;
            if is_idle || needs(keyless).iter().any(|need| is_met(hs, server, need)) {
                arrived.push(server.clone());
            }
            plan.insert(server.clone(), due);
        }
        let gathering = self.gathering_until(&view, keyless.len())?.filter(|until| now < *until);
        drop(view);
        self.keys = plan;
        if !arrived.is_empty() {
            if let Some(until) = gathering {
                return Ok(Next::At(until));
            }
            self.keys_taken = Some(now);
            return hs.room(room, move |room| room.keys_arrived(&arrived)).await.map(|()| Next::Now);
        }
        if self.keys.values().any(|due| *due <= now) {
            let (mut wanted, mut doubted) = (Wanted::default(), Vec::new());
            for ((server, keyless), due) in
                keyless.iter().zip(Vec::from_iter(keyless.iter().map(|(it, _)| self.keys[it])))
            {
                let wait = self.pause(hs, keyless.since_ms);
                // Those that are nearly due go along, so that a notary gets few batches.
                if due <= now + wait / 4 {
                    needs(keyless).iter().for_each(|need| wanted.add(server, need));
                    self.keys.insert(server.clone(), now + wait);
                    doubted.extend((!stored_keys(&hs.reader(), server, false)?.is_empty()).then(|| server.clone()));
                }
            }
            search(hs, wanted, Duration::ZERO, BackoffUse::Routine).await;
            if !doubted.is_empty() {
                return hs.room(room, move |room| room.doubt_copies(&doubted)).await.map(|()| Next::Now);
            }
        }
        Ok(self.keys.values().min().copied().map_or(Next::Never, Next::At))
    }

    /// Keys that come one by one are gathered, for the longer the more a rework costs.
    fn gathering_until(&self, view: &OwnView<'_>, servers: usize) -> Result<Option<Duration>> {
        let least = if servers > MANY_SERVERS { GATHERING } else { Duration::ZERO };
        let wait = Duration::from_millis(view.provisional_events()?).clamp(least, LONGEST_GATHERING);
        Ok(self.keys_taken.map(|taken| taken + wait))
    }

    /// Backfills until it is known whether a late event came from inside a gap.
    async fn gap(&mut self, hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Next> {
        let stray = OwnView::required(hs, room)?.pressing_stray()?;
        let Some((segment, since_ms)) = stray else { return Ok(Next::Never) };
        let waited_ms = || hs.moment().steady_ms.saturating_sub(since_ms);
        if let Some(segment) = segment.filter(|_| waited_ms() < STRAY_PATIENCE_MS) {
            if hs.rt.clock.uptime() < self.gap {
                return Ok(Next::At(self.gap));
            }
            match fill_once(hs, room, segment).await {
                Ok(()) => return Ok(Next::Now),
                Err(error) if error.is_transient() => {
                    self.gap = hs.rt.clock.uptime() + Duration::from_millis(waited_ms() / 4).max(SHORTEST_WAIT);
                    return Ok(Next::At(self.gap));
                }
                Err(_) => {}
            }
        }
        hs.room(room, move |room| room.admit_strays(Some(since_ms))).await.map(|()| Next::Now)
    }

    /// Asks for whole copies of events that came redacted, at doubling intervals.
    async fn blanks(&mut self, hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Next> {
        let blanks = OwnView::required(hs, room)?.blanks()?;
        let Some(newest_ms) = blanks.iter().map(|(blank, _)| blank.since_ms).max() else { return Ok(Next::Never) };
        if self.blanks.0 == newest_ms && hs.rt.clock.uptime() < self.blanks.1 {
            return Ok(Next::At(self.blanks.1));
        }
        blanks::ask_for(hs, room).await?;
        self.blanks = (newest_ms, hs.rt.clock.uptime() + 4 * self.pause(hs, newest_ms));
        Ok(Next::Now)
    }

    async fn events(&mut self, hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Next> {
        let (now, since_ms) = (hs.rt.clock.uptime(), OwnView::required(hs, room)?.retrying_since_ms()?);
        let Some(since_ms) = since_ms else { return Ok(Next::Never) };
        let due = match self.events {
            Some((news, due)) if news == since_ms => due,
            Some((_, due)) if due > now => due.min(now + SHORTEST_WAIT),
            _ => now + SHORTEST_WAIT,
        };
        self.events = Some((since_ms, due));
        if now < due {
            return Ok(Next::At(due));
        }
        let view = OwnView::required(hs, room)?;
        let due_events = view.retries(self.cursor.take(), EVENTS_PER_ROUND)?;
        self.cursor = due_events.get(EVENTS_PER_ROUND - 1).map(|last| (last.depth, last.id.clone()));
        let (mut here, mut absent) = (Vec::new(), Vec::new());
        for due in due_events {
            if view.has_met(&due.id)? { here.push(due.id) } else { absent.push(due) }
        }
        drop(view);
        let fruitful = self.fetch_absent(hs, room, absent).await?;
        hs.room(room, move |room| room.try_again(&here)).await?;
        let since_ms = OwnView::required(hs, room)?.retrying_since_ms()?.unwrap_or(since_ms);
        let wait = if fruitful { Duration::ZERO } else { self.pause(hs, since_ms) };
        self.events = Some((since_ms, hs.rt.clock.uptime() + wait));
        Ok(Next::Now)
    }

    /// Says whether any came that does not just lead to another.
    async fn fetch_absent(
        &mut self,
        hs: &Arc<FederationLayer>,
        room: &RoomId,
        mut absent: Vec<DueEvent>,
    ) -> Result<bool> {
        let Some(first) = absent.first() else { return Ok(false) };
        let servers = sources(hs, room, first.source.as_deref(), SERVERS_FOR_AN_EVENT)?;
        let ids = Vec::from_iter(absent.iter().map(|due| due.id.clone()));
        for server in servers {
            let fetcher = Fetcher::new(hs, &server, room)?;
            let asks: Vec<_> = absent.iter().map(|due| fetcher.event(due.id.clone())).collect();
            let answers: Vec<_> = stream::iter(asks).buffered(CONCURRENT_EVENTS).collect().await;
            self.failed.extend(answers.iter().any(Result::is_err).then(|| server.clone()));
            fetcher.store_outliers(answers.into_iter().flatten().flatten().collect()).await?;
            let view = OwnView::required(hs, room)?;
            absent.retain(|due| !view.has_met(&due.id).unwrap_or(false));
        }
        let view = OwnView::required(hs, room)?;
        ids.iter().try_fold(false, |any, id| Ok(any || view.has_met(id)? && !view.is_stalled(id)?))
    }
}

/// Fetches the state before a partial-state join. Every server in the room knows its parent, but it may not have the join.
async fn complete(fetcher: Fetcher<'_>, id: &EventId, join: &PartialJoin) -> Result<()> {
    let mut found = None;
    if let [parent] = join.parents.as_slice() {
        match fetcher.state_before(parent).await {
            Ok(state) => {
                fetcher.obtain(parent).await?;
                found = fetcher.view()?.has(parent)?.then(|| (state, Some(parent.clone())));
            }
            Err(error @ Error::Peer(_)) if !error.is_transient() => {}
            Err(error) => return Err(error),
        }
    }
    let (state, parent) = match found {
        Some(found) => found,
        None => (fetcher.state_before(id).await?, None),
    };
    let (hs, room, id) = (fetcher.hs, fetcher.room, id.to_owned());
    let mut remainder = hs.room(room, move |room| room.complete_join(&id, &state, parent.as_deref())).await?;
    while let Some(rest) = remainder {
        remainder = hs.room(room, move |room| room.continue_join(rest)).await?;
    }
    Ok(())
}
