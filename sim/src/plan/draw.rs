//! From a seed to a plan.
//!
//! Each seed switches some kinds of step off altogether: a mix of everything hides the bugs that need one thing to
//! happen many times, or another not at all.

mod cluster;
mod hub;
mod wild;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Act, Lie, Person, Plan, Role, Step, World};
use crate::{
    probe::{account, room},
    runtime::Traffic,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// Three to five servers, and a short plan with partitions and merges
    #[default]
    Default,
    /// Two to seven servers, a long plan, and every fault
    Chaos,
    /// As chaos, in hub mode: with plain servers, and hubs that equivocate, stall and censor
    Hub,
    /// Three to six servers and a short plan: old rooms, dead servers, notaries, troubled joins and odd events
    Wild,
    /// Two to four servers, some of them clusters of three nodes, with the usual faults and those of nodes and their log
    Cluster,
}

impl std::fmt::Display for Profile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Adds a few steps that belong together.
type Move = fn(&mut Draw);

/// Each move with its weight.
const MOVES: &[(u32, Move)] = &[
    (30, Draw::say),
    (22, Draw::set_state),
    (5, Draw::set_power),
    (4, Draw::set_policy),
    (14, Draw::join),
    (5, Draw::leave),
    (9, Draw::moderate),
    (5, Draw::aim),
    (3, Draw::read),
    (3, Draw::account_step),
    (1, Draw::upgrade),
    (5, Draw::send_to_device),
    (3, Draw::keys),
    (3, Draw::devices),
    (4, Draw::partition),
    (3, Draw::duel),
    (1, Draw::flap),
    (1, Draw::slow),
    (5, Draw::trap),
    (3, Draw::crash),
    (1, Draw::fail_writes),
    (2, Draw::set_clock),
    (1, Draw::rotate_key),
    (3, Draw::forge),
    (5, Draw::wait),
];

const TEXTS: [&str; 5] = ["lunch", "the plan", "<script>alert(1)</script>", "\"naïve\" & 'ünïcode' 🧵", "hello"];

struct Draw {
    rng: ChaCha8Rng,
    world: World,
    steps: Vec<Step>,
    /// The version of each room, those that upgrades will make too.
    rooms: Vec<u32>,
    /// A guess at who is in which room, so that most steps are allowed.
    members: Vec<(Person, usize)>,
    partitioned: bool,
    dead: Vec<usize>,
    /// Whether steps that could trouble a hub are left out.
    orderly: bool,
    /// The server that the next user must be on.
    focus: Option<usize>,
}

impl Plan {
    pub fn draw(seed: u64, profile: Profile) -> Self {
        let mut draw = Draw::new(seed, profile);
        let (length, chance) = match profile {
            Profile::Default => (draw.rng.random_range(40..70), 0.6),
            Profile::Chaos | Profile::Hub => (draw.rng.random_range(200..330), 0.8),
            Profile::Wild => (draw.rng.random_range(45..80), 0.7),
            Profile::Cluster => (draw.rng.random_range(70..130), 0.75),
        };
        match profile {
            Profile::Default => draw.conflict(),
            Profile::Wild => draw.past(),
            Profile::Cluster => draw.name_clusters(),
            Profile::Chaos | Profile::Hub => {}
        }
        let extra = match profile {
            Profile::Hub => hub::MOVES,
            Profile::Wild => wild::MOVES,
            Profile::Cluster => cluster::MOVES,
            Profile::Default | Profile::Chaos => &[],
        };
        let on = MOVES.iter().chain(extra).enumerate().filter(|(index, _)| *index == 0 || draw.rng.random_bool(chance));
        let moves: Vec<Move> = on.flat_map(|(_, (weight, play))| (0..*weight).map(|_| *play)).collect();
        while draw.steps.len() < length {
            draw.pick(&moves)(&mut draw);
            draw.steps.retain(|step| !draw.orderly || step.leaves_hubs_healthy());
        }
        if profile == Profile::Chaos {
            draw.interrupt();
            draw.interrupt();
            draw.erase();
            draw.sign_in();
        }
        if profile == Profile::Cluster {
            draw.focus = Some(0);
            draw.interrupt();
            draw.focus = Some(0);
            draw.sign_in();
        }
        let (room_probes, account_probes) = if profile == Profile::Chaos {
            (room::draw(seed, &draw.world), account::draw(seed))
        } else {
            Default::default()
        };
        Self { seed, steps: draw.steps, room_probes, account_probes, world: draw.world }
    }
}

