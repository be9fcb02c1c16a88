//! One actor per pusher, which sends each unread notification once, and a room's in order but for one that
//! the gateway [fails](super::jam).
//!
//! What is owed is whatever is unread past the pusher's cursor. So an event that is read or redacted while the gateway is
//! down, or whose room is left, is never pushed.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    ops::ControlFlow,
    sync::Arc,
};

use async_trait::async_trait;
use ruma::{OwnedRoomId, RoomId};
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;
use weft_accounts::pusher_records::{BADGES, CURSORS, Cursor, PUSHERS, Pusher, by, remove};
use weft_event::Membership;
use weft_room::{LogPos, RoomView, Standing, Viewer, standing};
use weft_store::{
    Error, Result,
    db::{Position, Reader, Stamped},
    shell::{Progress, Work},
};

use super::{
    audience::Cleared,
    counter::whole_tally,
    evaluator::Evaluator,
    gateway::{self, Alert, Outcome},
    jam::{Jam, SHORTEST_PAUSE},
    pushers::PusherId,
};
use crate::SyncLayer;

pub(super) struct Sender {
    id: PusherId,
    /// The rooms whose cursor may have to move. Each step serves the first, and puts it last if it has more.
    behind: VecDeque<OwnedRoomId>,
    jam: Option<Jam>,
    /// The events past the cursors that were pushed during a jam.
    overtaken: BTreeSet<String>,
    /// A place at the gateway that it has waited for.
    place: Option<OwnedSemaphorePermit>,
}

/// One room, as one pusher finds it.
#[derive(Default)]
struct RoomScan {
    is_unread: bool,
    alert: Option<Alert>,
    /// Where the cursor goes once `alert` is dealt with, if it moves.
    moves_to: Option<Option<Cursor>>,
    /// What holds then, if nothing else is owed.
    cleared: Option<Cleared>,
}

/// The first notification of a joined room from `start` on that is not skipped. The cursor moves only if it must.
fn scan_log(
    hs: &Arc<SyncLayer>,
    view: &RoomView<'_>,
    (cursor, named): (LogPos, Position),
    cleared: Option<Cleared>,
    skips: impl Fn(&str) -> bool,
) -> Result<RoomScan> {
    let (tally, start) = (whole_tally(hs, view)?, cleared.as_ref().map_or(cursor, |cleared| cleared.end.max(cursor)));
    let (places, mut owed) = (tally.unread.places(), Vec::new());
    let mut must_move = cleared.is_some_and(|cleared| cleared.named != named || !cleared.is_judged_like(&tally));
    for pos in places.from(start) {
        must_move = true;
        view.notifiable_events(&hs.push.gists, pos..pos.next(), &mut 1, |event| {
            owed.extend((!skips(event.id().as_str())).then(|| (pos, event.id().to_owned())));
            Ok(ControlFlow::Continue(()))
        })?;
        if owed.len() == 2 {
            break;
        }
    }
    let alert = owed.first().and_then(|(pos, id)| Some((tally.unread.verdict(*pos)?, id))).map(|(verdict, id)| {
        let (event, actions) = (view.event::<Value>(id)?, tally.evaluator.actions(verdict)?);
        let event = weft_store::json::loosely(event.json().get());
        Alert::new(view.parts().1, event, actions, |kind, key, field| view.state_text(kind, key, field))
    });
    let end = owed.get(1).map_or(view.reach().end, |(next, _)| *next).max(start);
    Ok(RoomScan {
        is_unread: !places.is_empty(),
        alert: alert.transpose()?,
        moves_to: (must_move && end != cursor).then_some(Some(Cursor::Before(end))),
        cleared: (owed.len() < 2).then(|| Cleared {
            end,
            rules: tally.evaluator.clone(),
            threads: tally.threads,
            members: tally.members,
            named,
            is_behind: false,
        }),
    })
}

