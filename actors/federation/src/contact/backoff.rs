//! How long a server that has failed is left alone.

use serde::{Deserialize, Serialize};

const SECOND: u64 = 1000;
const SHORTEST_MS: u64 = SECOND / 2;
/// Until an outage has lasted this long, each wait is as long as the outage so far.
const DOUBLING_MS: u64 = 10 * SECOND;
pub(crate) const LONGEST_MS: u64 = 3 * 24 * 3600 * SECOND;
/// The first wait for a server that has never answered, and its shortest wait after that. Both are long, since most
/// such servers are dead.
const STRANGER_MS: [u64; 2] = [15 * SECOND, 120 * SECOND];
/// How long an attempt may take, on top of the wait before it.
const ATTEMPT_MS: u64 = 70 * SECOND;

/// A stretch of wall-clock time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub from_ms: u64,
    pub length_ms: u64,
}

impl Pause {
    pub(crate) fn end_ms(self) -> u64 {
        self.from_ms.saturating_add(self.length_ms)
    }

    /// How much of the pause is left. A clock that has gone back to before its start ends it, so that no clock jump
    /// makes a wait long.
    pub(crate) fn left_ms(self, now_ms: u64) -> u64 {
        if now_ms < self.from_ms { 0 } else { self.end_ms().saturating_sub(now_ms) }
    }
}

/// An unbroken run of failures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub since_ms: u64,
    /// For how long it has been seen to last. Time in which nobody tried does not count, and nor do jumps of the clock.
    pub(crate) seen_ms: u64,
    /// The wait after the last failure.
    pub pause: Pause,
    pub cause: String,
}

impl Outage {
    /// The wait grows to a quarter of the outage, so that recovery is noticed within a quarter of its length.
    pub(crate) fn after(old: Option<&Self>, now_ms: u64, is_stranger: bool, cause: String) -> Self {
        let seen_ms = old.map_or(0, |Self { seen_ms, pause, .. }| {
            let passed = now_ms.checked_sub(pause.from_ms).unwrap_or(pause.length_ms);
            seen_ms.saturating_add(passed.min(pause.length_ms.saturating_add(ATTEMPT_MS)))
        });
        let least = if is_stranger {
            STRANGER_MS[usize::from(seen_ms >= STRANGER_MS[0])]
        } else {
            seen_ms.clamp(SHORTEST_MS, DOUBLING_MS)
        };
        let pause = Pause { from_ms: now_ms, length_ms: (seen_ms / 4).clamp(least, LONGEST_MS) };
        Self { since_ms: old.map_or(now_ms, |old| old.since_ms), seen_ms, pause, cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 3600 * SECOND;

    /// When a server that never answers is tried, up to `end_ms`.
    fn attempts(is_stranger: bool, end_ms: u64) -> Vec<u64> {
        let next = |old: &Outage| Some(Outage::after(Some(old), old.pause.end_ms(), is_stranger, String::new()));
        let outages = std::iter::successors(Some(Outage::after(None, 0, is_stranger, String::new())), next);
        outages.map(|outage| outage.pause.from_ms).take_while(|at| *at < end_ms).collect()
    }

    #[test]
    fn waits_start_short_and_grow_to_days() {
        assert_eq!(attempts(false, 20 * SECOND), [0, 500, 1000, 2000, 4000, 8000, 16_000]);
        assert_eq!(attempts(true, 200 * SECOND), [0, 15_000, 135_000]);
        let month = attempts(true, 30 * DAY);
        assert!(month.len() < 50, "{}", month.len());
        assert_eq!(month[month.len() - 1] - month[month.len() - 2], 3 * DAY);
    }

    #[test]
    fn a_jump_of_the_clock_makes_no_wait_long() {
        let first = Outage::after(None, 100 * DAY, false, String::new());
        assert_eq!(first.pause.left_ms(DAY), 0);
        for now_ms in [DAY, 200 * DAY] {
            assert!(Outage::after(Some(&first), now_ms, false, String::new()).pause.length_ms < 20 * SECOND);
        }
    }
}