impl Draw {
    fn new(seed: u64, profile: Profile) -> Self {
        let (rng, world) = (ChaCha8Rng::seed_from_u64(seed), World::default());
        let mut draw = Self {
            rng,
            world,
            steps: vec![],
            rooms: vec![],
            members: vec![],
            partitioned: false,
            dead: vec![],
            orderly: false,
            focus: None,
        };
        let calm = profile == Profile::Default;
        let servers = draw.pick(match profile {
            Profile::Default => &[3, 3, 3, 4, 5],
            Profile::Chaos | Profile::Hub => &[2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7],
            Profile::Wild => &[3, 3, 4, 4, 4, 5, 5, 6],
            Profile::Cluster => &[2, 2, 3, 3, 4],
        });
        let homes = match profile {
            Profile::Default => 3,
            Profile::Wild => draw.pick(&[1, 2]).min(servers - 2),
            Profile::Chaos | Profile::Hub | Profile::Cluster => {
                draw.rng.random_range(1..=servers.min(4)).max(draw.pick(&[1, 2, 2, 2]))
            }
        };
        let rooms = if calm { 1 } else { draw.pick(&[1, 1, 2]) };
        draw.rooms = (0..rooms).map(|_| draw.version()).collect();
        draw.world = World {
            servers,
            homes,
            rooms: draw.rooms.clone(),
            rogue: draw.rng.random_bool(0.3),
            max_fork_window: draw.pick(if calm { &[512, 512, 8] } else { &[512, 512, 32, 4, 1] }),
            state_nodes: draw.pick(&[32_768, 32_768, 64, 2]),
            idle_seconds: draw.pick(&[300, 300, 10, 1]),
            tick_ms: draw.pick(if calm { &[50] } else { &[20, 50, 50] }),
            pace_ms: draw.pick(&[10, 50, 100, 200]),
            sync_gap_ms: draw.pick(if calm { &[2000, 5000] } else { &[300, 1500, 1500, 5000] }),
            timeline_limit: draw.pick(&[1, 3, 10, 50]),
            sliding_sync: draw.rng.random(),
            presence: draw.rng.random_bool(0.15),
            rate_limits: seed % 8 == 7,
            crowd_size: [50, 0, 1][(seed % 3) as usize],
            ..World::default()
        };
        if profile == Profile::Wild {
            draw.go_wild();
        }
        draw.orderly = profile == Profile::Hub && draw.name_hubs();
        let seated = Person::all(draw.world.homes).filter(|person| person.role != Role::Carol);
        draw.members = seated.flat_map(|person| (0..rooms).map(move |room| (person, room))).collect();
        draw
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.rng.random_range(0..from.len())].clone()
    }

    fn version(&mut self) -> u32 {
        self.pick(&[3, 4, 5, 6, 7, 8, 9, 10, 2, 11, 1, 12, 12, 12, 12])
    }

    fn server(&mut self) -> usize {
        let living = Vec::from_iter((0..self.world.servers).filter(|server| !self.dead.contains(server)));
        self.focus.take().unwrap_or_else(|| self.pick(&living))
    }

    fn room(&mut self) -> usize {
        self.rng.random_range(0..self.rooms.len()).min(self.rng.random_range(0..self.rooms.len()))
    }

    fn person(&mut self, roles: &[Role]) -> Person {
        Person { server: self.server(), role: self.pick(roles) }
    }

    fn commoner(&mut self) -> Person {
        self.person(&[Role::Bob, Role::Carol])
    }

    /// Most often someone with one of `roles`, and a room that they are in.
    fn member(&mut self, roles: &[Role]) -> (Person, usize) {
        let fits = |person: Person| roles.contains(&person.role) && self.focus.is_none_or(|on| on == person.server);
        let fitting: Vec<_> = self.members.iter().copied().filter(|(person, _)| fits(*person)).collect();
        if fitting.is_empty() || self.rng.random_bool(0.05) {
            return (self.person(roles), self.room());
        }
        self.focus = None;
        self.pick(&fitting)
    }

    fn moderator(&mut self) -> (Person, usize) {
        self.member(&[Role::Admin, Role::Bob])
    }

    fn text(&mut self) -> String {
        format!("{} {}", self.pick(&TEXTS), self.steps.len())
    }

    fn side(&mut self) -> Vec<usize> {
        let (alone, servers) = (self.server(), self.world.servers);
        let with = |server: &usize| *server == alone || *server != (alone + 1) % servers && self.rng.random_bool(0.25);
        (0..servers).filter(with).collect()
    }

    fn say(&mut self) {
        let ((user, room), times) = (self.member(&Role::ALL), self.pick(&[1, 1, 1, 1, 1, 2, 2, 3, 6]));
        self.steps.push(Step::Say { user, room, times });
    }

    fn set_state(&mut self) {
        let ((user, room), text) = (self.moderator(), self.text());
        let kind = self.pick(&["m.room.topic", "m.room.name", "org.example.note", "org.example.flag"]).to_owned();
        self.steps.push(Step::SetState { user, room, kind, text });
    }

    fn set_power(&mut self) {
        let ((user, room), target, level) = (self.moderator(), self.commoner(), self.pick(&[0, 50, 50, 75]));
        self.steps.push(Step::SetPower { user, room, target, level });
    }

    fn set_policy(&mut self) {
        let (user, room) = self.moderator();
        let step = if self.rng.random() {
            let visibility = self.pick(&["shared", "joined", "joined", "invited", "world_readable"]).to_owned();
            Step::SetVisibility { user, room, visibility }
        } else {
            let known = 4 + [7, 9, 10].iter().filter(|since| self.rooms[room] >= **since).count();
            let rules = ["public", "public", "public", "invite", "knock", "restricted", "knock_restricted"];
            Step::SetJoinRule { user, room, rule: self.pick(&rules[..known]).to_owned() }
        };
        self.steps.push(step);
    }

    fn join(&mut self) {
        let (user, room) = (self.commoner(), self.room());
        let step = if self.members.contains(&(user, room)) && self.rng.random() {
            Step::Rename { user, room, text: self.text() }
        } else if self.rng.random_bool(0.15) {
            Step::Knock { user, room }
        } else {
            self.members.retain(|member| *member != (user, room));
            self.members.push((user, room));
            Step::Join { user, room }
        };
        self.steps.push(step);
    }

    fn leave(&mut self) {
        let (user, room) = self.member(&[Role::Bob, Role::Carol]);
        self.members.retain(|member| *member != (user, room));
        self.steps.push(Step::Leave { user, room });
    }

    fn moderate(&mut self) {
        let ((user, room), target) = (self.moderator(), self.commoner());
        let (kick, ban) = (Step::Kick { user, room, target }, Step::Ban { user, room, target });
        let (unban, invite) = (Step::Unban { user, room, target }, Step::Invite { user, room, target });
        let steps = self.pick(&[&[&kick][..], &[&ban], &[&ban, &unban], &[&unban], &[&invite], &[&invite]]).to_vec();
        if steps[0] == &kick || steps[0] == &ban {
            self.members.retain(|member| *member != (target, room));
        }
        self.steps.extend(steps.into_iter().cloned());
    }

    fn aim(&mut self) {
        let ((user, room), (target, _)) = (self.member(&Role::ALL), self.member(&Role::ALL));
        let (redact, react) = (Step::Redact { user, room, target }, Step::React { user, room, target });
        let read = Step::MarkRead { user, room, target };
        let step = self.pick(&[redact.clone(), redact, react, read, Step::Type { user, room }]);
        self.steps.push(step);
    }

    fn read(&mut self) {
        let (user, room) = (self.commoner(), self.room());
        self.steps.push(Step::Read { user, room });
    }

    fn account_step(&mut self) {
        let (user, (target, room), ms) = (self.person(&Role::ALL), self.member(&Role::ALL), self.pick(&[0, 100, 1000]));
        let (later, file) = (Step::SayLater { user: target, room, ms }, Step::ShareFile { user, target });
        let step = self.pick(&[later, file, Step::LookUp { user, room, target }]);
        self.steps.push(step);
    }

    fn upgrade(&mut self) {
        let ((user, room), version, into) = (self.member(&[Role::Admin]), self.version(), self.rooms.len());
        if into < 3 && self.steps.len() > 30 {
            self.rooms.push(version);
            self.members.push((user, into));
            self.steps.push(Step::Upgrade { user, room, version, into });
        }
    }

    fn send_to_device(&mut self) {
        let (user, target, times) = (self.person(&Role::ALL), self.person(&Role::ALL), self.pick(&[1, 1, 2, 4]));
        self.steps.push(Step::ToDevice { user, target, times });
    }

    fn keys(&mut self) {
        let (target, user, times) = (self.person(&Role::ALL), self.person(&Role::ALL), self.pick(&[1, 2, 4]));
        self.steps.extend([Step::UploadKeys { user: target }, Step::ClaimKey { user, target, times }]);
    }

    fn devices(&mut self) {
        let user = self.person(&[Role::Admin, Role::Admin, Role::Bob]);
        let step = if self.rng.random_bool(0.6) { Step::AddDevice { user } } else { Step::RemoveDevice { user } };
        self.steps.push(step);
    }

    fn partition(&mut self) {
        self.partitioned = !self.partitioned;
        let (side, one_way, reset) = (self.side(), self.rng.random_bool(0.2), self.rng.random_bool(0.7));
        self.steps.push(if self.partitioned { Step::Partition { side, one_way, reset } } else { Step::Heal {} });
    }

    /// Two admins set the topic on the two sides of a partition.
    fn conflict(&mut self) {
        self.steps.push(Step::Partition { side: vec![0], one_way: false, reset: true });
        for server in [0, 1] {
            let (user, kind, text) = (Person::admin(server), "m.room.topic".to_owned(), self.text());
            self.steps.push(Step::SetState { user, room: 0, kind, text });
        }
        self.steps.extend([Step::Wait { ms: 500 }, Step::Heal {}, Step::Wait { ms: 1500 }]);
    }

    /// A moderator uses their power on one side of a short partition, and loses it on the other.
    fn duel(&mut self) {
        let ((bob, room), text) = (self.member(&[Role::Bob]), self.text());
        let user = Person::admin((bob.server + 1) % self.world.homes);
        let blow =
            self.pick(&[Step::SetPower { user, room, target: bob, level: 0 }, Step::Kick { user, room, target: bob }]);
        let amends = match blow {
            Step::Kick { .. } => Step::Join { user: bob, room },
            _ => Step::SetPower { user, room, target: bob, level: 50 },
        };
        self.partitioned = false;
        self.steps.extend([
            Step::Partition { side: vec![bob.server], one_way: false, reset: true },
            Step::SetState { user: bob, room, kind: "m.room.topic".to_owned(), text },
            blow,
            Step::Wait { ms: 200 },
            Step::Heal {},
            Step::Wait { ms: 1200 },
            Step::Say { user: Person::admin(bob.server), room, times: 1 },
            amends,
        ]);
    }

    fn flap(&mut self) {
        let (side, times, ms) = (self.side(), self.rng.random_range(2..8), self.pick(&[60, 200, 700]));
        self.steps.push(Step::Flap { side, times, ms });
    }

    fn slow(&mut self) {
        let (server, ms) = (self.server(), self.pick(&[0, 0, 50, 200, 600]));
        let step = if self.rng.random() { Step::Delay { server, ms } } else { Step::SlowDisk { server, ms } };
        self.steps.push(step);
    }

    /// Sets a fault that waits on `server`, and has someone there walk into it.
    fn lure(&mut self, server: usize, fault: Step) {
        self.steps.push(fault);
        self.focus = Some(server);
        self.pick(&[
            Self::say as Move,
            Self::say,
            Self::join,
            Self::join,
            Self::set_state,
            Self::send_to_device,
            Self::keys,
        ])(self);
    }

    fn trap(&mut self) {
        let (server, times) = (self.server(), self.pick(&[1, 2, 3]));
        let of = self.pick(&[Traffic::Federation, Traffic::Federation, Traffic::Writes, Traffic::Sync]);
        let lost = self.rng.random_bool(0.7);
        self.lure(
            server,
            if lost { Step::LoseReplies { server, of, times } } else { Step::CutRequests { server, of, times } },
        );
        if of == Traffic::Federation && self.rng.random_bool(0.3) {
            let (user, target) = (self.person(&Role::ALL), Person::admin(server));
            self.steps.push(Step::ToDevice { user, target, times: 2 });
        }
    }

    fn crash(&mut self) {
        let (server, in_write, ms) = (self.server(), self.pick(&[0, 1, 1, 2, 3]), self.pick(&[0, 0, 100, 500, 3000]));
        self.lure(server, Step::Crash { server, in_write, ms });
    }

    /// Adds its step anywhere in a finished plan.
    fn interrupt(&mut self) {
        let (server, act, in_write) = (self.server(), self.pick(&Act::LOCAL), self.rng.random_range(1..5));
        let at = self.rng.random_range(0..self.steps.len());
        self.steps.insert(at, Step::Interrupt { server, act, in_write });
    }

    /// Adds its step anywhere in a finished plan.
    fn erase(&mut self) {
        let step = Step::Erase { server: self.server(), via: self.server() };
        let at = self.rng.random_range(0..self.steps.len());
        self.steps.insert(at, step);
    }

    /// Adds its step anywhere in a finished plan.
    fn sign_in(&mut self) {
        use super::{Ending, Way};
        let way = self.pick(&[Way::Password, Way::Provider, Way::Mail]);
        let ending = self.pick(&[Ending::Revocation, Ending::Reuse, Ending::AccountPage]);
        let step = Step::SignIn { server: self.server(), way, ending, outage_ms: self.pick(&[0, 1500]) };
        let at = self.rng.random_range(0..self.steps.len());
        self.steps.insert(at, step);
    }

    fn fail_writes(&mut self) {
        let (server, times) = (self.server(), self.pick(&[1, 1, 2, 5]));
        self.lure(server, Step::FailWrites { server, times });
    }

    fn set_clock(&mut self) {
        let (server, ms, behind) = (self.server(), self.pick(&[0, 300, 5000, 600_000, 3_600_000]), self.rng.random());
        self.steps.push(Step::SetClock { server, ms, behind });
    }

    fn rotate_key(&mut self) {
        let server = self.server();
        self.steps.push(Step::RotateKey { server, hold_clock: true });
    }

    fn forge(&mut self) {
        use Lie::{AlteredContent, BadSignature, FalseState, ForbiddenEvent, StaleParents};
        let lie = self.pick(&[StaleParents, BadSignature, AlteredContent, ForbiddenEvent, FalseState]);
        let (server, room) =
            (self.rng.random_range(0..self.world.homes), self.rng.random_range(0..self.world.rooms.len()));
        self.steps.extend(self.world.rogue.then_some(Step::Forge { server, room, lie }));
    }

    fn wait(&mut self) {
        let ms = self.pick(&[100, 100, 300, 300, 1000, 1000, 1000, 3000, 3000, 12_000]);
        self.steps.push(Step::Wait { ms });
    }
}
