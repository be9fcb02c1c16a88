//! Whose turn it is to append at the hub. This is only about fairness: the order is sound without it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName};
use tokio::sync::OwnedMutexGuard;
use weft_store::{Error, Result, shell::KeyedLock};

use crate::ServiceLayer;

/// How long the room waits for a participant to sign its events anew.
const TURN: Duration = Duration::from_secs(1);
/// A participant that makes the room wait longer than this gets no other turn for `PENALTY` times that wait.
const BRISK: Duration = Duration::from_millis(250);
const PENALTY: u32 = 10;
/// Shorter than a participant's patience with silence, so that it can tell a busy hub from a dead one.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

type Seat = (OwnedRoomId, OwnedServerName);

#[derive(Default)]
pub(super) struct Floors {
    line: KeyedLock<OwnedRoomId>,
    /// Each with the uptime at which it lapses.
    kept: Mutex<BTreeMap<Seat, (Duration, OwnedMutexGuard<()>)>>,
    barred_until: Mutex<BTreeMap<Seat, Duration>>,
}

pub(super) struct Floor {
    seat: Seat,
    guard: OwnedMutexGuard<()>,
    was_kept: bool,
}

impl Floors {
    pub fn is_taken(&self, room: &RoomId) -> bool {
        self.line.is_held(&room.to_owned())
    }
}

impl Floor {
    pub async fn take(hs: &ServiceLayer, room: &RoomId, server: &ServerName) -> Result<Self> {
        let (floors, seat) = (&hs.hub_memory.floors, (room.to_owned(), server.to_owned()));
        let kept = floors.kept.lock().remove(&seat);
        if let Some((lapses, guard)) = kept {
            let now = hs.rt.clock.uptime();
            let waited = (now + TURN).saturating_sub(lapses);
            floors.barred_until.lock().extend((waited > BRISK).then(|| (seat.clone(), now + waited * PENALTY)));
            return Ok(Self { seat, guard, was_kept: true });
        }
        let guard = hs.rt.clock.timeout(LONGEST_WAIT, floors.line.lock(room.to_owned())).await;
        Ok(Self { seat, guard: guard.map_err(|_| Error::busy("Other servers are ahead of you."))?, was_kept: false })
    }

    /// Keeps the floor for the same server's next submission, but not twice in a row.
    pub fn keep(self, hs: &Arc<ServiceLayer>) {
        let (floors, now) = (&hs.hub_memory.floors, hs.rt.clock.uptime());
        floors.barred_until.lock().retain(|_, until| *until > now);
        if self.was_kept || floors.barred_until.lock().contains_key(&self.seat) {
            return;
        }
        let (this, seat, lapses) = (hs.clone(), self.seat, now + TURN);
        floors.kept.lock().insert(seat.clone(), (lapses, self.guard));
        hs.rt.tasks.spawn(async move {
            this.rt.clock.sleep(TURN).await;
            let floors = &this.hub_memory.floors;
            let mut kept = floors.kept.lock();
            if kept.get(&seat).is_some_and(|(at, _)| *at == lapses) {
                kept.remove(&seat);
                floors.barred_until.lock().insert(seat, lapses + TURN * PENALTY);
            }
        });
    }
}
