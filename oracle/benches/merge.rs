//! What a merge and an append cost. Exits with a failure if a bound is missed.

#![expect(clippy::disallowed_methods, reason = "it measures real time")]

use std::{
    error::Error,
    hint::black_box,
    process::ExitCode,
    time::{Duration, Instant},
};

use ruma::{OwnedEventId, RoomVersionId};
use serde_json::json;
use weft_event::Pdu;
use weft_offline::{OfflineRoom, Receipt};
use weft_oracle::{Act, Author, Room, State};
use weft_store::metrics::MergeCase;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Slot = (String, String);

const ALICE: &str = Author::CREATOR;
const ROUNDS: usize = 15;
const MERGES_PER_ROUND: usize = 20;
const APPENDS_PER_ROUND: u32 = 100;

fn user(number: usize) -> String {
    format!("@user{number}:b.test")
}

fn setting(sender: &str, kind: &'static str) -> Act {
    Act::state(sender, kind, json!({}))
}

#[derive(Clone)]
struct Branch {
    tip: OwnedEventId,
    state: State,
}

/// One room, in the core and in the oracle.
struct Twins {
    author: Author,
    create: OwnedEventId,
    core: OfflineRoom,
    oracle: Room,
    clock: u64,
}

impl Twins {
    /// A public room, in which the first two users are moderators.
    fn new(version: &RoomVersionId, members: usize) -> Result<(Self, Branch)> {
        let (mut author, mut oracle) = (Author::new(version)?, Room::new(version)?);
        let object = author.write(&author.create(), None, &[], &State::new(), 0)?;
        let (create, pdu) = (oracle.add(&object)?, Pdu::trusting(&object, &author.rules)?);
        let mut core = OfflineRoom::new(pdu.room.clone(), version.clone(), &Default::default())?;
        core.receive(&pdu)?;
        let mut trunk = Branch { tip: create.clone(), state: oracle.state_after(&create)?.clone() };
        let mut twins = Self { author, create, core, oracle, clock: 0 };
        let rule = Act::state(ALICE, "m.room.join_rules", json!({"join_rule": "public"}));
        twins.extend(&mut trunk, [Act::member(ALICE, ALICE, "join"), twins.levels(50), rule])?;
        twins.extend(&mut trunk, (1..members).map(|number| Act::member(&user(number), &user(number), "join")))?;
        twins.extend(&mut trunk, [setting(ALICE, "m.room.topic"), setting(ALICE, "m.room.name")])?;
        Ok((twins, trunk))
    }

    fn levels(&self, second: u8) -> Act {
        self.author.power_levels(json!({user(1): 50, user(2): second}), 50)
    }

    fn write(&mut self, branch: &mut Branch, act: &Act) -> Result<Pdu> {
        self.clock += 1;
        let object = self.author.write(act, Some(&self.create), &[&branch.tip], &branch.state, self.clock)?;
        let pdu = Pdu::trusting(&object, &self.author.rules)?;
        branch.tip = pdu.id.clone();
        Ok(pdu)
    }

    fn extend(&mut self, branch: &mut Branch, acts: impl IntoIterator<Item = Act>) -> Result<()> {
        for act in acts {
            let pdu = self.write(branch, &act)?;
            let rules = ["m.room.create", "m.room.power_levels", "m.room.join_rules"].map(|kind| (kind, ""));
            let members = [&act.sender, act.state_key.as_deref().unwrap_or("")].map(|key| ("m.room.member", key));
            let read = rules.into_iter().chain(members).map(|(kind, key)| (kind.to_owned(), key.to_owned()));
            let read = read.filter_map(|slot| Some((slot.clone(), branch.state.get(&slot)?.clone())));
            self.oracle.add_on(&pdu.object()?, read.collect())?;
            assert!(matches!(self.core.receive(&pdu)?, Receipt::Accepted | Receipt::SoftFailed(_)), "{act:?}");
            branch.state.extend(act.slot().map(|slot| (slot, pdu.id)));
        }
        Ok(())
    }
}

/// A fork of a room, which is ready to be merged again and again.
struct Fork {
    twins: Twins,
    branches: [Branch; 2],
}