pub(super) fn previewed(standing: &Standing, kind: &str, key: &str, field: &str) -> Option<String> {
    let mut events = standing.preview.iter().filter_map(|json| serde_json::from_str::<Value>(json).ok());
    Some(
        events.find(|event| event["type"] == kind && event["state_key"] == key)?["content"][field].as_str()?.to_owned(),
    )
}

#[expect(clippy::disallowed_methods, reason = "it acts for a user who set this up")]
fn scan(
    hs: &Arc<SyncLayer>,
    reader: &Reader,
    id: &PusherId,
    pusher: &Pusher,
    room: &RoomId,
    skips: impl Fn(&str) -> bool,
) -> Result<RoomScan> {
    let viewer = Viewer::new(id.user.clone(), pusher.device.clone());
    let cursor = CURSORS.of(&id.user).get(reader, (by(&id.key), room))?;
    let gone = RoomScan { moves_to: cursor.map(|_| None), ..RoomScan::default() };
    let Some(Stamped { at, value: standing }) = standing(reader, &id.user, room)? else { return Ok(gone) };
    if standing.membership == Membership::Join
        && let Some(view) = RoomView::at(hs, reader.clone(), &viewer, room, Some(&standing))?
    {
        let start = if let Some(Cursor::Before(pos)) = cursor { pos } else { view.mark_at(pusher.since)?.end };
        let cleared = hs.push.audience.lock().watch(id).and_then(|watch| watch.cleared.get(room).cloned());
        return scan_log(hs, &view, (start, at), cleared, skips);
    }
    if standing.membership != Membership::Invite {
        return Ok(gone);
    }
    // An invite that does not notify moves the cursor too, so that a change of rules does not push it.
    let is_new = cursor != Some(Cursor::Invite(standing.ts)) && cursor != Some(Cursor::InviteStored(at));
    let moves_to = is_new.then_some(Some(Cursor::Invite(standing.ts)));
    let Some((event, actions)) =
        Evaluator::of(hs, reader, &id.user, None)?.invite(hs, reader, &viewer, room, &standing)?
    else {
        return Ok(RoomScan { moves_to, ..RoomScan::default() });
    };
    let alert = (is_new && at > pusher.since && !skips(standing.event_id.as_str()))
        .then(|| Alert::new(&id.user, event, actions, |kind, key, field| Ok(previewed(&standing, kind, key, field))));
    Ok(RoomScan { is_unread: true, alert: alert.transpose()?, moves_to, cleared: None })
}

/// What one step has to work with.
struct Survey {
    pusher: Pusher,
    /// How many rooms have unread notifications, and how many the gateway knows of.
    badge: u64,
    told: Option<u64>,
    next: RoomScan,
    /// During a jam, a notification to try beside it.
    other: Option<Alert>,
}

/// Tells one push from another.
fn name(alert: Option<&Alert>, badge: u64) -> String {
    alert.map_or_else(|| badge.to_string(), |alert| alert.id().to_owned())
}

