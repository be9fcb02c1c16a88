//! Spacing out the attempts on servers that are probably dead, which bounds the sockets and the CPU that they take.

use std::time::Duration;

use parking_lot::Mutex;

use crate::contact::Contact;

/// A server that has been up, and has failed for less than this, is probably coming back.
const BRIEF_MS: u64 = 600_000;
/// How much of a lane's unused time may be made up for at once.
const BURST: Duration = Duration::from_millis(500);

/// Each lane has its own pace, so that retries of dead servers never delay a first attempt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Untried,
    Failing,
}

impl Lane {
    /// `None` for a server that need not queue.
    pub fn of(contact: &Contact) -> Option<Self> {
        match contact.outage() {
            None => (!contact.met).then_some(Self::Untried),
            Some(outage) => (!contact.met || outage.seen_ms >= BRIEF_MS).then_some(Self::Failing),
        }
    }

    fn spacing(self) -> Duration {
        Duration::from_millis(match self {
            Self::Untried => 2,
            Self::Failing => 10,
        })
    }
}

/// The latest time that each lane has booked, as an uptime plus [`BURST`].
#[derive(Default)]
pub(super) struct Pace(Mutex<[Duration; 2]>);

impl Pace {
    /// Books the lane's next attempt, and gives the uptime at which it may be made.
    pub fn book(&self, lane: Lane, now: Duration) -> Duration {
        let last = &mut self.0.lock()[lane as usize];
        *last = now.max(*last) + lane.spacing();
        last.saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_is_spread_out_and_delays_no_other_lane() {
        let (pace, now) = (Pace::default(), Duration::from_secs(100));
        let times: Vec<_> = (0..2000).map(|_| pace.book(Lane::Failing, now)).collect();
        assert_eq!(times.iter().filter(|time| **time <= now).count(), 50);
        assert_eq!(times[1999] - now, Duration::from_millis(19_500));
        assert!(pace.book(Lane::Untried, now) <= now);
    }
}