impl Fork {
    /// Checks that the fork takes `case`, calls the resolver only in case 3, and gives the oracle's state.
    fn new(version: &RoomVersionId, members: usize, case: MergeCase) -> Result<Self> {
        let (mut twins, trunk) = Twins::new(version, members)?;
        let (one, two, middle) = (&user(1), &user(2), &user(members / 2));
        let (topic, name) = ("m.room.topic", "m.room.name");
        let acts = match case {
            MergeCase::Identical => [vec![Act::message(ALICE)], vec![Act::message(one)]],
            MergeCase::Disjoint => [vec![setting(ALICE, topic)], vec![setting(one, name)]],
            _ => [
                vec![
                    twins.levels(0),
                    Act::member(ALICE, &user(3), "ban"),
                    Act::member(one, middle, "leave"),
                    setting(ALICE, topic),
                    setting(one, name),
                ],
                vec![
                    Act::member(two, &user(4), "ban"),
                    Act::member(middle, middle, "join"),
                    Act::member(&user(3), &user(3), "leave"),
                    setting(two, topic),
                    setting(one, name),
                ],
            ],
        };
        let mut branches = [trunk.clone(), trunk];
        for (branch, acts) in branches.iter_mut().zip(acts) {
            twins.extend(branch, acts)?;
        }
        let mut fork = Self { twins, branches };

        let metrics = fork.twins.core.metrics.clone();
        let (merges, resolutions) = (metrics.merges(case).get(), metrics.resolutions.get());
        let mut merged = fork.branches[0].state.clone();
        for (slot, id) in fork.merge()? {
            merged.remove(&slot);
            merged.extend(id.map(|id| (slot, id)));
        }
        assert!(merged == fork.resolve()?, "the core and the oracle disagree");
        assert_eq!(metrics.merges(case).get() - merges, 1, "the fork did not take case {}", case.label());
        assert_eq!(metrics.resolutions.get() - resolutions, u64::from(case == MergeCase::Conflict));
        Ok(fork)
    }

    fn merge(&mut self) -> Result<Vec<(Slot, Option<OwnedEventId>)>> {
        Ok(self.twins.core.merge(&self.branches.each_ref().map(|branch| branch.tip.clone()))?)
    }

    fn resolve(&self) -> Result<State> {
        Ok(self.twins.oracle.resolve(&self.branches.each_ref().map(|branch| &branch.state))?)
    }

    fn time(&mut self) -> Result<Duration> {
        (0..MERGES_PER_ROUND).try_fold(Duration::MAX, |best, _| Ok(best.min(time(|| self.merge())?)))
    }
}

fn time<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    let outcome = black_box(work());
    let elapsed = start.elapsed();
    outcome.map(|_| elapsed)
}

/// The best of each time that `round` takes. Rounds interleave them, so that a busy machine slows all alike.
fn best<const N: usize>(mut round: impl FnMut() -> Result<[Duration; N]>) -> Result<[Duration; N]> {
    let mut best = [Duration::MAX; N];
    for _ in 0..ROUNDS {
        best.iter_mut().zip(round()?).for_each(|(best, time)| *best = time.min(*best));
    }
    Ok(best)
}

fn verdict(what: &str, ratio: f64, holds: impl Fn(f64) -> bool) -> bool {
    println!("  {what}: {ratio:.2} {}", if holds(ratio) { "ok" } else { "MISSED" });
    holds(ratio)
}

fn merges(version: &RoomVersionId) -> Result<bool> {
    println!("room version {version}");
    for case in [MergeCase::Identical, MergeCase::Disjoint] {
        let mut fork = Fork::new(version, 10_000, case)?;
        let [cost] = best(|| Ok([fork.time()?]))?;
        println!("  case {}, 10,000 members: {cost:.1?}, with no call to the resolver", case.label());
    }
    let mut small = Fork::new(version, 1_000, MergeCase::Conflict)?;
    let mut large = Fork::new(version, 10_000, MergeCase::Conflict)?;
    let [small, large, oracle] = best(|| Ok([small.time()?, large.time()?, time(|| large.resolve())?]))?;
    println!("  case 3, 10 events: {small:.1?} with 1,000 members, {large:.1?} with 10,000; the oracle {oracle:.1?}");
    Ok(verdict("the oracle over case 3, at least 100", oracle.div_duration_f64(large), |ratio| ratio >= 100.0)
        & verdict("10,000 members over 1,000, at most 2", large.div_duration_f64(small), |ratio| ratio <= 2.0))
}

/// The mean time that it takes to append each of `count` messages.
fn append((twins, trunk): &mut (Twins, Branch), count: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for _ in 0..count {
        let pdu = twins.write(trunk, &Act::message(ALICE))?;
        total += time(|| Ok(twins.core.receive(&pdu)?))?;
    }
    assert_eq!(twins.core.log()?.last(), Some(&trunk.tip));
    Ok(total / count)
}

fn appends() -> Result<bool> {
    let (mut short, mut long) = (Twins::new(&RoomVersionId::V12, 10)?, Twins::new(&RoomVersionId::V12, 10)?);
    append(&mut short, 1_000)?;
    append(&mut long, 100_000)?;
    let [short, long] = best(|| Ok([append(&mut short, APPENDS_PER_ROUND)?, append(&mut long, APPENDS_PER_ROUND)?]))?;
    println!("linear append\n  {short:.1?} after 1,000 events, {long:.1?} after 100,000");
    // The core does the same work in both. The rows lie in a B-tree, whose look-ups grow with its logarithm.
    Ok(verdict("the long log over the short, at most 2", long.div_duration_f64(short), |ratio| ratio <= 2.0))
}

fn main() -> Result<ExitCode> {
    let held = merges(&RoomVersionId::V11)? & merges(&RoomVersionId::V12)? & appends()?;
    Ok(if held { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