impl Sender {
    /// Brings the badge up to date, and looks at the next room. `None` if the pusher is gone.
    fn survey(&mut self, hs: &Arc<SyncLayer>) -> Result<Option<Survey>> {
        let stale = hs.push.audience.lock().watch(&self.id).map(|watch| {
            watch.is_reading = true;
            mem::take(&mut watch.stale)
        });
        let (reader, stale) = (hs.reader(), stale.unwrap_or_default());
        let is_overtaken = |event: &str| self.overtaken.contains(event);
        let scans = PUSHERS.of(&self.id.user).get(&reader, by(&self.id.key)).and_then(|pusher| {
            let Some(pusher) = pusher else { return Ok(None) };
            let rooms = stale.iter().chain(self.behind.front().filter(|room| !stale.contains(*room)));
            let scans = rooms.map(|room| Ok((room.clone(), scan(hs, &reader, &self.id, &pusher, room, is_overtaken)?)));
            let scans = scans.collect::<Result<Vec<_>>>()?;
            Ok(Some((pusher, scans)))
        });
        let mut audience = hs.push.audience.lock();
        let Some(watch) = audience.watch(&self.id) else { return Ok(None) };
        watch.is_reading = false;
        let Some((pusher, scans)) = scans.inspect_err(|_| watch.stale.extend(stale))? else { return Ok(None) };
        let mut next = RoomScan::default();
        for (room, mut scan) in scans {
            if scan.alert.is_none() && scan.cleared.is_none() {
                watch.cleared.remove(&room);
            } else if scan.moves_to.is_none() {
                watch.cleared.extend(scan.cleared.take().map(|cleared| (room.clone(), cleared)));
            } else if let Some(cleared) = watch.cleared.get_mut(&room) {
                cleared.is_behind = true;
            }
            if scan.moves_to.is_some() && !self.behind.contains(&room) {
                self.behind.push_back(room.clone());
            }
            if scan.is_unread {
                watch.unread.insert(room.clone())
            } else {
                watch.unread.remove(&room)
            };
            if self.behind.front() == Some(&room) {
                next = scan;
            }
        }
        let badge = watch.unread.len() as u64;
        drop(audience);
        self.jam.take_if(|jam| jam.head != name(next.alert.as_ref(), badge) || jam.set_ms != pusher.set_ms);
        let (told, other) =
            (BADGES.of(&self.id.user).get(&reader, by(&self.id.key))?, self.other(hs, &reader, &pusher)?);
        Ok(Some(Survey { pusher, badge, told, next, other }))
    }

    /// Surveys on this thread, unless that turns out to be heavy.
    async fn survey_in_turn(&mut self, hs: &Arc<SyncLayer>) -> Result<Option<Survey>> {
        let turn = hs.push.take_turn().await?;
        if let Some(survey) = hs.if_light(|| self.survey(hs)) {
            return survey;
        }
        drop(turn);
        let (this, mut sender) = (hs.clone(), mem::replace(self, Self::new(self.id.clone())));
        let surveyed = hs.rt.tasks.blocking(move || (sender.survey(&this), sender)).await;
        let (survey, sender) = surveyed.ok_or_else(|| Error::invariant("a pusher panicked"))?;
        *self = sender;
        survey
    }

    fn other(&self, hs: &Arc<SyncLayer>, reader: &Reader, pusher: &Pusher) -> Result<Option<Alert>> {
        let Some(jam) = &self.jam else { return Ok(None) };
        let skips = |event: &str| self.overtaken.contains(event) || jam.has_tried(event);
        let alerts = self.behind.iter().map(|room| Ok(scan(hs, reader, &self.id, pusher, room, skips)?.alert));
        alerts.filter_map(Result::transpose).next().transpose()
    }

    /// Stores where a room's cursor moves to, the badge that the gateway now knows, and the end of a rejected key.
    async fn record(
        &self,
        hs: &SyncLayer,
        pusher: &Pusher,
        cursor: Option<(OwnedRoomId, Option<Cursor>)>,
        badge: Option<u64>,
        outcome: Outcome,
    ) -> Result<()> {
        if cursor.is_none() && badge.is_none() && outcome != Outcome::KeyRejected {
            return Ok(());
        }
        let (key, since) = (self.id.key.clone(), pusher.since);
        let turn = hs.user(&self.id.user, move |txn, user| {
            if PUSHERS.of(user).get(txn, by(&key))?.is_none_or(|now| now.since != since) {
                return Ok(());
            }
            match cursor {
                Some((room, Some(cursor))) => CURSORS.of(user).put(txn, (by(&key), room), &cursor),
                Some((room, None)) => CURSORS.of(user).delete(txn, (by(&key), room)),
                None => {}
            }
            badge.iter().for_each(|badge| BADGES.of(user).put(txn, by(&key), badge));
            if outcome == Outcome::KeyRejected { remove(txn, user, &key) } else { Ok(()) }
        });
        turn.await
    }

