//! Probes of rooms: what users and a rogue member may do, see and be told, each held against [`weft_oracle::model`].
//!
//! Two homes stay in each room, and a visitor comes and goes with its users. The rogue pushes each of its events to all of
//! them, so they take in the same events in the same order, and one model stands for them all.

mod ask;
mod client;
mod deed;
mod draw;
mod edu;
mod errand;
mod handshake;
mod look;
mod peer;
mod plan;
mod push;
mod request;
mod site;
mod told;

use std::{
    collections::BTreeMap,
    fmt::{self, Debug, Display},
    rc::Rc,
    time::Duration,
};

use futures_util::future::try_join_all;
use http::Method;
use serde_json::Value;

use self::{client::Follower, peer::Peer, site::Site};
pub use self::{draw::draw, plan::RoomProbe};
use super::{broken, inline};
use crate::{
    Options, Plan, Report, World,
    check::History,
    cluster::{Cluster, Reply, Simulation, User},
    journal::now,
    plan::Person,
    report::{Happening, Kind},
};

const HOMES: usize = 2;
const VISITOR: usize = 2;
const ROOMS: usize = 2;
const HEROES: usize = 5;
/// How long a server may work on one probe.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a request may take, with all the round trips between servers that it needs.
const PROMPTLY: Duration = Duration::from_secs(2);

/// Ends the probes. The journal has the violation.
#[derive(Debug)]
struct Broken;

impl Display for Broken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a rule of the model is broken")
    }
}

struct Lab {
    cluster: Rc<Cluster>,
    world: World,
    users: BTreeMap<Person, User>,
    /// Each is founded when it is first named.
    sites: BTreeMap<usize, Site>,
    peer: Rc<Peer>,
    followers: BTreeMap<Person, Follower>,
    /// How often each user's devices have changed.
    devices: BTreeMap<String, u64>,
    /// The probe that is being played, and its number.
    playing: String,
    serial: u64,
    /// When the accounts were there.
    began_ms: u64,
}

pub fn run(plan: &Plan, options: &Options) -> Report {
    let World { max_fork_window, crowd_size, state_nodes, idle_seconds, .. } = plan.world;
    let config = format!(
        "rooms.max_fork_window = {max_fork_window}
        rooms.crowd_size = {crowd_size}
        cache = {{ state_nodes = {state_nodes}, idle_seconds = {idle_seconds} }}
        presence.enabled = false"
    );
    let simulation = Simulation {
        configs: vec![config; VISITOR + 1],
        tick: Duration::from_millis(50),
        logs: options.logs.clone(),
        ..Simulation::new(plan.seed, 0)
    };
    let plan = plan.clone();
    let mut report = simulation.run(async move |cluster| {
        let mut lab = Lab::set_up(cluster, &plan).await?;
        let outcome = lab.play_all(&plan.room_probes).await;
        for (number, Site { model, .. }) in &lab.sites {
            lab.cluster.journal.mark("probe_event", model.events.len() as u64);
            if outcome.is_err() {
                let events = model.events.iter().map(|entry| (entry.id.clone(), entry.pdu.clone()));
                lab.cluster.journal.keep(History::of(*number, &model.id, model.version, events)?);
            }
        }
        outcome.or_else(|error| if error.is::<Broken>() { Ok(()) } else { Err(error.context(lab.playing)) })
    });
    report.events = report.marks.count("probe_event") as usize;
    report
}

impl Lab {
    async fn set_up(cluster: Cluster, plan: &Plan) -> anyhow::Result<Self> {
        let (cluster, people) = (Rc::new(cluster), || Person::all(VISITOR + 1));
        let users = try_join_all(people().map(|who| cluster.client.register(who.server, who.role.name()))).await?;
        let peer = Peer::start(&cluster, plan.seed)?;
        let (sites, followers, devices, playing, serial) = Default::default();
        let (users, began_ms) = (people().zip(users).collect(), cluster.rt.clock.now_ms());
        Ok(Self {
            cluster,
            world: plan.world.clone(),
            users,
            sites,
            peer,
            followers,
            devices,
            playing,
            serial,
            began_ms,
        })
    }

    async fn play_all(&mut self, probes: &[RoomProbe]) -> anyhow::Result<()> {
        for probe in probes {
            let (fields, from) = (serde_json::json!(probe), now());
            let person = serde_json::from_value::<Person>(fields["user"].clone()).ok();
            let server = person.map_or(fields["server"].as_u64().unwrap_or(0) as usize, |person| person.server);
            let room = fields["room"].as_u64().map(|room| room as usize);
            if server > VISITOR || room >= Some(ROOMS) {
                continue;
            }
            (self.playing, self.serial) = (inline(probe), self.serial + 1);
            tracing::info!("{}", self.playing);
            let outcome = self.play(probe, room).await;
            let kind = if outcome.is_ok() { Kind::Action } else { Kind::Refusal };
            let label = self.playing.clone();
            self.cluster.journal.tell(Happening { server, kind, from, until: now(), label, event: None });
            outcome?;
        }
        Ok(())
    }

