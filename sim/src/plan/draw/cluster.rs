//! What the `cluster` profile adds to a plan.

use rand::RngExt;

use super::{Draw, Move, Step};
use crate::cluster::NodeFault::{
    self, CutOff, FailDisk, Kill, Lag, LoseDisk, LoseReplies, Outage, Pause, Stop, Unplug,
};

/// Each move with its weight.
pub(super) const MOVES: &[(u32, Move)] = &[
    (4, |draw| draw.hit(&[Kill, Kill, Stop])),
    (4, |draw| draw.hit(&[Pause])),
    (3, |draw| draw.hit(&[CutOff, CutOff, Outage])),
    (2, |draw| draw.hit(&[Unplug])),
    (2, |draw| draw.hit(&[LoseDisk])),
    (4, |draw| draw.hit(&[Lag, Lag, FailDisk])),
    (4, |draw| draw.hit(&[LoseReplies])),
    (8, Draw::echo),
];

impl Draw {
    pub(super) fn name_clusters(&mut self) {
        self.world.clusters =
            (0..self.world.servers).filter(|server| *server == 0 || self.rng.random_bool(0.3)).collect();
        self.world.log_seconds = self.pick(&[1, 5, 3600]);
    }

    fn cluster(&mut self) -> usize {
        self.pick(&self.world.clusters.clone())
    }

    fn hit(&mut self, faults: &[NodeFault]) {
        let (server, fault, ms) = (self.cluster(), self.pick(faults), self.pick(&[100, 1000, 2500, 4000, 4000, 9000]));
        let leader = self.rng.random_bool(if fault == Lag { 0.2 } else { 0.65 });
        // A write that is under way as the fault strikes is the hard case.
        if self.rng.random() {
            self.focus = Some(server);
            self.say();
        }
        self.lure(server, Step::HitNode { server, fault, leader, ms });
        let ms = self.pick(&[0, 500, 2000, 4000]);
        self.steps.push(Step::Wait { ms });
    }

    fn echo(&mut self) {
        let server = self.cluster();
        self.steps.push(Step::Echo { server });
    }
}
