//! Who is in which rooms, and what they do when. All of it follows from the seed.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const TOPICS: usize = 500;
/// The topic rooms up to this rank have members on another server.
const FEDERATED_TOPICS: usize = 5;
/// How many members the other server has in each of them.
pub const GUESTS: usize = 3;
/// How long a person types before a message. A plan starts this long before its spell.
pub const TYPING: Duration = Duration::from_secs(2);

/// The mean seconds between two of one person's acts of a kind.
const MESSAGE_EVERY: f64 = 600.0;
const RECEIPT_EVERY: f64 = 180.0;
const REACTION_EVERY: f64 = 1800.0;
const PRESENCE_EVERY: f64 = 1800.0;

/// A room, as the model knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Everyone,
    /// The people from `number * size` on.
    Circle {
        size: usize,
        number: usize,
    },
    /// By rank, from 1.
    Topic(usize),
}

impl Place {
    pub fn is_encrypted(self) -> bool {
        matches!(self, Self::Circle { .. })
    }

    pub fn is_federated(self) -> bool {
        matches!(self, Self::Topic(rank) if rank <= FEDERATED_TOPICS)
    }

    /// A direct chat has none.
    pub fn name(self) -> Option<String> {
        match self {
            Self::Everyone => Some("Everyone".to_owned()),
            Self::Circle { size: 2, .. } => None,
            Self::Circle { size, number } => Some(format!("Group {number} of {size}")),
            Self::Topic(rank) => Some(format!("Topic {rank}")),
        }
    }

    /// How many messages a level's set-up leaves in the room.
    pub fn backlog(self, members: usize, has_newcomers: bool) -> usize {
        match self {
            Self::Circle { .. } if has_newcomers => 3,
            Self::Circle { .. } => 0,
            Self::Everyone | Self::Topic(_) => members.min(200),
        }
    }
}

/// The percentage of a person's acts in each of `Habits::places`.
const SHARES: [f64; 8] = [0.0, 35.0, 17.5, 17.5, 15.0, 5.0, 5.0, 5.0];

pub struct Habits {
    pub places: [Place; 8],
    /// Whether the unencrypted rooms notify only of mentions.
    pub mentions_only: bool,
    pub phone_in_foreground: bool,
}

impl Habits {
    /// They don't depend on how many people there are, so a world can grow.
    pub fn of(seed: u64, person: usize) -> Self {
        let mut dice = Dice::new(seed, 2 * person);
        let mut topics = Vec::new();
        while topics.len() < 3 {
            let topic = Place::Topic(1 + dice.weighted((1..=TOPICS).map(|rank| 1.0 / rank as f64)));
            if !topics.contains(&topic) {
                topics.push(topic);
            }
        }
        let [direct, five, twelve, team] = [2, 5, 12, 40].map(|size| Place::Circle { size, number: person / size });
        Self {
            places: [Place::Everyone, direct, five, twelve, team, topics[0], topics[1], topics[2]],
            mentions_only: dice.chance(0.95),
            // The smallest level has one too.
            phone_in_foreground: person % 10 == 3,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Message {
        photo: bool,
        shares_key: bool,
    },
    /// A message from this member on the other server, in place of the person's.
    GuestMessage(usize),
    Announcement,
    Receipt,
    Reaction,
    Presence,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// From the start of the plan.
    pub at: Duration,
    pub person: usize,
    pub place: Place,
    pub act: Act,
}

/// What `people` do in one spell, in order. Each kind of act is a Poisson process.
pub fn plan(seed: u64, people: usize, spell: Duration, federated: bool) -> Vec<Step> {
    let mut dice = Dice::new(seed, 2 * people + 1);
    let mut steps = vec![Step { at: TYPING + spell / 2, person: 0, place: Place::Everyone, act: Act::Announcement }];
    let kinds = [
        (MESSAGE_EVERY, None),
        (RECEIPT_EVERY, Some(Act::Receipt)),
        (REACTION_EVERY, Some(Act::Reaction)),
        (PRESENCE_EVERY, Some(Act::Presence)),
    ];
    for (every, act) in kinds {
        let mut at = Duration::ZERO;
        loop {
            at += dice.gap(every / people as f64);
            if at >= spell {
                break;
            }
            let person = dice.below(people);
            let place = Habits::of(seed, person).places[dice.weighted(SHARES.into_iter())];
            steps.push(match act {
                Some(act) => Step { at: TYPING + at, person, place, act },
                None => Step { at, person, place, act: message(&mut dice, place, federated) },
            });
        }
    }
    steps.sort_by_key(|step| step.at);
    steps
}

/// Throws the same dice with and without federation, so that the rest of the plan is the same.
fn message(dice: &mut Dice, place: Place, federated: bool) -> Act {
    let (photo, shares_key) = (dice.chance(0.02), dice.chance(0.2) && place.is_encrypted());
    let (from_afar, guest) = (dice.chance(0.1), dice.below(GUESTS));
    if from_afar && federated && place.is_federated() {
        Act::GuestMessage(guest)
    } else {
        Act::Message { photo, shares_key }
    }
}

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64, stream: usize) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed.rotate_left(32) ^ stream as u64))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.random_range(0..bound)
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    fn gap(&mut self, mean_seconds: f64) -> Duration {
        Duration::from_secs_f64(mean_seconds * (1.0 - self.0.random::<f64>()).ln().abs())
    }

    /// The index of one of the weights.
    fn weighted(&mut self, weights: impl Iterator<Item = f64> + Clone) -> usize {
        let point = self.0.random::<f64>() * weights.clone().sum::<f64>();
        let sums = weights.scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        sums.take_while(|&sum| sum <= point).count()
    }
}
