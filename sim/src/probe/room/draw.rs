//! From a seed to room probes. As with steps, each seed leaves some kinds out, so that the others go deep.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    HOMES, VISITOR,
    plan::{Acl, Cites, Deed, Delivery, Flaw, Founding, Pose, Question, Rogue, RoomProbe, Style, View, Voucher, Who},
};
use crate::{
    World,
    cluster::derive,
    plan::{Person, Role},
};

const LENGTH: usize = 90;
const STYLES: [Style; 4] = [Style::Plain, Style::Lazy, Style::Modern, Style::Sliding];
const MALLORY: Who = Who::Rogue(Rogue::Mallory);

/// Adds a few probes that belong together.
type Move = fn(&mut Draw);

/// Each move with its weight.
const MOVES: &[(u32, Move)] = &[
    (8, Draw::speak),
    (5, Draw::converse),
    (4, Draw::come_or_go),
    (3, Draw::moderate),
    (3, Draw::govern),
    (2, Draw::close_history),
    (2, Draw::guard_the_door),
    (1, Draw::shut_out),
    (1, Draw::police),
    (3, Draw::push_anything),
    (4, Draw::outlive_a_right),
    (3, Draw::tamper),
    (2, Draw::handshake),
    (5, Draw::ask),
    (4, Draw::signal),
    (8, Draw::look),
    (4, Draw::sync),
    (2, Draw::invite_by_proxy),
    (3, Draw::errand),
    (1, Draw::restart),
];

struct Draw {
    rng: ChaCha8Rng,
    probes: Vec<RoomProbe>,
    version: u32,
    /// The servers whose users take part.
    servers: usize,
    /// A guess at who is in the first room, so that most deeds are allowed.
    members: Vec<Who>,
    room: usize,
}

pub fn draw(seed: u64, world: &World) -> Vec<RoomProbe> {
    let mut rng = ChaCha8Rng::from_seed(derive(seed, "room probes"));
    let servers = if rng.random_bool(0.4) { VISITOR + 1 } else { HOMES };
    let members = (0..HOMES).map(|home| Who::Person(Person::admin(home))).collect();
    let mut draw = Draw { rng, probes: Vec::new(), version: world.rooms[0], servers, members, room: 0 };
    let on = MOVES.iter().enumerate().filter(|(index, _)| *index == 0 || draw.rng.random_bool(0.75));
    let moves: Vec<Move> = on.flat_map(|(_, (weight, play))| (0..*weight).map(|_| *play)).collect();
    let foundings = [Founding::Unfederated, Founding::HalfFederated, Founding::Shared, Founding::SharedWithNobody];
    let founding = draw.pick(&foundings);
    draw.probes.push(RoomProbe::Found { founding });
    let bob = Person { server: draw.rng.random_range(0..servers), role: Role::Bob };
    for user in [bob, Person::admin(draw.rng.random_range(0..HOMES))] {
        let style = draw.pick(&STYLES);
        draw.probes.push(RoomProbe::Sync { user, style, stays: true });
    }
    draw.enter(MALLORY);
    draw.enter(Who::Person(bob));
    draw.probes.push(RoomProbe::Barrage { room: 0 });
    while draw.probes.len() < LENGTH {
        draw.pick(&moves)(&mut draw);
    }
    let user = draw.person();
    draw.probes.push(RoomProbe::Look { user, room: 0, view: View::Backwards, back: 0, limit: 100, ignoring: false });
    draw.probes
}

