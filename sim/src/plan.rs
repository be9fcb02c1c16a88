//! What a seed draws: a world, and the steps to play in it.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Each server has two users. The even one is a moderator who never leaves, so that every server stays in the room.
pub type UserNo = usize;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub servers: usize,
    pub room_version: u32,
    pub idle_seconds: u64,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Act(UserNo, Action),
    /// Cuts the listed servers off from the others.
    Partition(Vec<usize>),
    Heal,
    Crash(usize),
    Wait {
        millis: u64,
    },
}

#[derive(Clone, Debug)]
pub enum Action {
    Say,
    SetState(&'static str),
    SetPower(UserNo, u32),
    /// `kick`, `ban`, `unban` or `invite`.
    Moderate(&'static str, UserNo),
    Join,
    Leave,
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let servers = rng.random_range(3..=5);
        let mut steps = Vec::new();
        for _ in 0..rng.random_range(2..=4) {
            let alone = rng.random_range(0..servers);
            let side = (0..servers)
                .filter(|server| *server == alone || (*server != (alone + 1) % servers && rng.random_bool(0.3)));
            steps.push(Step::Partition(side.collect()));
            steps.extend((0..rng.random_range(10..30)).map(|_| step(rng, servers)));
            steps.push(Step::Heal);
            steps.extend((0..rng.random_range(5..20)).map(|_| step(rng, servers)));
        }
        Self { seed, servers, room_version: rng.random_range(6..=12), idle_seconds: rng.random_range(1..60), steps }
    }
}

fn step(rng: &mut ChaCha8Rng, servers: usize) -> Step {
    let (moderator, member) = (2 * rng.random_range(0..servers), 2 * rng.random_range(0..servers) + 1);
    let anyone = if rng.random() { moderator } else { member };
    match rng.random_range(0..100) {
        0..35 => Step::Act(anyone, Action::Say),
        35..55 => Step::Act(
            anyone,
            Action::SetState(["m.room.topic", "m.room.name", "org.example.note"][rng.random_range(0..3)]),
        ),
        55..62 => Step::Act(moderator, Action::SetPower(member, rng.random_range(0..2) * 50)),
        62..72 => {
            Step::Act(moderator, Action::Moderate(["kick", "ban", "unban", "invite"][rng.random_range(0..4)], member))
        }
        72..80 => Step::Act(member, Action::Join),
        80..83 => Step::Act(member, Action::Leave),
        83..86 => Step::Crash(moderator / 2),
        _ => Step::Wait { millis: rng.random_range(1..3000) },
    }
}
