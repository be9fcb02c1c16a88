//! The floor: the right to append next at the hub. It only makes the hub fair, and the order is sound without it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName};
use tokio::sync::OwnedMutexGuard;
use weft_store::{Error, Result, shell::KeyedLock};

use crate::ServiceLayer;

/// How long the room waits for a participant to sign its events anew.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// A participant that makes the room wait longer than this may not keep the floor again for `PENALTY` times that wait.
const QUICK_ENOUGH: Duration = Duration::from_millis(250);
const PENALTY: u32 = 10;
/// How long a submission waits for the floor. It is shorter than a participant waits for an answer, so that the
/// participant can tell a busy hub from a dead one.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

type Holder = (OwnedRoomId, OwnedServerName);

#[derive(Default)]
pub(super) struct Floors {
    line: KeyedLock<OwnedRoomId>,
    /// The floors that are kept for a server's next submission, each with the uptime at which it lapses.
    kept: Mutex<BTreeMap<Holder, (Duration, OwnedMutexGuard<()>)>>,
    barred_until: Mutex<BTreeMap<Holder, Duration>>,
}

pub(super) struct Floor {
    holder: Holder,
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
        let (floors, holder) = (&hs.hub_memory.floors, (room.to_owned(), server.to_owned()));
        let kept = floors.kept.lock().remove(&holder);
        if let Some((lapses, guard)) = kept {
            let now = hs.rt.clock.uptime();
            let waited = (now + KEPT_FOR).saturating_sub(lapses);
            floors
                .barred_until
                .lock()
                .extend((waited > QUICK_ENOUGH).then(|| (holder.clone(), now + waited * PENALTY)));
            return Ok(Self { holder, guard, was_kept: true });
        }
        let guard = hs.rt.clock.timeout(LONGEST_WAIT, floors.line.lock(room.to_owned())).await;
        Ok(Self { holder, guard: guard.map_err(|_| Error::busy("Other servers are ahead of you."))?, was_kept: false })
    }

    /// Keeps the floor for the same server's next submission, but not twice in a row.
    pub fn keep(self, hs: &Arc<ServiceLayer>) {
        let (floors, now) = (&hs.hub_memory.floors, hs.rt.clock.uptime());
        floors.barred_until.lock().retain(|_, until| *until > now);
        if self.was_kept || floors.barred_until.lock().contains_key(&self.holder) {
            return;
        }
        let (this, holder, lapses) = (hs.clone(), self.holder, now + KEPT_FOR);
        floors.kept.lock().insert(holder.clone(), (lapses, self.guard));
        hs.rt.tasks.spawn(async move {
            this.rt.clock.sleep(KEPT_FOR).await;
            let floors = &this.hub_memory.floors;
            let mut kept = floors.kept.lock();
            if kept.get(&holder).is_some_and(|(at, _)| *at == lapses) {
                kept.remove(&holder);
                floors.barred_until.lock().insert(holder, lapses + KEPT_FOR * PENALTY);
            }
        });
    }
}
