//! When typing, presence and delayed events time out. This lives in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId};
use tokio::sync::Notify;
use weft_store::Result;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Alarm {
    Typing(OwnedRoomId, OwnedUserId),
    Presence(OwnedUserId),
    Delayed(OwnedRoomId),
}

#[derive(Default)]
struct Schedule {
    due: BTreeMap<Alarm, Duration>,
    by_time: BTreeSet<(Duration, Alarm)>,
}

#[derive(Default)]
pub(crate) struct Alarms {
    schedule: Mutex<Schedule>,
    pub sooner: Notify,
}

impl Alarms {
    /// Sets or moves an alarm. `at` is an uptime.
    pub(crate) fn set(&self, alarm: Alarm, at: Duration) {
        self.place(&mut self.schedule.lock(), alarm, at);
    }

    /// Sets an alarm, unless it is set to ring sooner.
    pub(crate) fn set_by(&self, alarm: Alarm, at: Duration) {
        let mut schedule = self.schedule.lock();
        if schedule.due.get(&alarm).is_none_or(|set| at < *set) {
            self.place(&mut schedule, alarm, at);
        }
    }

    fn place(&self, Schedule { due, by_time }: &mut Schedule, alarm: Alarm, at: Duration) {
        if by_time.first().is_none_or(|(first, _)| at < *first) {
            self.sooner.notify_one();
        }
        if let Some(old) = due.insert(alarm.clone(), at) {
            by_time.remove(&(old, alarm.clone()));
        }
        by_time.insert((at, alarm));
    }

    /// Ringing unsets an alarm. So if it is set again when its handler's turn runs, it was renewed meanwhile, and
    /// nothing has timed out.
    pub(crate) fn is_set(&self, alarm: &Alarm) -> bool {
        self.schedule.lock().due.contains_key(alarm)
    }

    /// The next alarm that is due, or else how long there is to wait.
    pub fn next(&self, now: Duration) -> Result<Alarm, Duration> {
        let Schedule { due, by_time } = &mut *self.schedule.lock();
        let (at, alarm) = by_time.first().cloned().ok_or(Duration::from_secs(3600))?;
        if at > now {
            return Err(at - now);
        }
        by_time.pop_first();
        due.remove(&alarm);
        Ok(alarm)
    }
}