    async fn play(&mut self, probe: &RoomProbe, room: Option<usize>) -> anyhow::Result<()> {
        if let Some(room) = room {
            self.found(room).await?;
        }
        match *probe {
            RoomProbe::Request { user, room, ref deed } => self.request(user, room, deed).await?,
            RoomProbe::Push { user, room, ref deed, back, cites, delivery } => {
                self.push(user, room, deed, (back, cites, delivery)).await?;
            }
            RoomProbe::Handshake { user, server, room, ref deed, flaw } => {
                self.handshake(user, server % HOMES, room, deed, flaw).await?;
            }
            RoomProbe::Pose { server, room, pose } => self.pose(server % HOMES, room, pose).await?,
            RoomProbe::Ask { rogue, server, room, question, back, limit } => {
                return self.ask(rogue, server % HOMES, room, question, (back, limit)).await;
            }
            RoomProbe::Receipt { user, forged, room, back, private, threaded } => {
                self.receipt((user, forged), room, back, private, threaded).await?;
            }
            RoomProbe::Type { user, forged, room } => self.type_a_while((user, forged), room).await?,
            RoomProbe::Device { user, forged } => self.change_devices((user, forged)).await?,
            RoomProbe::Letter { user } => self.letter(user).await?,
            RoomProbe::Forget { user, room } => self.forget(user, room).await?,
            RoomProbe::Sync { user, style, stays } => return self.catch_up(user, style, stays).await,
            RoomProbe::Look { user, room, view, back, limit, ignoring } => {
                return self.look(user, room, view, (back, limit), ignoring).await;
            }
            RoomProbe::Audit { server, room, repair } => self.audit(server % HOMES, room, repair).await?,
            RoomProbe::Inspect { server, room } => return self.inspect(server % HOMES, room).await,
            RoomProbe::Barrage { room } => self.barrage(room).await?,
            RoomProbe::Choke { server, room } => self.choke(server % HOMES, room).await?,
            RoomProbe::Found { founding } if self.followers.is_empty() => return self.found_oddly(founding).await,
            RoomProbe::Found { .. } => {}
            RoomProbe::Restart { server } => {
                self.cluster.machines[server].crash(0, Duration::ZERO);
                self.cluster.sleep(self.cluster.tick * 2).await;
                self.cluster.until_up().await;
                self.cluster.client.close_idle();
            }
        }
        self.judge_followers().await
    }

    /// Waits until no server has anything left to do.
    async fn rest(&self) -> anyhow::Result<()> {
        let quiet = self.cluster.until_quiet(PATIENCE).await;
        let backlogs = || Vec::from_iter(self.cluster.busy().map(|machine| (machine.number, machine.backlogs())));
        self.require(quiet, "servers come to rest", || ("no work".to_owned(), format!("{:?}", backlogs())))
    }

    async fn call(&self, user: Person, method: Method, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let from = now();
        let reply = self.cluster.client.call(&self.users[&user], method, path, body).await?;
        let sides = || (format!("at most {PROMPTLY:?}"), format!("{:?} for {path}", now() - from));
        self.require(now() - from <= PROMPTLY, "with no fault, no request waits for a timer", sides).map(|()| reply)
    }

    fn now_ms(&self) -> u64 {
        self.cluster.rt.clock.now_ms()
    }

    fn mark(&self, name: &'static str) {
        self.cluster.journal.mark(name, 1);
    }

    /// `sides` gives what was expected and what was seen.
    fn require(&self, holds: bool, rule: &str, sides: impl FnOnce() -> (String, String)) -> anyhow::Result<()> {
        if holds {
            return Ok(());
        }
        let (expected, seen) = sides();
        self.cluster.journal.violation(broken(rule, &self.playing, expected, seen));
        Err(anyhow::Error::msg(Broken))
    }

    fn expect<T: PartialEq + Debug + ?Sized>(&self, rule: &str, expected: &T, seen: &T) -> anyhow::Result<()> {
        self.require(expected == seen, rule, || (format!("{expected:?}"), format!("{seen:?}")))
    }

    fn expect_json(&self, rule: &str, expected: &Value, seen: &Value) -> anyhow::Result<()> {
        self.require(expected == seen, rule, || (expected.to_string(), seen.to_string()))
    }

    fn expect_status(&self, rule: &str, statuses: &[u16], reply: &Reply) -> anyhow::Result<()> {
        let sides =
            || (format!("a status in {statuses:?}"), format!("{} {:.300}", reply.status, reply.body.to_string()));
        self.require(statuses.contains(&reply.status), rule, sides)
    }
}

/// The item that lies `back` from the last, going round.
fn counting_back(places: &[usize], back: u8) -> Option<usize> {
    places.iter().rev().cycle().nth(back.into()).copied()
}
