//! Moves that make no event: receipts and other signals, reads and syncs.

use rand::RngExt;

use super::{Draw, STYLES};
use crate::{
    plan::Person,
    probe::room::plan::{RoomProbe, View, Who},
};

impl Draw {
    pub(super) fn signal(&mut self) {
        let user = self.member();
        self.signal_of(user);
    }

    pub(super) fn signal_of(&mut self, user: Who) {
        let (forged, back, room) = (self.rng.random_bool(0.2), self.back(), 0);
        let receipt = RoomProbe::Receipt {
            user,
            forged,
            room,
            back,
            private: self.rng.random_bool(0.25),
            threaded: self.rng.random_bool(0.4),
        };
        let others =
            [RoomProbe::Type { user, forged, room }, RoomProbe::Device { user, forged }, RoomProbe::Letter { user }];
        let probe = if self.rng.random_bool(0.6) { receipt } else { self.pick(&others) };
        self.probes.push(probe);
    }

    fn reader(&mut self) -> Person {
        if let Who::Person(person) = self.member() { person } else { self.person() }
    }

    pub(super) fn look(&mut self) {
        use View::*;
        let view = self.pick(&[
            Backwards, Forwards, Filtered, State, Members, Event, Context, Relations, Threads, Search, Date, Summary,
        ]);
        self.look_at(view);
    }

    pub(super) fn look_at(&mut self, view: View) {
        let is_paged = matches!(view, View::Backwards | View::Forwards | View::Filtered);
        let limit = self.pick(if is_paged { &[7, 20, 50] } else { &[1, 2, 5] });
        let (user, back, ignoring) = (self.reader(), self.back(), self.rng.random_bool(0.15));
        self.probes.push(RoomProbe::Look { user, room: 0, view, back, limit, ignoring });
    }

    /// Each user mostly keeps to one style, so that most syncs go on from an earlier one.
    pub(super) fn sync(&mut self) {
        let user = self.reader();
        let style =
            STYLES[(user.server + user.role as usize + self.version as usize + usize::from(self.rng.random_bool(0.1)))
                % STYLES.len()];
        self.probes.push(RoomProbe::Sync { user, style, stays: false });
    }
}
