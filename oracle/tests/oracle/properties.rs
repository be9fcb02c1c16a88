//! The properties. Each is a function of bytes: from seeds by default, and from bolero, which shrinks, with `--ignored`.

use std::{collections::VecDeque, env, ops::Range, thread};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use weft_oracle::{
    Dag,
    generate::{self, BYTES, Dice},
};
use weft_store::version::SUPPORTED;

use crate::{coverage::Coverage, replay::Replay};

/// Prints something if it is dropped by a failed assertion.
struct OnFailure<F: Fn() -> String>(F);

impl<F: Fn() -> String> Drop for OnFailure<F> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.0());
        }
    }
}

pub fn for_seeds(seeds: Range<u64>, mut property: impl FnMut(&[u8])) {
    for seed in seeds {
        let _seed = OnFailure(|| format!("seed {seed} failed"));
        let mut bytes = [0; BYTES];
        ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
        property(&bytes);
    }
}

/// Runs `check` on a forked DAG and a window, and hands on the dice.
pub fn on_a_fork(bytes: &[u8], check: impl FnOnce(&Dag, usize, &mut Dice<'_>)) {
    let mut dice = Dice::new(bytes);
    let (version, window) = (dice.pick(&SUPPORTED), dice.pick(&[512, 512, 512, 512, 512, 1, 2, 3, 5, 8, 13]));
    let dag = generate::forked(&mut dice, &version).unwrap();
    let _dag = OnFailure(|| format!("window {window}, {dag}"));
    check(&dag, window, &mut dice);
}

/// Delivers the events in any order. One that comes too early comes again, as if its gap had been filled.
fn shuffled<'a>(dag: &'a Dag, window: usize, dice: &mut Dice<'_>) -> Replay<'a> {
    let mut waiting = VecDeque::new();
    for event in 1..dag.events.len() {
        waiting.insert(event - 1 - dice.below(event), event);
    }
    let mut replay = Replay::new(dag, window);
    replay.deliver_all([0]);
    while !waiting.is_empty() {
        let count = waiting.len();
        waiting.retain(|event| !replay.deliver(*event));
        assert!(waiting.len() < count, "none of {waiting:?} is taken in");
    }
    replay
}

fn chain_equals_resolution(bytes: &[u8]) {
    let mut dice = Dice::new(bytes);
    let version = dice.pick(&SUPPORTED);
    let dag = generate::chain(&mut dice, &version).unwrap();
    let _dag = OnFailure(|| dag.to_string());
    let replay = Replay::of(&dag, 1);
    for (index, event) in dag.events.iter().enumerate() {
        // Naming the event twice takes the oracle through the resolver.
        let resolved = dag.resolve(&[index, index]).unwrap();
        replay.assert_state(replay.room.state_after(&event.id).unwrap(), &resolved, || {
            format!("the state after {index}")
        });
    }
    assert_eq!(replay.merges(), [0; 4]);
}

fn merges_equal_resolution(bytes: &[u8], coverage: &mut Coverage) {
    on_a_fork(bytes, |dag, window, _| coverage.add(&Replay::of(dag, window)));
}

fn log_is_topological(bytes: &[u8]) {
    on_a_fork(bytes, |dag, window, dice| shuffled(dag, window, dice).assert_log_is_topological());
}

fn order_does_not_matter(bytes: &[u8]) {
    on_a_fork(bytes, |dag, window, dice| {
        let (one, other) = (Replay::of(dag, window), shuffled(dag, window, dice));
        for event in &dag.events {
            assert_eq!(one.room.state_after(&event.id).unwrap(), other.room.state_after(&event.id).unwrap());
        }
        // Which events soft-fail does depend on the order, and they are no extremities.
        if one.accepted.len() == other.accepted.len() && one.accepted.iter().all(|event| other.accepted.contains(event))
        {
            assert_eq!(one.room.current_state().unwrap(), other.room.current_state().unwrap());
        }
    });
}

#[test]
fn folding_a_chain_equals_state_resolution() {
    for_seeds(0..200, chain_equals_resolution);
}

#[test]
fn every_merge_equals_full_resolution_and_every_shape_and_path_is_reached() {
    let mut coverage = Coverage::default();
    for_seeds(0..3100, |bytes| merges_equal_resolution(bytes, &mut coverage));
    println!("{coverage}");
    coverage.assert_complete();
}

#[test]
fn the_log_is_a_topological_order_of_the_dag() {
    for_seeds(10_000..10_300, log_is_topological);
}

#[test]
fn state_does_not_depend_on_arrival_order() {
    for_seeds(20_000..20_300, order_does_not_matter);
}

#[test]
#[ignore = "long; run by `./x dags`"]
fn many_dags_merge_as_full_resolution_does() {
    let number = |name: &str, default: u64| {
        env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("`{text}` is not a whole number")))
    };
    let (first, count) = (number("WEFT_FIRST_SEED", 0), number("WEFT_DAGS", 1000));
    let (mut coverage, mut passed) = (Coverage::default(), 0);
    for_seeds(first..first.saturating_add(count), |bytes| {
        merges_equal_resolution(bytes, &mut coverage);
        passed += 1;
        if passed % 10_000 == 0 {
            println!("{passed} of {count} DAGs passed");
        }
    });
    println!("{coverage}");
}

/// The same properties under bolero, which draws new bytes on every run and shrinks those that fail.
mod search {
    use bolero::check;

    use super::*;

    #[test]
    #[ignore = "not seeded"]
    fn folding_a_chain_equals_state_resolution() {
        check!().with_max_len(BYTES).for_each(chain_equals_resolution);
    }

    #[test]
    #[ignore = "not seeded"]
    fn every_merge_equals_full_resolution() {
        check!().with_max_len(BYTES).for_each(|bytes| merges_equal_resolution(bytes, &mut Coverage::default()));
    }

    #[test]
    #[ignore = "not seeded"]
    fn the_log_is_a_topological_order_of_the_dag() {
        check!().with_max_len(BYTES).for_each(log_is_topological);
    }

    #[test]
    #[ignore = "not seeded"]
    fn state_does_not_depend_on_arrival_order() {
        check!().with_max_len(BYTES).for_each(order_does_not_matter);
    }
}
