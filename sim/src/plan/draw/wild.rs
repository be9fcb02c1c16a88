//! What the `wild` profile adds to a plan. The last server comes late, and those between it and the homes may die.

use rand::RngExt;

use super::{Draw, Lie, Move, Person, Role, Step, Traffic};
use crate::plan::Oddity;

/// Each move with its weight.
pub(super) const MOVES: &[(u32, Move)] = &[
    (10, Draw::arrive),
    (3, Draw::die),
    (3, Draw::hush),
    (6, Draw::set_vital),
    (3, Draw::mourn),
    (10, Draw::send_odd),
    (3, Draw::latecomer),
];

impl Draw {
    pub(super) fn go_wild(&mut self) {
        let (homes, servers) = (self.world.homes, self.world.servers);
        self.world.tick_ms = 50;
        self.world.rogue = self.rng.random();
        self.world.mighty_rogue = self.world.rogue;
        self.world.lazy_members = self.rng.random_bool(0.8);
        self.world.founder = if self.rng.random_bool(0.15) { homes } else { 0 };
        let any = self.rng.random_range(0..servers);
        self.world.notaries =
            self.pick(&[vec![], vec![], vec![0], vec![0], vec![homes - 1], vec![any], vec![homes, 0]]);
        if self.world.rogue && self.rng.random_bool(0.3) {
            self.rooms[0] = self.pick(&[3, 4, 5]);
            self.world.rooms = self.rooms.clone();
        }
    }

    fn mortals(&self) -> Vec<usize> {
        (self.world.homes..self.world.servers - 1).filter(|server| !self.dead.contains(server)).collect()
    }

    /// Servers join, leave their mark on the rooms and mostly die. Then the last server comes.
    pub(super) fn past(&mut self) {
        let mortals = self.mortals();
        for &server in &mortals {
            for room in 0..self.rooms.len() {
                for user in Role::ALL.map(|role| Person { server, role }) {
                    if user.role == Role::Admin || self.rng.random_bool(0.4) {
                        self.members.push((user, room));
                        self.steps.push(Step::Join { user, room });
                    }
                }
            }
        }
        self.steps.push(Step::Wait { ms: 2000 });
        let mut deeds = vec![Self::say as Move, Self::say, Self::set_state, Self::moderate];
        deeds.extend(self.rng.random_bool(0.6).then_some(Self::set_vital as Move));
        for _ in 0..self.rng.random_range(2..10) {
            self.focus = self.rng.random_bool(0.7).then(|| self.pick(&mortals));
            self.pick(&deeds)(self);
            self.pick(&[Self::send_odd as Move, |_| {}, |_| {}, |_| {}])(self);
        }
        let ms = self.pick(&[100, 1000, 1000]);
        self.steps.push(Step::Wait { ms });
        for _ in mortals {
            self.pick(&[Self::die as Move, Self::die, Self::die, Self::hush, |_| {}])(self);
        }
        self.focus = Some(self.world.servers - 1);
        self.arrive();
    }

    /// Someone joins from a visiting server. Mostly something goes wrong meanwhile, and the room goes on.
    fn arrive(&mut self) {
        let visitors = [self.mortals(), vec![self.world.servers - 1]].concat();
        self.focus = self.focus.or(Some(self.pick(&visitors)));
        let (user, room) = (self.person(&[Role::Bob, Role::Carol, Role::Carol]), self.room());
        let via = if self.rng.random_bool(0.3) { self.server() } else { self.rng.random_range(0..self.world.homes) };
        let (other, times, in_write) = (self.server(), self.pick(&[2, 5, 10]), self.rng.random_range(1..9));
        let slow_state = Step::CutRequests { server: via, of: Traffic::State, times };
        let troubles = [
            slow_state.clone(),
            slow_state,
            Step::CutRequests { server: other, of: Traffic::Keys, times },
            Step::LoseReplies { server: via, of: Traffic::Join, times },
            Step::Crash { server: user.server, in_write, ms: self.pick(&[0, 500]) },
            Step::Crash { server: other, in_write: 0, ms: self.pick(&[3000, 20_000]) },
            Step::Delay { server: via, ms: 200 },
        ];
        for _ in 0..self.pick(&[0, 1, 1, 2, 2]) {
            let trouble = self.pick(&troubles);
            self.steps.push(trouble);
        }
        self.members.push((user, room));
        let ms = self.pick(&[100, 400, 800]);
        self.steps.extend([Step::Arrive { user, room, via }, Step::Wait { ms }]);
        let meanwhile =
            [Self::say as Move, Self::say, Self::moderate, Self::set_vital, Self::join, Self::leave, Self::partition];
        for _ in 0..self.rng.random_range(0..5) {
            self.pick(&meanwhile)(self);
        }
    }

    fn die(&mut self) {
        let mortals = self.mortals();
        if !mortals.is_empty() {
            let (server, silent) = (self.pick(&mortals), self.rng.random_bool(0.4));
            self.dead.push(server);
            self.members.retain(|(member, _)| member.server != server);
            self.steps.push(Step::Die { server, silent });
        }
    }

    fn hush(&mut self) {
        let (server, ms) = (self.server(), self.pick(&[1000, 5000, 20_000]));
        self.steps.push(Step::Hush { server, ms });
    }

    /// Changes some state that a room is never shown without.
    fn set_vital(&mut self) {
        self.pick(&[
            Self::set_power as Move,
            Self::set_policy,
            |draw| {
                let (user, room) = draw.moderator();
                draw.steps.push(Step::SetAcl { user, room });
            },
            |draw| {
                let (user, room) = draw.moderator();
                draw.steps.push(Step::SetEncryption { user, room });
            },
        ])(self);
    }

    /// Someone deals with a user of a dead server.
    fn mourn(&mut self) {
        if !self.dead.is_empty() {
            let ((user, room), server) = (self.moderator(), self.pick(&self.dead.clone()));
            let target = Person { server, role: self.pick(&[Role::Bob, Role::Carol]) };
            let (kick, ban) = (Step::Kick { user, room, target }, Step::Ban { user, room, target });
            let step = self.pick(&[kick, ban, Step::ToDevice { user, target, times: 1 }]);
            self.steps.push(step);
        }
    }

    /// A home and a room that the rogue is in, if there is a rogue.
    fn haunt(&mut self) -> Option<(usize, usize)> {
        let place = (self.rng.random_range(0..self.world.homes), self.rng.random_range(0..self.world.rooms.len()));
        self.world.rogue.then_some(place)
    }

    fn send_odd(&mut self) {
        use Oddity::{Float, LooseLevel, MistypedUser, NullAllow, NullProfile};
        let Some((server, room)) = self.haunt() else { return };
        let known = 3 + [10, 6].iter().filter(|until| self.rooms[room] < **until).count();
        let oddity = self.pick(&[MistypedUser, NullProfile, NullAllow, LooseLevel, Float][..known]);
        self.steps.push(Step::SendOdd { server, room, oddity });
    }

    fn latecomer(&mut self) {
        let Some((server, room)) = self.haunt() else { return };
        self.steps.push(Step::Forge { server, room, lie: Lie::Latecomer });
    }
}
