//! One simulated server, and rooms on it.

use std::{cell::Cell, collections::BTreeSet, rc::Rc};

use anyhow::{Result, ensure};
use ruma::RoomId;
use serde_json::{Value, json};
use weft_runtime::Store;
use weft_sim::cluster::{Client, Cluster, Simulation, User, encoded, items, text};
use weft_store::{
    db::{Position, Table, Txn},
    plants,
};

use super::{
    Way,
    person::{Home, Person, VERSION},
};

/// How long an idle room's actor lives.
pub const IDLE_SECONDS: u64 = 30;
/// What the simulator reports of a room whose turns fail.
const SIGNS_OF_A_CRASH: [&str; 3] = ["damaged.test", "broken invariants", "/send/m.room.message/"];

pub struct World {
    pub cluster: Cluster,
    pub way: Way,
    serial: Cell<u64>,
    crashed: Rc<Cell<bool>>,
}

/// A public room. Its host is in no other, so the host's ID is as much the room's secret as its own is.
pub struct Room {
    pub id: String,
    pub host: Person,
    pub account: User,
    world: Rc<World>,
}

/// The bug that `WEFT_PLANT` names, for seeing which tests catch it.
fn plant() -> Option<&'static str> {
    let name = std::env::var("WEFT_PLANT").ok()?;
    Some(plants::PLANTS.iter().find(|(known, _)| *known == name).expect("`weft-sim plants` lists the bugs").0)
}

pub fn run(way: Way, settings: &str, property: impl AsyncFnOnce(Rc<World>) -> Result<()> + 'static) {
    let folder = tempfile::tempdir().unwrap();
    let configs = vec![format!("cache.idle_seconds = {IDLE_SECONDS}\n{settings}\n{}", way.config(folder.path()))];
    let (crashed, finished) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(false)));
    let flags = (crashed.clone(), finished.clone());
    let script = async move |cluster: Cluster| {
        property(Rc::new(World { cluster, way, serial: Cell::default(), crashed: flags.0 })).await?;
        flags.1.set(true);
        anyhow::Ok(())
    };
    let report = plants::with(plant(), || Simulation { configs, ..Simulation::new(1, 1) }.run(script));
    let excused = |message: &str| crashed.get() && SIGNS_OF_A_CRASH.iter().any(|sign| message.contains(sign));
    assert!(finished.get() && report.violations.iter().all(|violation| excused(&violation.message)), "{report}");
}

impl World {
    pub fn client(&self) -> &Client {
        &self.cluster.client
    }

    pub fn now_ms(&self) -> u64 {
        self.cluster.rt.clock.now_ms()
    }

    pub fn serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1)
    }

    pub async fn person(self: &Rc<Self>, name: &str) -> Result<Person> {
        self.way.enrol(self, name).await
    }

    /// Anyone may set state and redact in it, so that only membership stands in an intruder's way.
    pub async fn room(self: &Rc<Self>, members: &[&Person]) -> Result<Room> {
        let account = self.client().register(0, &format!("host{}", self.serial())).await?;
        let levels = json!({"state_default": 0, "redact": 0});
        let options = json!({"preset": "public_chat", "room_version": VERSION, "power_level_content_override": levels});
        let id = text(&self.client().post(&account, "/createRoom", &options).await?["room_id"])?;
        let host = Person::new(self, account.id.clone(), Home::Local(account.clone()), Rc::default());
        let room = Room { id, host, account, world: self.clone() };
        for member in members {
            member.join(&room).await?;
        }
        Ok(room)
    }
}

impl Room {
    /// Asks as the host.
    pub async fn read(&self, path: &str) -> Result<Value> {
        self.world.client().get(&self.account, &format!("/rooms/{}/{path}", encoded(&self.id))).await
    }

    /// `verb` is `kick` or `ban`.
    pub async fn remove(&self, verb: &str, person: &Person) -> Result<()> {
        let path = format!("/rooms/{}/{verb}", encoded(&self.id));
        self.world.client().post(&self.account, &path, &json!({"user_id": person.id})).await.map(drop)
    }

    pub async fn log(&self) -> Result<Value> {
        Ok(self.read("messages?dir=b&limit=1000").await?["chunk"].take())
    }

    /// The content of the room's `m.typing` or `m.receipt`, as the host's first sync shows it.
    pub async fn ephemeral(&self, kind: &str) -> Result<String> {
        let sync = self.world.client().get(&self.account, "/sync").await?;
        let events = items(&sync["rooms"]["join"][&self.id]["ephemeral"]["events"]).iter();
        Ok(events.filter(|event| event["type"] == kind).map(|event| event["content"].to_string()).collect())
    }

    /// Fails unless the joined members are the host and `members`.
    pub async fn has_just(&self, members: &[&Person]) -> Result<()> {
        let joined = self.read("joined_members").await?;
        let joined: BTreeSet<_> = joined["joined"].as_object().into_iter().flat_map(|joined| joined.keys()).collect();
        let expected: BTreeSet<_> = members.iter().map(|member| &member.id).chain([&self.host.id]).collect();
        ensure!(joined == expected, "the members are {joined:?}, not {expected:?}");
        Ok(())
    }

    /// Plants or removes an unreadable row in the list of the room's followers. With it, each turn that sends an event
    /// breaks an invariant, which ends the turn as a panic does. A cache of rows would hide it.
    pub async fn set_crashing(&self, crashing: bool) -> Result<()> {
        let rows = Table::<RoomId, String, ()>::new("followers").of(self.id.as_str().try_into()?);
        let (mut txn, server) = (Txn::in_memory(), " damaged.test");
        if crashing {
            rows.put(&mut txn, server, &())
        } else {
            rows.delete(&mut txn, server)
        }
        self.world.crashed.set(true);
        self.world.cluster.machines[0].hardware.disk.mount().write(txn.keep(Position(0))).await?;
        // The server takes a new snapshot at its next commit.
        self.world.client().register(0, &format!("bystander{}", self.world.serial())).await.map(drop)
    }
}
