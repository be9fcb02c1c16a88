//! What runs out, and restarts.
//!
//! The model knows when a probe starts, but not when each of its requests is served. So nothing is left to run out
//! during a probe: whatever is about to is waited for first.

use std::collections::BTreeMap;

use super::{Model, Step, Subject, Who};

/// No probe and no look takes longer.
const LONGEST_PROBE_MS: u64 = 10_000;
/// How much later than the model thinks a server may have started a timer.
pub(super) const SLACK_MS: u64 = 2_000;
const LONGEST_WAIT_SECONDS: u16 = 400;
const AWAY_MS: u64 = 2 * 86_400_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Token(Who, u8),
    OpenId(Who),
    /// What a device says of its user's presence. With no device, it is left over from before a restart.
    Claim(Who, Option<u8>),
    Delayed(u8),
    /// A room, and a place in its log.
    Sticky(u8, usize),
}

#[derive(Default)]
pub(super) struct Clock {
    /// The time on the servers' clocks.
    pub now_ms: u64,
    pub skew_ms: u64,
    pub timers: BTreeMap<Timer, u64>,
}

impl Clock {
    pub fn set(&mut self, timer: Timer, after_ms: u64) {
        self.timers.insert(timer, self.now_ms + after_ms);
    }

    fn first_before(&self, limit_ms: u64) -> Option<(Timer, u64)> {
        self.timers.iter().map(|(timer, at)| (*timer, *at)).filter(|(_, at)| *at < limit_ms).min_by_key(|(_, at)| *at)
    }
}

impl Model {
    pub(super) fn wait(&mut self, ms: u64) {
        self.steps.push(Step::Wait { ms });
        self.clock.now_ms += ms;
    }

    pub(super) fn idle(&mut self, seconds: u16) {
        self.allowed = true;
        self.wait(u64::from(seconds.min(LONGEST_WAIT_SECONDS)) * 1000);
    }

    pub(super) fn pass_time(&mut self, now_ms: u64) {
        self.clock.now_ms = now_ms + self.clock.skew_ms;
        while let Some((timer, at)) = self.clock.first_before(self.clock.now_ms + LONGEST_PROBE_MS) {
            self.wait((at + SLACK_MS).saturating_sub(self.clock.now_ms));
            self.clock.timers.remove(&timer);
            self.collect_pushes();
            self.unsettled = true;
            match timer {
                Timer::Token(user, device) => {
                    self[user].devices.entry(device).and_modify(|device| device.expired = true);
                    self.touch(Subject::Sessions(user));
                    self.steps.push(Step::Mark("token_expired"));
                }
                Timer::OpenId(user) => {
                    self[user].open_id.iter_mut().for_each(|(_, holds)| *holds = false);
                    self.touch(Subject::Sessions(user));
                }
                Timer::Claim(user, device) => self.end_claim(user, device),
                Timer::Delayed(delayed) => self.fall_due(delayed),
                Timer::Sticky(room, at) => self.unstick(room, at),
            }
        }
    }

    pub(super) fn restart(&mut self, server: usize, away: bool, closed: bool) {
        // Delayed events that fall due together race with the pushes for one another.
        let away = away && self.delayed.len() < 2;
        let servers = if away { vec![0, 1] } else { vec![server] };
        if away {
            self.clock.skew_ms += AWAY_MS;
            self.clock.now_ms += AWAY_MS;
            self.age_files();
        }
        if servers.contains(&0) {
            self.registration.closed = closed;
        }
        Who::ALL.iter().filter(|user| servers.contains(&user.server())).for_each(|user| self.forget_claims(*user));
        self.steps.push(Step::Restart { servers, skew_ms: self.clock.skew_ms, closed: self.registration.closed });
        self.steps.push(Step::Mark(if away { "days_away" } else { "restart_at_rest" }));
        self.allowed = true;
        self.audit();
    }
}
