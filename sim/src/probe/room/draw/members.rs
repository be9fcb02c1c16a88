//! Moves in which members talk, come, go and rule the room, and operators tend it.

use rand::RngExt;

use super::{Draw, MALLORY, Move};
use crate::{
    plan::Person,
    probe::room::plan::{Acl, Deed, Question, RoomProbe, View, Voucher, Who},
};

impl Draw {
    pub(super) fn speak(&mut self) {
        let (user, deed) = (self.member(), self.message());
        self.does(user, deed);
    }

    /// A message and its relations, which someone then reads.
    pub(super) fn converse(&mut self) {
        self.speak();
        for back in 0..self.rng.random_range(1..5) {
            let (user, reply) = (self.member(), self.reply());
            let to_first = self.pick(&[Deed::Thread, Deed::Thread, Deed::Edit, Deed::Refer])(back);
            let deed = self.pick(&[reply, to_first]);
            self.does(user, deed);
        }
        let view = self.pick(&[View::Relations, View::Descendants, View::Threads, View::Context, View::Search]);
        self.look_at(view);
    }

    pub(super) fn come_or_go(&mut self) {
        let who = self.commoner();
        if !self.members.contains(&who) {
            return self.enter(who);
        }
        let deed = self.pick(&[Deed::Leave, Deed::Leave, Deed::Rename, Deed::Join]);
        self.members.retain(|member| *member != who || deed != Deed::Leave);
        self.does(who, deed);
        if let (Who::Person(user), true) = (who, self.rng.random_bool(0.2)) {
            self.probes.push(RoomProbe::Forget { user, room: 0 });
        }
    }

    pub(super) fn moderate(&mut self) {
        let (user, deed) = (if self.rng.random() { self.admin() } else { self.member() }, self.sanction());
        self.does(user, deed.clone());
        match deed {
            Deed::Invite(who) if self.rng.random() => {
                self.pick(&[Self::enter, |draw: &mut Self, who| draw.does(who, Deed::Leave)])(self, who)
            }
            Deed::Ban(who) | Deed::Kick(who) if self.rng.random() => {
                self.peer_in(who);
                self.enter(who);
                self.admin_does(Deed::Unban(who));
                self.enter(who);
            }
            _ => {}
        }
    }

    pub(super) fn govern(&mut self) {
        let deed = self.decree();
        self.admin_does(deed);
        let (user, deed) = (self.member(), self.deed());
        self.does(user, deed);
    }

    /// Someone is away while history is closed, comes back, and reads.
    pub(super) fn close_history(&mut self) {
        let (who, visibility) = (if self.rng.random() { MALLORY } else { self.commoner() }, self.visibility());
        self.admin_does(visibility);
        self.does(who, Deed::Leave);
        for _ in 0..self.rng.random_range(1..4) {
            let deed = self.pick(&[Deed::Say, Deed::Say, Deed::Topic, Deed::Topic, Deed::Invite(who)]);
            self.admin_does(deed);
        }
        for round in 0..3 {
            let (view, back) = (self.pick(&[View::Backwards, View::State, View::Context, View::Search]), self.back());
            match who {
                Who::Person(user) => {
                    self.probes.push(RoomProbe::Look { user, room: 0, view, back, limit: 30, ignoring: false })
                }
                Who::Rogue(_) => {
                    let question =
                        self.pick(&[Question::Backfill, Question::MissingEvents, Question::Event, Question::State]);
                    let (server, back) = (self.home(), self.rng.random_range(0..3));
                    self.probes.push(RoomProbe::Ask { rogue: true, server, room: 0, question, back, limit: 6 });
                }
            }
            if round == 0 {
                self.enter(who);
            }
        }
    }

    /// Someone tries a door that may be shut, and again with an invite or from inside the other room.
    pub(super) fn guard_the_door(&mut self) {
        let (who, rule) = (self.commoner(), self.join_rule());
        self.does(who, Deed::Leave);
        self.admin_does(rule);
        self.peer_in(who);
        self.enter(who);
        match self.rng.random_range(0..4) {
            0 => self.admin_does(Deed::Invite(who)),
            1 => {
                self.does(who, Deed::Knock);
                let answer = self.pick(&[Deed::Invite, Deed::Kick])(who);
                self.admin_does(answer);
            }
            _ => {
                self.room = 1;
                self.enter(who);
                self.room = 0;
            }
        }
        self.peer_in(who);
        self.enter(who);
        if self.rng.random_bool(0.7) {
            self.admin_does(Deed::JoinRule("public".to_owned()));
        }
    }

    fn peer_in(&mut self, who: Who) {
        if let Who::Person(user) = who {
            self.probes.push(RoomProbe::Look {
                user,
                room: 0,
                view: View::Summary,
                back: 0,
                limit: 1,
                ignoring: false,
            });
        }
    }

    pub(super) fn invite_by_proxy(&mut self) {
        let inviter = if self.rng.random_bool(0.7) { MALLORY } else { self.member() };
        self.does(inviter, Deed::Offer);
        let flawed = self.pick(&[Voucher::OtherUser, Voucher::OtherToken, Voucher::OtherKey]);
        let invitee = self.commoner();
        for voucher in [flawed, Voucher::Sound] {
            self.does(MALLORY, Deed::Redeem(invitee, voucher));
        }
    }

    pub(super) fn errand(&mut self) {
        let (server, room, kind) = (self.home(), 0, self.rng.random());
        let garble = RoomProbe::Request { user: Person::admin(server), room, deed: Deed::Garble(kind) };
        let probe = self.pick(&[RoomProbe::Inspect { server, room }, RoomProbe::Choke { server, room }, garble]);
        self.probes.push(probe);
    }

    pub(super) fn shut_out(&mut self) {
        let acl = self.pick(&[Acl::DenyRogue, Acl::AllowOthers]);
        self.admin_does(Deed::Acl(acl));
        for _ in 0..3 {
            self.pick(&[Self::push_anything as Move, Self::handshake, Self::ask, |draw| draw.signal_of(MALLORY)])(self);
        }
        self.admin_does(Deed::Acl(Acl::Open));
    }

    pub(super) fn police(&mut self) {
        self.admin_does(Deed::Policy(true));
        for _ in 0..3 {
            let (user, any) = (self.member(), self.deed());
            let deed = self.pick(&[Deed::Notice, any]);
            self.does(user, deed);
        }
        if self.rng.random() {
            self.admin_does(Deed::Policy(false));
        }
    }

    pub(super) fn restart(&mut self) {
        let server = self.rng.random_range(0..self.servers);
        let audit = RoomProbe::Audit { server, room: 0, repair: self.rng.random() };
        let probe = self.pick(&[RoomProbe::Restart { server }, RoomProbe::Restart { server }, audit]);
        self.probes.push(probe);
    }
}
