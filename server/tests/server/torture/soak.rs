//! Steady load for a long time, under which memory must stop growing.

use std::{sync::atomic::Ordering::Relaxed, thread, time::Duration};

use super::{crowd::Crowd, scaled};
use crate::support::Daemon;

/// Small enough to fill early, so that whatever grows after that is a leak.
const CACHES: &str = "cache = { store_mib = 4, rows_mib = 1, state_nodes = 256, idle_seconds = 30 }";
const PERIODS: usize = 6;
const ALLOWED_GROWTH_MIB: f64 = 8.0;

#[test]
#[ignore = "run by `./x torture`"]
fn memory_stays_flat() {
    let daemons = [Daemon::with(CACHES), Daemon::with(CACHES)];
    let minutes: usize = std::env::var("WEFT_SOAK_MINUTES").map_or(60, |minutes| minutes.parse().unwrap());
    let (crowd, seconds) = (Crowd::gather(&daemons), scaled(2, minutes * 60 / PERIODS));
    // The write buffer fills and empties, so only peaks can be compared.
    let mut peaks = [[0.0_f64; PERIODS]; 2];
    crowd.run(Duration::from_millis(300), || {
        for period in 0..PERIODS {
            for _ in 0..seconds {
                thread::sleep(Duration::from_secs(1));
                for (peaks, daemon) in peaks.iter_mut().zip(&daemons) {
                    peaks[period] = peaks[period].max(daemon.memory_mib("RssAnon"));
                }
            }
            let (done, peaks) = (crowd.acknowledged.load(Relaxed), peaks.map(|peaks| peaks[period]));
            println!("after {} s and {done} operations: peaks of {peaks:.1?} MiB", (period + 1) * seconds);
        }
    });
    for [_, _, third, fourth, fifth, sixth] in peaks {
        assert!(fifth.max(sixth) <= third.max(fourth) + ALLOWED_GROWTH_MIB, "memory grows: {peaks:.1?}");
    }
}
