//! Rings the alarms of typing, presence and delayed events. Each start sets them from the store.

use std::{sync::Arc, time::Duration};

use weft_store::Result;

use crate::{
    ServiceLayer,
    alarms::Alarm,
    delayed,
    ephemeral::{presence, typing},
};

const RETRY: Duration = Duration::from_secs(5);

pub fn resume(hs: &Arc<ServiceLayer>) -> Result<()> {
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

async fn ring(hs: Arc<ServiceLayer>, alarm: Alarm) {
    let outcome = match &alarm {
        Alarm::Typing(room, user) => typing::expire(&hs, room, user.clone()).await,
        Alarm::Presence(user) => presence::expire(&hs, user).await,
        Alarm::Delayed(room) => delayed::send_due(&hs, room).await,
    };
    if let Err(error) = outcome {
        hs.metrics.note(&error);
        // A failed time-out is tried again unless it was renewed meanwhile. One alarm serves all of a room's delayed
        // events, so there a later alarm does not count as a renewal.
        if error.is_transient() && (matches!(alarm, Alarm::Delayed(_)) || !hs.alarms.is_set(&alarm)) {
            hs.alarms.set_by(alarm, hs.rt.clock.uptime() + RETRY);
        }
    }
}