    /// The second half of a round of a jam. Without `other`, it only sets the badge.
    async fn overtake(
        &mut self,
        hs: &SyncLayer,
        pusher: &Pusher,
        badge: u64,
        other: Option<Alert>,
    ) -> Result<Progress> {
        let (name, is_alert) = (name(other.as_ref(), badge), other.is_some());
        let (outcome, jam) = (gateway::notify(hs, pusher, badge, other).await, self.jam.as_mut());
        let jam = jam.ok_or_else(|| Error::invariant("a push overtook nothing"))?;
        match outcome {
            Ok(outcome) if is_alert || outcome != Outcome::Refused => {
                if is_alert {
                    self.overtaken.insert(name);
                }
                if is_alert && outcome == Outcome::Done {
                    jam.other_was_taken();
                }
                self.record(hs, pusher, None, (outcome == Outcome::Done).then_some(badge), outcome).await?;
                Ok(Progress::More)
            }
            _ => {
                jam.other_failed(name, hs.rt.clock.uptime());
                Ok(Progress::Blocked(SHORTEST_PAUSE))
            }
        }
    }
}

#[async_trait]
impl Work for Sender {
    type Layer = SyncLayer;
    type Key = PusherId;

    fn new(id: PusherId) -> Self {
        Self { id, behind: VecDeque::new(), jam: None, overtaken: BTreeSet::new(), place: None }
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        let mut place = self.place.take();
        let Some(Survey { pusher, badge, told, next, other }) = self.survey_in_turn(hs).await? else {
            *self = Self::new(self.id.clone());
            return Ok(Progress::Idle);
        };
        let RoomScan { alert, moves_to, cleared, .. } = next;
        // An app that has only just set its pusher has the badge from its own sync.
        let is_badge_wrong = told.is_some_and(|told| told != badge);
        let has_other = self
            .jam
            .as_ref()
            .is_some_and(|jam| other.is_some() || is_badge_wrong && !jam.has_tried(&name(None, badge)));
        let wait = self.jam.as_ref().map(|jam| jam.wait(hs.rt.clock.uptime()));
        if let Some(wait) = wait.filter(|wait| !wait.is_zero() && !has_other) {
            return Ok(Progress::IdleFor(wait));
        }
        let (room, head, alerted) = (self.behind.front().cloned(), name(alert.as_ref(), badge), alert.is_some());
        let tells = alerted || (room.is_none() && is_badge_wrong);
        if tells && place.is_none() {
            let places = hs.push.gateways.places(&pusher);
            place = places.clone().try_acquire_owned().ok();
            if place.is_none() {
                // The event may be read or redacted during the wait, so the next step looks again.
                self.place = places.acquire_owned().await.ok();
                return Ok(Progress::More);
            }
        }
        let outcome = match if tells { gateway::notify(hs, &pusher, badge, alert).await } else { Ok(Outcome::Done) } {
            Ok(outcome) => outcome,
            Err(error) => {
                hs.metrics.note(&error);
                let now = hs.rt.clock.uptime();
                if !self.jam.get_or_insert_with(|| Jam::new(head, pusher.set_ms, now)).head_failed(now) {
                    tracing::info!(to = %self.id, %error, "will try again");
                    let paused = Ok(Progress::Blocked(SHORTEST_PAUSE));
                    return if has_other { self.overtake(hs, &pusher, badge, other).await } else { paused };
                }
                tracing::warn!(to = %self.id, %error, "gave up a notification, since the gateway takes the others");
                Outcome::Refused
            }
        };
        self.jam = None;
        drop(place);
        let knows = if alerted { outcome == Outcome::Done } else { tells || (told.is_none() && room.is_none()) };
        self.record(hs, &pusher, room.zip(moves_to), knows.then_some(badge), outcome).await?;
        let Some(room) = self.behind.pop_front() else {
            self.overtaken.clear();
            return Ok(Progress::Idle);
        };
        match cleared {
            Some(cleared) => {
                drop(hs.push.audience.lock().watch(&self.id).map(|watch| watch.cleared.insert(room, cleared)))
            }
            None => self.behind.extend(alerted.then_some(room)),
        }
        let is_done = self.behind.is_empty() && self.overtaken.is_empty() && (knows || told == Some(badge));
        Ok(if is_done { Progress::Idle } else { Progress::More })
    }
}
