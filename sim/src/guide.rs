//! Spends runs where they pay: plans that reach rare marks, or new pairs of them, are kept and varied.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use crate::{Marks, Plan};

/// Two marks that one run reached, or one mark twice with the power of two of its count.
type Feature = (&'static str, &'static str, u32);

/// The most items that one change moves.
const STRETCH: usize = 20;

#[derive(Default)]
pub struct Guide {
    /// How many runs have had each.
    counts: BTreeMap<Feature, u32>,
    /// Each plan that was the first to have some features, with those.
    kept: Vec<(Plan, Vec<Feature>)>,
}

fn features(marks: &Marks) -> impl Iterator<Item = Feature> {
    marks.reached().flat_map(|(mark, count)| {
        let earlier = marks.reached().take_while(move |(other, _)| *other < mark);
        earlier.map(move |(other, _)| (other, mark, 0)).chain([(mark, mark, count.ilog2())])
    })
}

/// Replaces a stretch of `list` with one of its own or of `other`, and keeps about its length.
fn vary<T: Clone>(list: &mut Vec<T>, other: &[T], rng: &mut ChaCha8Rng) {
    let source = if rng.random() { list.clone() } else { other.to_vec() };
    let (from, at) = (rng.random_range(0..=source.len()), rng.random_range(0..=list.len()));
    let taken = Vec::from_iter(source.into_iter().skip(from).take(rng.random_range(0..STRETCH)));
    let end = list.len().min(at + rng.random_range(0..STRETCH));
    list.splice(at..end, taken);
}

impl Guide {
    /// Notes what a plan that passed has reached.
    pub fn learn(&mut self, plan: Plan, marks: &Marks) {
        let is_new = |feature: &Feature| *self.counts.entry(*feature).and_modify(|count| *count += 1).or_insert(1) == 1;
        let new = Vec::from_iter(features(marks).filter(is_new));
        self.kept.extend((!new.is_empty()).then_some((plan, new)));
    }

    /// What to run in place of the `drawn` plan: half of the time, a variant of one whose features are still rare.
    pub fn choose(&self, drawn: Plan) -> Plan {
        let rng = &mut ChaCha8Rng::seed_from_u64(drawn.seed);
        let rarity = |(_, features): &(Plan, Vec<Feature>)| {
            features.iter().map(|feature| f64::from(self.counts[feature]).powi(-2)).fold(0.0, f64::max)
        };
        let Some((kept, _)) = self.kept.choose_weighted(rng, rarity).ok().filter(|_| rng.random()) else {
            return drawn;
        };
        let mut plan = Plan { seed: drawn.seed, ..kept.clone() };
        // Steps are drawn for their own world, so only those of the same plan are sure to fit.
        let steps = plan.steps.clone();
        for _ in 0..rng.random_range(1..5) {
            vary(&mut plan.steps, &steps, rng);
            vary(&mut plan.room_probes, &drawn.room_probes, rng);
            vary(&mut plan.account_probes, &drawn.account_probes, rng);
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Profile;

    #[test]
    fn the_plan_with_the_rare_mark_is_varied_most() {
        let (mut guide, drawn) = (Guide::default(), |seed| Plan::draw(seed, Profile::Chaos));
        for seed in 0..20 {
            let mut marks = Marks::default();
            marks.add("crash", 1);
            marks.add("state_reset", (seed == 7).into());
            let mut plan = drawn(seed);
            plan.world.pace_ms = 1000 + seed;
            guide.learn(plan, &marks);
        }
        let chosen = Vec::from_iter((100..200).map(|seed| guide.choose(drawn(seed))));
        let varied = Vec::from_iter(chosen.iter().filter(|plan| plan.world.pace_ms >= 1000));
        assert!((30..70).contains(&varied.len()), "{}", varied.len());
        assert!(varied.iter().filter(|plan| plan.world.pace_ms == 1007).count() >= varied.len() - 2);
        assert!(varied.iter().all(|plan| plan.validate().is_ok() && plan.room_probes != drawn(7).room_probes));
    }
}
