//! Moves in which the rogue pushes, shakes hands and asks.

use rand::RngExt;

use super::{Draw, MALLORY};
use crate::probe::room::plan::{Cites, Deed, Delivery, Flaw, Pose, Question, Rogue, RoomProbe};

impl Draw {
    fn push(&mut self, deed: Deed, back: u8, cites: Cites, delivery: Delivery) {
        let user = self.rogue();
        self.probes.push(RoomProbe::Push { user, room: 0, deed, back, cites, delivery });
    }

    pub(super) fn push_anything(&mut self) {
        let (deed, back, length) = (self.deed(), self.back(), self.pick(&[1, 1, 2, 2, 3, 22]));
        let (behind, batch) = (Delivery::Behind(length), Delivery::Batch(length.min(3)));
        let delivery = self.pick(&[
            Delivery::Plain,
            Delivery::Plain,
            Delivery::Twice,
            Delivery::Merging,
            Delivery::Backdated,
            behind,
            batch,
        ]);
        self.push(deed, back, Cites::Parents, delivery);
    }

    /// The rogue uses a right that it has lost: on a branch from before the loss, or citing the state from before it.
    pub(super) fn outlive_a_right(&mut self) {
        self.admin_does(Deed::Power(MALLORY, 75));
        let loss =
            self.pick(&[Deed::Power(MALLORY, 0), Deed::Kick(MALLORY), Deed::Ban(MALLORY), Deed::Topic, Deed::Say]);
        let loss = if self.rng.random_bool(0.2) { self.sanction() } else { loss };
        self.admin_does(loss.clone());
        let (stale, current) = ((0, Cites::Stale(0)), (2, Cites::Current));
        let (back, cites) = self.pick(&[(2, Cites::Parents), (2, Cites::Parents), (2, Cites::Parents), stale, current]);
        let (deed, user, delivery) = (self.deed(), Rogue::Mallory, self.pick(&[Delivery::Plain, Delivery::Backdated]));
        self.probes.push(RoomProbe::Push { user, room: 0, deed, back, cites, delivery });
        if loss == Deed::Ban(MALLORY) {
            self.admin_does(Deed::Unban(MALLORY));
        }
        if matches!(loss, Deed::Ban(_) | Deed::Kick(_)) {
            self.enter(MALLORY);
        }
        // This may tie in what was refused.
        if self.rng.random() {
            let back = self.rng.random_range(1..4);
            self.push(Deed::Say, back, Cites::Parents, Delivery::Merging);
        }
    }

    pub(super) fn tamper(&mut self) {
        use Delivery::*;
        let (deed, back, kind) =
            (if self.rng.random() { Deed::Say } else { self.deed() }, self.back(), self.rng.random());
        let cites = self.pick(&[
            Cites::Stale(back),
            Cites::Fewer(back),
            Cites::Needless,
            Cites::Double,
            Cites::Outlier,
            Cites::OtherRoom,
        ]);
        let deliveries = [
            Redacted,
            OldKey,
            ExpiredKey,
            UnknownKey,
            BadSignature,
            AlteredContent,
            Refilled,
            Impostor,
            Unvouched,
            Oversized,
            Malformed(kind),
        ];
        let poses = [
            Pose::Unsigned,
            Pose::OthersName,
            Pose::OthersOrigin,
            Pose::OtherDestination,
            Pose::ExpiredKey,
            Pose::UnknownKey,
            Pose::ChangedBody,
            Pose::TooManyPdus,
            Pose::TooManyEdus,
        ];
        let (delivery, pose, server) = (self.pick(&deliveries), self.pick(&poses), self.home());
        match self.rng.random_range(0..5) {
            0 => self.probes.push(RoomProbe::Pose { server, room: 0, pose }),
            1 | 2 => self.push(deed, 0, cites, Plain),
            _ => self.push(deed, 0, Cites::Parents, delivery),
        }
    }

    pub(super) fn handshake(&mut self) {
        use Flaw::*;
        let (user, server, invitee) =
            (self.pick(&[Rogue::Mallory, Rogue::Trudy, Rogue::Trudy]), self.home(), self.commoner());
        let deed = self.pick(&[Deed::Join, Deed::Join, Deed::Knock, Deed::Leave, Deed::Invite(invitee)]);
        let user = if deed == Deed::Invite(invitee) { Rogue::Mallory } else { user };
        let flaw = self.pick(&[
            None,
            None,
            Partial,
            SelfMade,
            SelfMade,
            OthersUser,
            WrongVersion,
            WrongId,
            WrongRoute,
            BadSignature,
            Relayed,
        ]);
        self.probes.push(RoomProbe::Handshake { user, server, room: 0, deed, flaw });
    }

    pub(super) fn ask(&mut self) {
        use Question::*;
        let question = self.pick(&[Event, EventAuth, State, StateIds, Backfill, Backfill, MissingEvents, Date]);
        let (rogue, server, back, limit) =
            (self.rng.random_bool(0.8), self.home(), self.back(), self.pick(&[1, 4, 10]));
        self.probes.push(RoomProbe::Ask { rogue, server, room: 0, question, back, limit });
    }
}
