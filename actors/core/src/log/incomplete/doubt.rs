//! How long a room may withhold its state from other servers, and put off joins, because an event that waits may change it.
//!
//! Any member can make an event wait, so the time comes out of one budget for the whole room.

use std::{collections::BTreeSet, sync::Arc};

use ruma::{EventId, RoomId, UserId, room_version_rules::RoomVersionRules};
use serde::{Deserialize, Serialize};
use weft_event::{JOIN_RULES, MEMBER, Membership, POWER_LEVELS, pdu::citation};
use weft_runtime::Clock;
use weft_store::{
    Result,
    db::{Direction, Table},
};

use super::{AWAITED, KEYLESS, Waiting, claims::LONGEST_WALK};
use crate::log::{
    record::{data::RoomData, state::StateId},
    turn::{Env, Room},
};

const DOUBT: Table<RoomId, (), Doubt> = Table::new("doubt");

/// For this long after a server's key was first missed, it is expected to come.
pub const KEY_EXPECTED_MS: u64 = 120_000;
/// How long an event that has all that it needs takes to be placed.
const PLACE_EXPECTED_MS: u64 = 10_000;
const REWORK_EXPECTED_MS: u64 = 20_000;
/// With more waiting memberships of one user than this, a join that rests on that user is put off without reading them.
const MAX_RIVALS: usize = 20;
/// Time in doubt is earned back in this many times as long.
const COST: u64 = 10;
const MAX_DEBT_MS: u64 = 3_600_000;

/// The time by the clock, and by the [`SteadyClock`]. They differ once the clock has been set.
#[derive(Clone, Copy)]
pub struct Moment {
    wall_ms: u64,
    pub steady_ms: u64,
}

impl Moment {
    /// `then_ms` is by the clock, before or after it was set.
    fn is_within(self, span_ms: u64, then_ms: u64) -> bool {
        [self.wall_ms, self.steady_ms].iter().any(|now_ms| now_ms.abs_diff(then_ms) < span_ms)
    }
}

/// The clock as it was when the server started, whatever it has been set to since.
pub(crate) struct SteadyClock {
    clock: Arc<dyn Clock>,
    /// The time at uptime zero.
    epoch_ms: u64,
}

impl SteadyClock {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { epoch_ms: clock.now_ms().saturating_sub(clock.uptime().as_millis() as u64), clock }
    }
}

impl Env {
    /// `wall_ms` is the time by the clock.
    pub(crate) fn moment(&self, wall_ms: u64) -> Moment {
        let steady_ms = self.steady.as_ref().map_or(wall_ms, |it| it.epoch_ms + it.clock.uptime().as_millis() as u64);
        Moment { wall_ms, steady_ms }
    }
}

/// Its times are by the [`SteadyClock`].
#[derive(Default, Serialize, Deserialize)]
struct Doubt {
    until_ms: u64,
    /// When all the time in doubt will have been earned back.
    repaid_ms: u64,
    /// The last span that was granted, by the clock. A restart makes the two clocks one, and so may move the others.
    by_clock_ms: (u64, u64),
}

impl Doubt {
    fn extend(&mut self, now_ms: u64, span_ms: u64) {
        let (from, repaid) = (self.until_ms.max(now_ms), self.repaid_ms.max(now_ms));
        let wanted = (now_ms + span_ms).saturating_sub(from);
        let granted = wanted.min((now_ms + MAX_DEBT_MS).saturating_sub(repaid) / COST);
        (self.until_ms, self.repaid_ms) = (from + granted, repaid + granted * COST);
    }
}