impl Draw {
    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.rng.random_range(0..from.len())].clone()
    }

    fn back(&mut self) -> u8 {
        self.pick(&[0, 0, 0, 1, 1, 2, 3, 5, 8, 13])
    }

    fn home(&mut self) -> usize {
        self.rng.random_range(0..HOMES)
    }

    fn admin(&mut self) -> Who {
        Who::Person(Person::admin(self.home()))
    }

    fn rogue(&mut self) -> Rogue {
        self.pick(&[Rogue::Mallory, Rogue::Mallory, Rogue::Mallory, Rogue::Trudy])
    }

    fn person(&mut self) -> Person {
        Person {
            server: self.rng.random_range(0..self.servers),
            role: self.pick(&[Role::Admin, Role::Bob, Role::Bob, Role::Carol]),
        }
    }

    /// Anyone but an admin.
    fn commoner(&mut self) -> Who {
        let person = Person { role: self.pick(&[Role::Bob, Role::Bob, Role::Carol]), ..self.person() };
        if self.rng.random_bool(0.25) { Who::Rogue(self.rogue()) } else { Who::Person(person) }
    }

    /// Most often someone who is in the room.
    fn member(&mut self) -> Who {
        if self.rng.random_bool(0.1) { self.commoner() } else { self.pick(&self.members.clone()) }
    }

    fn does(&mut self, user: Who, deed: Deed) {
        let (room, (back, cites, delivery)) = (self.room, Default::default());
        self.probes.push(match user {
            Who::Person(user) => RoomProbe::Request { user, room, deed },
            Who::Rogue(user) => RoomProbe::Push { user, room, deed, back, cites, delivery },
        });
    }

    fn admin_does(&mut self, deed: Deed) {
        let admin = self.admin();
        self.does(admin, deed);
    }

    fn enter(&mut self, who: Who) {
        self.members.extend((self.room == 0 && !self.members.contains(&who)).then_some(who));
        let Who::Rogue(user) = who else { return self.does(who, Deed::Join) };
        let (server, flaw) = (self.home(), self.pick(&[Flaw::None, Flaw::Partial, Flaw::SelfMade]));
        self.probes.push(RoomProbe::Handshake { user, server, room: self.room, deed: Deed::Join, flaw });
    }

    fn message(&mut self) -> Deed {
        let who = self.member();
        self.pick(&[Deed::Say, Deed::Say, Deed::Say, Deed::Mention(who), Deed::MentionRoom, Deed::Notice])
    }

    fn reply(&mut self) -> Deed {
        let back = self.back();
        self.pick(&[Deed::Thread, Deed::Thread, Deed::Edit, Deed::Refer, Deed::React, Deed::Redact, Deed::Redact])(back)
    }

    fn join_rule(&mut self) -> Deed {
        let known = 3 + [7, 8, 8, 10].iter().filter(|since| self.version >= **since).count();
        let rules = ["public", "public", "invite", "knock", "restricted", "restricted", "knock_restricted"];
        let known = if self.rng.random_bool(0.1) { rules.len() } else { known };
        Deed::JoinRule(self.pick(&rules[..known]).to_owned())
    }

    fn visibility(&mut self) -> Deed {
        Deed::Visibility(self.pick(&["shared", "joined", "joined", "invited", "world_readable"]).to_owned())
    }

    /// Something that needs power.
    fn decree(&mut self) -> Deed {
        let (who, level) = (self.member(), self.pick(&[0, 25, 50, 50, 75]));
        let names =
            ["ban", "kick", "invite", "redact", "state_default", "events_default", "users_default", "m.room.topic"];
        let threshold = Deed::Threshold(self.pick(&names).to_owned(), level);
        let (power, rule, visibility) = (Deed::Power(who, level), self.join_rule(), self.visibility());
        self.pick(&[
            Deed::Topic,
            Deed::Topic,
            Deed::Name,
            Deed::Note(who),
            power.clone(),
            power,
            threshold,
            rule,
            visibility,
        ])
    }

    fn sanction(&mut self) -> Deed {
        let target = if self.rng.random() { self.member() } else { self.commoner() };
        self.pick(&[Deed::Invite, Deed::Invite, Deed::Kick, Deed::Kick, Deed::Ban, Deed::Unban, Deed::Drag])(target)
    }

    fn deed(&mut self) -> Deed {
        let own = |draw: &mut Self| draw.pick(&[Deed::Join, Deed::Leave, Deed::Knock, Deed::Rename]);
        self.pick(&[Self::message, Self::reply, Self::decree, Self::decree, Self::sanction, own])(self)
    }

    fn speak(&mut self) {
        let (user, deed) = (self.member(), self.message());
        self.does(user, deed);
    }

    /// A message and its relations, which someone then reads.
    fn converse(&mut self) {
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

    fn come_or_go(&mut self) {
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

    fn moderate(&mut self) {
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

    fn govern(&mut self) {
        let deed = self.decree();
        self.admin_does(deed);
        let (user, deed) = (self.member(), self.deed());
        self.does(user, deed);
    }

    /// Someone is away while history is closed, comes back, and reads.
    fn close_history(&mut self) {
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
    fn guard_the_door(&mut self) {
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

    fn invite_by_proxy(&mut self) {
        let inviter = if self.rng.random_bool(0.7) { MALLORY } else { self.member() };
        self.does(inviter, Deed::Offer);
        let flawed = self.pick(&[Voucher::OtherUser, Voucher::OtherToken, Voucher::OtherKey]);
        let invitee = self.commoner();
        for voucher in [flawed, Voucher::Sound] {
            self.does(MALLORY, Deed::Redeem(invitee, voucher));
        }
    }

    fn errand(&mut self) {
        let (server, room, kind) = (self.home(), 0, self.rng.random());
        let garble = RoomProbe::Request { user: Person::admin(server), room, deed: Deed::Garble(kind) };
        let probe = self.pick(&[RoomProbe::Inspect { server, room }, RoomProbe::Choke { server, room }, garble]);
        self.probes.push(probe);
    }

    fn shut_out(&mut self) {
        let acl = self.pick(&[Acl::DenyRogue, Acl::AllowOthers]);
        self.admin_does(Deed::Acl(acl));
        for _ in 0..3 {
            self.pick(&[Self::push_anything as Move, Self::handshake, Self::ask, |draw| draw.signal_of(MALLORY)])(self);
        }
        self.admin_does(Deed::Acl(Acl::Open));
    }

    fn police(&mut self) {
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

    fn push(&mut self, deed: Deed, back: u8, cites: Cites, delivery: Delivery) {
        let user = self.rogue();
        self.probes.push(RoomProbe::Push { user, room: 0, deed, back, cites, delivery });
    }

    fn push_anything(&mut self) {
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
    fn outlive_a_right(&mut self) {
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

    fn tamper(&mut self) {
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

    fn handshake(&mut self) {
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

    fn ask(&mut self) {
        use Question::*;
        let question = self.pick(&[Event, EventAuth, State, StateIds, Backfill, Backfill, MissingEvents, Date]);
        let (rogue, server, back, limit) =
            (self.rng.random_bool(0.8), self.home(), self.back(), self.pick(&[1, 4, 10]));
        self.probes.push(RoomProbe::Ask { rogue, server, room: 0, question, back, limit });
    }

    fn signal(&mut self) {
        let user = self.member();
        self.signal_of(user);
    }

    fn signal_of(&mut self, user: Who) {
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

    fn look(&mut self) {
        use View::*;
        let view = self.pick(&[
            Backwards, Forwards, Filtered, State, Members, Event, Context, Relations, Threads, Search, Date, Summary,
        ]);
        self.look_at(view);
    }

    fn look_at(&mut self, view: View) {
        let is_paged = matches!(view, View::Backwards | View::Forwards | View::Filtered);
        let limit = self.pick(if is_paged { &[7, 20, 50] } else { &[1, 2, 5] });
        let (user, back, ignoring) = (self.reader(), self.back(), self.rng.random_bool(0.15));
        self.probes.push(RoomProbe::Look { user, room: 0, view, back, limit, ignoring });
    }

    /// Each user mostly keeps to one style, so that most syncs go on from an earlier one.
    fn sync(&mut self) {
        let user = self.reader();
        let style =
            STYLES[(user.server + user.role as usize + self.version as usize + usize::from(self.rng.random_bool(0.1)))
                % STYLES.len()];
        self.probes.push(RoomProbe::Sync { user, style, stays: false });
    }

    fn restart(&mut self) {
        let server = self.rng.random_range(0..self.servers);
        let audit = RoomProbe::Audit { server, room: 0, repair: self.rng.random() };
        let probe = self.pick(&[RoomProbe::Restart { server }, RoomProbe::Restart { server }, audit]);
        self.probes.push(probe);
    }
}
