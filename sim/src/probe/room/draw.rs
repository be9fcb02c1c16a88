//! From a seed to room probes. As with steps, each seed leaves some kinds out, so that the others go deep.

mod clients;
mod members;
mod rogue;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{
    HOMES, VISITOR,
    plan::{Deed, Flaw, Founding, Rogue, RoomProbe, Style, View, Who},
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
}
