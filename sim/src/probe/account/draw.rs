//! Draws account probes. The model plays along, so that most probes meet a subject that exists, and most are allowed.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use weft_oracle::account::{Model, Outcome, Who};

use super::{
    AccountProbe,
    families::{BASE, FAMILIES, Maker},
};
use crate::cluster::derive;

const PROBES: usize = 32;
/// How often a probe is drawn again, if it does nothing or is refused.
const TRIES: usize = 12;
/// How long a probe is taken to last.
const PACE_MS: u64 = 700;

pub(super) struct Draw {
    rng: ChaCha8Rng,
    /// Those who do most, so that one user's probes meet.
    pub cast: Vec<Who>,
}

impl Draw {
    pub fn chance(&mut self, odds: f64) -> bool {
        self.rng.random_bool(odds)
    }

    pub fn below(&mut self, end: u8) -> u8 {
        self.rng.random_range(0..end)
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.random_range(0..items.len())]
    }

    pub fn maybe<T: Copy>(&mut self, odds: f64, items: &[T]) -> Option<T> {
        self.chance(odds).then(|| self.pick(items))
    }

    pub fn user(&mut self) -> Who {
        let at = self.rng.random_range(0..self.cast.len());
        self.maybe(0.1, Who::ALL).unwrap_or(self.cast[at])
    }

    pub fn admin(&mut self) -> Who {
        self.maybe(0.15, Who::ALL).unwrap_or(Who::Root)
    }

    pub fn room(&mut self) -> u8 {
        self.pick(&[0, 0, 0, 1, 1, 2, 3, 4])
    }

    pub fn device(&mut self) -> u8 {
        self.pick(&[0, 0, 1])
    }

    /// A probe that is refused is kept with the odds `refusals`.
    fn probe(&mut self, model: &mut Model, make: Maker, refusals: f64) -> Option<AccountProbe> {
        (0..TRIES).find_map(|_| {
            let probe = make(self);
            let outcome = model.play(&probe).0;
            (outcome == Outcome::Done || outcome == Outcome::Refused && self.chance(refusals)).then_some(probe)
        })
    }
}

pub fn draw(seed: u64) -> Vec<AccountProbe> {
    let mut draw = Draw { rng: ChaCha8Rng::from_seed(derive(seed, "account probes")), cast: Vec::new() };
    draw.cast = vec![draw.pick(&[Who::Alice, Who::Carol]), Who::Brian, Who::Derek, draw.pick(Who::ALL)];
    let count = draw.pick(&[1, 2, 2, 3, 3, 5]);
    let chosen = Vec::from_iter((0..count).map(|_| &FAMILIES[draw.rng.random_range(0..FAMILIES.len())]));
    let families = || [&BASE].into_iter().chain(chosen.iter().copied());
    let makers = families().flat_map(|family| family.makers);
    let weighted = Vec::from_iter(makers.flat_map(|(weight, make)| (0..*weight).map(|_| *make)));
    let first = Vec::from_iter(families().flat_map(|family| family.first));
    let (mut model, mut probes) = (Model::new(), Vec::new());
    for turn in 0..PROBES {
        model.skip(PACE_MS);
        let (make, refusals) = first.get(turn).map_or_else(|| (draw.pick(&weighted), 0.15), |make| (**make, 0.0));
        probes.extend(draw.probe(&mut model, make, refusals));
    }
    probes
}
