//! The time-outs of typing, presence and delayed events. They live in memory, and each start sets them from the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId};
use tokio::sync::Notify;

use super::{presence, typing};
use crate::{Hs, Result, delayed};

const RETRY: Duration = Duration::from_secs(5);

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
    sooner: Notify,
}

impl Alarms {
    /// Sets or moves an alarm. `at` is an uptime.
    pub(super) fn set(&self, alarm: Alarm, at: Duration) {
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

    /// An alarm that has rung is unset, so one that is set again by the time of its turn was renewed.
    pub(super) fn is_set(&self, alarm: &Alarm) -> bool {
        self.schedule.lock().due.contains_key(alarm)
    }

    /// The next alarm that is due, or else how long there is to wait.
    fn next(&self, now: Duration) -> Result<Alarm, Duration> {
        let Schedule { due, by_time } = &mut *self.schedule.lock();
        let (at, alarm) = by_time.first().cloned().ok_or(Duration::from_secs(3600))?;
        if at > now {
            return Err(at - now);
        }
        by_time.pop_first();
        due.remove(&alarm);
        Ok(alarm)
    }

    pub(crate) fn resume(hs: &Hs) -> Result<()> {
        typing::resume(hs)?;
        presence::resume(hs)?;
        delayed::resume(hs)?;
        let this = hs.clone();
        hs.rt.tasks.spawn(async move {
            loop {
                match this.alarms.next(this.rt.clock.uptime()) {
                    Ok(alarm) => this.rt.tasks.spawn(ring(this.clone(), alarm)),
                    Err(wait) => drop(this.rt.clock.timeout(wait, this.alarms.sooner.notified()).await),
                }
            }
        });
        Ok(())
    }
}

async fn ring(hs: Hs, alarm: Alarm) {
    let outcome = match &alarm {
        Alarm::Typing(room, user) => typing::expire(&hs, room, user.clone()).await,
        Alarm::Presence(user) => presence::expire(&hs, user).await,
        Alarm::Delayed(room) => delayed::send_due(&hs, room).await,
    };
    if let Err(error) = outcome {
        hs.metrics.note(&error);
        // One alarm stands for all of a room's delayed events, so a later one is no renewal.
        if error.is_transient() && (matches!(alarm, Alarm::Delayed(_)) || !hs.alarms.is_set(&alarm)) {
            hs.alarms.set_by(alarm, hs.rt.clock.uptime() + RETRY);
        }
    }
}