impl Room<'_> {
    /// Called when an event is judged past a state event that waits, or on the state at a gap that names one.
    pub(crate) fn note_doubt(&mut self) -> Result<()> {
        self.doubt_for(KEY_EXPECTED_MS + PLACE_EXPECTED_MS)
    }

    pub(super) fn doubt_while_reworking(&mut self) -> Result<()> {
        self.doubt_for(REWORK_EXPECTED_MS)
    }

    fn doubt_for(&mut self, span_ms: u64) -> Result<()> {
        let mut doubt = DOUBT.of(self.id).get(self.txn, ())?.unwrap_or_default();
        let steady_ms = self.env.moment(self.now_ms).steady_ms;
        doubt.extend(steady_ms, span_ms);
        doubt.by_clock_ms = (self.now_ms, self.now_ms + doubt.until_ms.saturating_sub(steady_ms));
        DOUBT.of(self.id).put(self.txn, (), &doubt);
        Ok(())
    }

    /// Whether the current state may let `user` in only because it lacks an event that is about to count. That is a change to
    /// their own membership, or to that of someone whose events the join rests on: a merge drops those of a banned user.
    pub fn doubts_entry_of(&self, user: &UserId) -> Result<bool> {
        let (data, state, now) = (self.data(), self.head.mark.state, self.env.moment(self.now_ms));
        if !self.lacks.is_provisional() || self.membership(user)? == Some(Membership::Join) || !data.may_doubt(now)? {
            return Ok(false);
        }
        if self.lacks.is_reworking() {
            return Ok(true);
        }
        let mut grounds = Vec::new();
        for (kind, key) in [(JOIN_RULES, ""), (POWER_LEVELS, ""), (MEMBER, user.as_str())] {
            grounds.extend(data.lookup(state, kind, key)?.map(|entry| entry.event));
        }
        let mut concerned = BTreeSet::from([user.to_owned()]);
        for event in data.auth_closure(grounds)? {
            concerned.insert(data.shared(event)?.sender.clone());
        }
        for user in concerned {
            let slot = AWAITED.of(self.id).within((MEMBER, user.as_str()));
            let rivals = slot.range(data.read, .., Direction::Forward, MAX_RIVALS + 1)?;
            if rivals.len() > MAX_RIVALS {
                return Ok(true);
            }
            for ((_, id), _) in rivals {
                if let Some(row) = data.waiting(&id)?.filter(|row| row.order.is_some())
                    && data.is_expected_soon(&row, now)?
                    && data.is_credible(&row, state, &self.rules)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

impl RoomData<'_> {
    pub fn may_doubt(&self, now: Moment) -> Result<bool> {
        let Doubt { until_ms, by_clock_ms: (from, to), .. } = DOUBT.of(self.id).get(self.read, ())?.unwrap_or_default();
        Ok(now.steady_ms < until_ms || (from..to).contains(&now.wall_ms))
    }

    /// Whether others were judged past `row` or without it, and it is likely to come in soon.
    pub fn is_expected_soon(&self, row: &Waiting, now: Moment) -> Result<bool> {
        if row.order.is_none() && !row.named || row.json.is_none() {
            return Ok(false);
        }
        let root = self.root_of_wait(row.clone())?;
        if root.awaited_server().is_none() && now.is_within(PLACE_EXPECTED_MS, self.lacks()?.retry_since_ms) {
            return Ok(true);
        }
        // A copy is in a queue while it is checked again, and its key is missing all the same.
        let server = root.awaited_server().or_else(|| Some(root.sender()?.server_name().to_owned()));
        let keyless = server.map(|server| KEYLESS.of(self.id).get(self.read, &server)).transpose()?.flatten();
        Ok(keyless.is_some_and(|keyless| now.is_within(KEY_EXPECTED_MS, keyless.since_ms)))
    }

    /// Anyone can forge an event in the name of a server that gives no key. This says whether the sender of `row` is at least
    /// a member, or has power in `state`.
    pub fn is_credible(&self, row: &Waiting, state: StateId, rules: &RoomVersionRules) -> Result<bool> {
        let Some(sender) = row.sender() else { return Ok(false) };
        Ok(match self.membership(state, sender.as_str())?.or(self.awaited_membership(&sender)?) {
            Some(Membership::Join) => true,
            Some(Membership::Ban) => false,
            _ => self.power(state, rules)?.of(&sender) > 0,
        })
    }

    /// The states before the merges that lead to `id`, itself included, each with its depth. It looks only above `floor`.
    pub fn merges_behind(&self, id: &EventId, floor: u64) -> Result<Vec<(u64, StateId)>> {
        let (mut merges, mut seen, mut stack) = (Vec::new(), BTreeSet::new(), vec![id.to_owned()]);
        while let Some(id) = stack.pop().filter(|_| seen.len() < LONGEST_WALK) {
            if !seen.insert(id.clone()) {
                continue;
            }
            match self.find(&id)?.and_then(|(_, stored)| Some((stored.states?, stored))) {
                Some((states, stored)) => {
                    let (depth, parents) = (stored.depth()?, stored.parents()?);
                    if depth > floor && !states.claimed {
                        merges.extend((parents.len() > 1).then_some((depth, states.before)));
                        stack.extend(parents);
                    }
                }
                None => stack.extend(self.passable(&id)?.unwrap_or_default()),
            }
        }
        Ok(merges)
    }

    /// Whether one of `merges` might have dropped `row`, had it been here. A merge judges an event again, by other state than
    /// it cites if that has changed, and replays the events of one slot in an order of its own.
    pub fn is_contested(&self, row: &Waiting, merges: &[(u64, StateId)]) -> Result<bool> {
        let (Some(json), Some(skeleton)) = (&row.json, &row.skeleton) else { return Ok(false) };
        let later = BTreeSet::from_iter(merges.iter().filter(|it| it.0 > skeleton.depth).map(|(_, state)| *state));
        if later.is_empty() {
            return Ok(false);
        }
        for id in &citation::ids_in(json, "auth_events") {
            if let Some((event, cited)) = self.find(id)? {
                for state in &later {
                    let holder = self.lookup(*state, &cited.kind, cited.state_key.as_deref().unwrap_or_default())?;
                    if holder.is_none_or(|holder| holder.event != event) {
                        return Ok(true);
                    }
                }
            } else if self.waiting(id)?.and_then(|cited| cited.skeleton).is_some_and(|it| it.slot == skeleton.slot) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

weft_store::catalog!(DOUBT);

#[cfg(test)]
mod tests {
    use super::Doubt;

    #[test]
    fn a_member_who_keeps_a_room_in_doubt_gets_seven_minutes_and_then_a_tenth_of_the_time() {
        let mut doubt = Doubt::default();
        let doubted = Vec::from_iter((0..36_000).map(|second| {
            if second % 9 == 0 {
                doubt.extend(second * 1000, 130_000);
            }
            second * 1000 + 500 < doubt.until_ms
        }));
        assert!(doubted[..360].iter().all(|doubted| *doubted));
        assert!(doubted[420..430].contains(&false));
        assert!(doubted[420..].iter().filter(|doubted| **doubted).count() < 4000);
    }
}
