//! Waking the listeners of a crowded room.
//!
//! A change there is noted once, in the room. Its listeners are then woken in *laps*, a few at a time, so that other people's
//! requests get in between. Events go round at once. Typing, receipts and presence could come from each member for each
//! listener, so they go round at a set pace, and meanwhile ride along with any answer that is sent anyway.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use ruma::{OwnedRoomId, OwnedUserId};
use weft_store::{db::Position, plants::planted};

use super::{Inner, Trackers};
use crate::SyncLayer;

/// How many waiting listeners are woken at a time, and how many are looked at to find those.
const WOKEN_AT_ONCE: usize = 50;
const VISITED_AT_ONCE: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    Now,
    /// For typing.
    Soon,
    /// For receipts and presence.
    Later,
}

impl Pace {
    pub const ALL: [Self; 3] = [Self::Now, Self::Soon, Self::Later];

    /// The rest after each [`WOKEN_AT_ONCE`]. All rooms share it, which bounds the answers a second on the whole server.
    fn rest(self) -> Option<Duration> {
        match self {
            Self::Now => None,
            Self::Soon => Some(Duration::from_millis(50)),
            Self::Later => Some(Duration::from_millis(100)),
        }
    }
}

/// A way once round a room's listeners, from wherever the last one stopped.
#[derive(Default)]
struct Lap {
    last: Option<OwnedUserId>,
    left: usize,
}

#[derive(Default)]
pub(super) struct Crowd {
    /// When anything but presence last changed.
    pub changed: Position,
    /// The last change that listeners are owed at once, and the last that is paced.
    pub urgent: Position,
    pub paced: Position,
    laps: [Lap; 3],
}

/// For each pace, the rooms whose lap is not over. They take turns.
pub(super) type Rounds = [VecDeque<OwnedRoomId>; 3];

impl Crowd {
    /// Sees to it that each of `listeners` is woken after now.
    pub fn announce(
        &mut self,
        room: &OwnedRoomId,
        listeners: usize,
        (pace, at): (Pace, Position),
        rounds: &mut Rounds,
    ) {
        let latest = if pace == Pace::Now { &mut self.urgent } else { &mut self.paced };
        *latest = at.max(*latest);
        let listeners = listeners.saturating_sub(usize::from(pace != Pace::Now && planted!("crowd_lap_cut_short")));
        if std::mem::replace(&mut self.laps[pace as usize].left, listeners.max(1)) == 0 {
            rounds[pace as usize].push_back(room.clone());
        }
    }

    /// A lap under way must get past a new listener too.
    pub fn note_arrival(&mut self) {
        self.laps.iter_mut().filter(|lap| lap.left > 0).for_each(|lap| lap.left += 1);
    }
}

fn round_after<'a>(
    listeners: &'a BTreeSet<OwnedUserId>,
    last: Option<&OwnedUserId>,
) -> impl Iterator<Item = &'a OwnedUserId> + use<'a> {
    listeners
        .range::<OwnedUserId, _>((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
        .chain(listeners)
}

impl Trackers {
    /// Takes the next lap a few listeners further, and gives how many were waiting. `None` if there is no lap.
    fn wake_some(&self, pace: Pace) -> Option<usize> {
        let Inner { trackers, audiences, rounds, .. } = &mut *self.inner.lock();
        let (room, mut woken) = (rounds[pace as usize].pop_front()?, 0);
        let Some(audience) = audiences.get_mut(&room) else { return Some(0) };
        let Some(Crowd { paced, laps, .. }) = audience.crowd.as_deref_mut() else { return Some(0) };
        let (lap, mut last) = (&mut laps[pace as usize], None);
        for user in round_after(&audience.listeners, lap.last.as_ref()).take(lap.left.min(VISITED_AT_ONCE)) {
            if let Some(tracker) = trackers.get_mut(user) {
                woken += usize::from(tracker.wake(if pace == Pace::Now { Position::default() } else { *paced }));
            }
            (last, lap.left) = (Some(user), lap.left - 1);
            if woken == WOKEN_AT_ONCE {
                break;
            }
        }
        *lap = Lap { left: if last.is_some() { lap.left } else { 0 }, last: last.cloned() };
        rounds[pace as usize].extend((lap.left > 0).then_some(room));
        Some(woken)
    }
}

/// Runs the laps of one pace, for ever.
pub(crate) async fn run_laps(hs: Arc<SyncLayer>, pace: Pace) {
    loop {
        hs.trackers.announced[pace as usize].notified().await;
        while let Some(woken) = hs.trackers.wake_some(pace) {
            match pace.rest().filter(|_| woken > 0) {
                Some(rest) => hs.rt.clock.sleep(rest.mul_f64(woken as f64 / WOKEN_AT_ONCE as f64)).await,
                None => tokio::task::yield_now().await,
            }
        }
    }
}
