//! One actor per pusher, which sends each unread notification once, and a room's in order.
//!
//! What is owed is whatever is unread past the pusher's cursor. So an event that is read or redacted while the gateway is
//! down, or whose room is left, is never pushed.

use std::{collections::VecDeque, mem, sync::Arc};

use async_trait::async_trait;
use ruma::{OwnedRoomId, RoomId};
use serde_json::Value;
use weft_accounts::pusher_records::{BADGES, CURSORS, Cursor, PUSHERS, Pusher, by, remove};
use weft_event::Membership;
use weft_room::{RoomView, Standing, Viewer, standing};
use weft_store::{
    Error, Result,
    db::{Reader, Stamped},
    shell::{Progress, Work},
};

use super::{
    evaluator::Evaluator,
    gateway::{self, Alert, Outcome},
    pushers::PusherId,
    unread::tally,
};
use crate::SyncLayer;

pub(super) struct Sender {
    id: PusherId,
    /// The rooms whose cursor may have to move. Each step serves the first, and puts it last if it has more.
    behind: VecDeque<OwnedRoomId>,
}

/// One room, as one pusher finds it.
#[derive(Default)]
struct RoomScan {
    unread: u64,
    alert: Option<Alert>,
    /// Where the cursor goes once `alert` is dealt with, if it moves.
    moves_to: Option<Option<Cursor>>,
}

fn previewed(standing: &Standing, kind: &str, key: &str, field: &str) -> Option<String> {
    let mut events = standing.preview.iter().filter_map(|json| serde_json::from_str::<Value>(json).ok());
    Some(
        events.find(|event| event["type"] == kind && event["state_key"] == key)?["content"][field].as_str()?.to_owned(),
    )
}

#[expect(clippy::disallowed_methods, reason = "it acts for a user who set this up")]
fn scan(hs: &SyncLayer, reader: &Reader, id: &PusherId, pusher: &Pusher, room: &RoomId) -> Result<RoomScan> {
    let viewer = Viewer::new(id.user.clone(), pusher.device.clone());
    let cursor = CURSORS.of(&id.user).get(reader, (by(&id.key), room))?;
    let gone = RoomScan { moves_to: cursor.map(|_| None), ..RoomScan::default() };
    let Some(Stamped { at, value: standing }) = standing(reader, &id.user, room)? else { return Ok(gone) };
    if standing.membership == Membership::Join
        && let Some(view) = RoomView::at(hs, reader.clone(), &viewer, room, Some(&standing))?
    {
        let start = if let Some(Cursor::Before(pos)) = cursor { pos } else { view.mark_at(pusher.since)?.end };
        let tally = tally(hs, &view)?;
        let mut owed = tally.events.iter().filter(|unread| unread.pos >= start);
        let alert = owed.next().map(|unread| {
            let event = weft_store::json::loosely(view.event::<Value>(&unread.id)?.json().get());
            Alert::new(&id.user, event, unread.actions.clone(), |kind, key, field| view.state_text(kind, key, field))
        });
        let end = owed.next().map_or(view.reach().end, |next| next.pos);
        let moves_to = (end != start).then_some(Some(Cursor::Before(end)));
        return Ok(RoomScan { unread: tally.events.len() as u64, alert: alert.transpose()?, moves_to });
    }
    let Some((event, actions)) = Evaluator::of(hs, reader, &id.user)?.invite(hs, reader, &viewer, room, &standing)?
    else {
        return Ok(gone);
    };
    let owed = at > pusher.since && cursor != Some(Cursor::Invite(at));
    let alert = owed
        .then(|| Alert::new(&id.user, event, actions, |kind, key, field| Ok(previewed(&standing, kind, key, field))));
    Ok(RoomScan { unread: 1, alert: alert.transpose()?, moves_to: owed.then_some(Some(Cursor::Invite(at))) })
}

impl Sender {
    /// Brings the badge up to date, and looks at the next room. `None` if the pusher is gone.
    fn survey(&mut self, hs: &SyncLayer) -> Result<Option<(Pusher, u64, RoomScan)>> {
        let stale = hs.push.audience.lock().watch(&self.id).map(|watch| mem::take(&mut watch.stale));
        let (reader, stale) = (hs.reader(), stale.unwrap_or_default());
        let scans = PUSHERS.of(&self.id.user).get(&reader, by(&self.id.key)).and_then(|pusher| {
            let Some(pusher) = pusher else { return Ok(None) };
            let rooms = stale.iter().chain(self.behind.front().filter(|room| !stale.contains(*room)));
            let scans = rooms.map(|room| Ok((room.clone(), scan(hs, &reader, &self.id, &pusher, room)?)));
            let scans = scans.collect::<Result<Vec<_>>>()?;
            Ok(Some((pusher, scans)))
        });
        let mut audience = hs.push.audience.lock();
        let Some(watch) = audience.watch(&self.id) else { return Ok(None) };
        let Some((pusher, scans)) = scans.inspect_err(|_| watch.stale.extend(stale))? else { return Ok(None) };
        let mut due = RoomScan::default();
        for (room, scan) in scans {
            if scan.moves_to.is_some() && !self.behind.contains(&room) {
                self.behind.push_back(room.clone());
            }
            match scan.unread {
                0 => watch.unread.remove(&room),
                unread => watch.unread.insert(room.clone(), unread),
            };
            if self.behind.front() == Some(&room) {
                due = scan;
            }
        }
        Ok(Some((pusher, watch.unread.values().sum(), due)))
    }
}

#[async_trait]
impl Work for Sender {
    type Layer = SyncLayer;
    type Key = PusherId;

    fn new(id: PusherId) -> Self {
        Self { id, behind: VecDeque::new() }
    }

    async fn step(&mut self, hs: &Arc<SyncLayer>) -> Result<Progress> {
        let (this, mut sender) = (hs.clone(), mem::replace(self, Self::new(self.id.clone())));
        let surveyed = hs.rt.tasks.blocking(move || (sender.survey(&this), sender)).await;
        let (survey, sender) = surveyed.ok_or_else(|| Error::invariant("a pusher panicked"))?;
        *self = sender;
        let Some((pusher, badge, RoomScan { alert, moves_to, .. })) = survey? else {
            self.behind.clear();
            return Ok(Progress::Idle);
        };
        let (key, room) = (self.id.key.clone(), self.behind.front().cloned());
        let told = BADGES.of(&self.id.user).get(&hs.reader(), by(&key))?.unwrap_or(0);
        let (alerted, tells) = (alert.is_some(), alert.is_some() || (room.is_none() && badge < told));
        let outcome = if tells { gateway::notify(hs, &pusher, badge, alert).await? } else { Outcome::Done };
        if tells || moves_to.is_some() {
            let turn = hs.user(&self.id.user, move |txn, user| {
                if PUSHERS.of(user).get(txn, by(&key))?.is_none_or(|now| now.since != pusher.since) {
                    return Ok(());
                }
                match room.zip(moves_to) {
                    Some((room, Some(cursor))) => CURSORS.of(user).put(txn, (by(&key), room), &cursor),
                    Some((room, None)) => CURSORS.of(user).delete(txn, (by(&key), room)),
                    None => {}
                }
                if tells {
                    BADGES.of(user).put(txn, by(&key), &badge);
                }
                if outcome == Outcome::KeyRejected { remove(txn, user, &key) } else { Ok(()) }
            });
            turn.await?;
        }
        let Some(room) = self.behind.pop_front() else { return Ok(Progress::Idle) };
        self.behind.extend(alerted.then_some(room));
        Ok(Progress::More)
    }
}
