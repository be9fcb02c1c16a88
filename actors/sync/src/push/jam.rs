//! What a pusher does while its gateway fails the push that is next in order.
//!
//! A gateway answers alike when it is down and when it can never deliver one push. So each round tries that push first,
//! which keeps the order after an outage, and then one of the others. If the gateway takes others, the push is given up.

use std::{collections::BTreeMap, time::Duration};

pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A push is given up once it has failed this often straight after another was taken.
const STRIKES: u32 = 3;

pub(super) struct Jam {
    /// The name of the push that fails.
    pub head: String,
    /// When the pusher was last set. A new setting ends the jam.
    pub set_ms: u64,
    since: Duration,
    retry_at: Duration,
    /// The other pushes that failed too, and when.
    tried: BTreeMap<String, Duration>,
    /// Whether the gateway has taken another notification since the last failure.
    other_taken: bool,
    strikes: u32,
}

impl Jam {
    pub fn new(head: String, set_ms: u64, now: Duration) -> Self {
        Self { head, set_ms, since: now, retry_at: now, tried: BTreeMap::new(), other_taken: false, strikes: 0 }
    }

    /// How long until the next round, if no new push comes first.
    pub fn wait(&self, now: Duration) -> Duration {
        self.retry_at.saturating_sub(now)
    }

    pub fn has_tried(&self, name: &str) -> bool {
        name == self.head || self.tried.contains_key(name)
    }

    /// Notes another failure of the head, and says whether to give it up.
    pub fn head_failed(&mut self, now: Duration) -> bool {
        self.strikes += u32::from(std::mem::take(&mut self.other_taken));
        if self.retry_at <= now {
            self.retry_at = now + ((now - self.since) / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            // The others take turns, since the head may be the only one that fails for good.
            let oldest = self.tried.iter().min_by_key(|(_, at)| **at).map(|(name, _)| name.clone());
            self.tried.remove(&oldest.unwrap_or_default());
        }
        self.strikes >= STRIKES
    }

    pub fn other_failed(&mut self, name: String, now: Duration) {
        self.tried.insert(name, now);
    }

    pub fn other_was_taken(&mut self) {
        self.tried.clear();
        self.other_taken = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_is_kept_through_any_outage_and_given_up_only_when_others_get_through() {
        let (mut now, mut jam) = (Duration::ZERO, Jam::new("head".to_owned(), 0, Duration::ZERO));
        while now < Duration::from_secs(30 * 24 * 3600) {
            assert!(!jam.head_failed(now) && !jam.has_tried("other"));
            jam.other_failed("other".to_owned(), now);
            assert!(jam.has_tried("other") && (SHORTEST_PAUSE..=LONGEST_PAUSE).contains(&jam.wait(now)));
            now += jam.wait(now);
        }
        let verdicts = [(); 3].map(|()| {
            jam.other_was_taken();
            jam.head_failed(now)
        });
        assert_eq!(verdicts, [false, false, true]);
    }
}
