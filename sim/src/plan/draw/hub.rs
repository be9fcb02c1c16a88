//! What the `hub` profile adds to a plan.

use rand::{RngExt, seq::SliceRandom};

use super::{Draw, Move, Person, Step};

/// Each move with its weight.
pub(super) const MOVES: &[(u32, Move)] =
    &[(2, Draw::equivocate), (2, Draw::stall), (2, Draw::censor), (2, Draw::outage), (1, Draw::charter)];

impl Draw {
    /// Names the hubs. Says whether the run is to be an orderly one, with only participants and a healthy hub.
    pub(super) fn name_hubs(&mut self) -> bool {
        let (orderly, servers) = (self.rng.random_bool(0.3), self.world.servers);
        if orderly {
            (self.world.homes, self.world.rogue) = (servers, false);
        } else {
            self.world.plain = (1..servers).filter(|_| self.rng.random_bool(0.2)).collect();
        }
        self.world.hubs = self.succession();
        orderly
    }

    /// Mostly homes, but a visitor can be named too, and so can a plain server.
    fn succession(&mut self) -> Vec<usize> {
        let among = if self.rng.random_bool(0.7) { self.world.homes } else { self.world.servers };
        let mut hubs = Vec::from_iter(0..among);
        hubs.shuffle(&mut self.rng);
        hubs.truncate(self.pick(&[1, 2, 3, 3]));
        hubs
    }

    fn hub(&mut self) -> usize {
        let hubs = self.world.hubs.clone();
        if self.rng.random() { hubs[0] } else { self.pick(&hubs) }
    }

    fn first_room(&mut self) -> usize {
        self.rng.random_range(0..self.world.rooms.len())
    }

    fn equivocate(&mut self) {
        let [server, other] = [(); 2].map(|()| self.rng.random_range(0..self.world.homes));
        let step = Step::Equivocate { server, target: Person::admin(other), room: self.first_room() };
        // Each of these costs the room a hub.
        self.steps.extend(self.rng.random_bool(0.3).then_some(step));
    }

    fn stall(&mut self) {
        let (server, ms) = (self.hub(), self.pick(&[500, 3000, 20_000]));
        self.steps.push(Step::Stall { server, ms });
    }

    fn censor(&mut self) {
        let (server, target, ms) = (self.hub(), Person::admin(self.server()), self.pick(&[3000, 20_000, 600_000]));
        self.steps.push(Step::Censor { server, target, ms });
    }

    /// A hub is away for long enough to be replaced.
    fn outage(&mut self) {
        let (server, in_write) = (self.hub(), self.pick(&[0, 1, 2]));
        self.steps.push(Step::Crash { server, in_write, ms: 12_000 });
        self.say();
        self.steps.push(Step::Wait { ms: 5000 });
    }

    fn charter(&mut self) {
        let (user, room) = (Person::admin(self.rng.random_range(0..self.world.homes)), self.first_room());
        let hubs = if self.rng.random_bool(0.85) { self.succession() } else { Vec::new() };
        self.steps.push(Step::Charter { user, room, hubs });
    }
}
