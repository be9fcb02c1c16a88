//! The time-outs of typing and presence. They live in memory, and each start sets them again from the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, OwnedUserId};
use tokio::sync::Notify;

use super::{presence, typing};
use crate::{Hs, Result};

const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alarm {
    Typing(OwnedRoomId, OwnedUserId),
    Presence(OwnedUserId),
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
        let Schedule { due, by_time } = &mut *self.schedule.lock();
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
    };
    if let Err(error) = outcome {
        hs.metrics.note(&error);
        if error.is_transient() && !hs.alarms.is_set(&alarm) {
            hs.alarms.set(alarm, hs.rt.clock.uptime() + RETRY);
        }
    }
}
