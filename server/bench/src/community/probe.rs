//! How long a cheap request waits. It has a thread of its own, so that it never waits for the listeners here.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use tokio::time::MissedTickBehavior;

use super::wire::Caller;
use crate::measure::Timing;

const EVERY: Duration = Duration::from_millis(20);

/// Asks for `/versions` from now until `end`, one request at a time.
pub fn start(caller: Caller, end: Instant) -> tokio::task::JoinHandle<Result<Timing>> {
    tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(probe(&caller, end))
    })
}

async fn probe(caller: &Caller, end: Instant) -> Result<Timing> {
    let (mut wire, mut ticks, mut waits_ms) = (caller.wire(), tokio::time::interval(EVERY), Vec::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while waits_ms.is_empty() || Instant::now() < end {
        ticks.tick().await;
        let started = Instant::now();
        wire.call("GET", "versions", &Value::Null).await?;
        waits_ms.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(Timing::new(None, waits_ms))
}
