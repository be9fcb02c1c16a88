//! What users do in rooms.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Map, Value, json};

use super::{Sight, Stage, SyncAnswer};
use crate::{
    check::slot_of,
    cluster::{encoded, items, server_name, text},
    journal::now,
    plan::{Person, Role, Step},
};

const SETUP: Duration = Duration::from_secs(60);

pub struct Room {
    pub number: usize,
    pub id: String,
    pub version: u32,
    /// Admins who are in the room from its start to the end of the run. Their servers are its homes.
    pub anchors: Vec<Person>,
    /// What servers acknowledged, in that order.
    pub sent: RefCell<Vec<Sent>>,
    /// The odd events that servers acknowledged, each with its server.
    pub odd: RefCell<Vec<(usize, String)>>,
    /// The bodies of the delayed messages that must come to be sent.
    pub promised: RefCell<Vec<String>>,
    /// The messages that someone has asked to redact, whatever the answer was.
    pub struck: RefCell<BTreeSet<String>>,
    /// Whether a server has been asked to upgrade the room, whatever it answered.
    pub is_upgraded: Cell<bool>,
    /// The servers that still lack the members at the end. The other checkers leave them to the one that looks into that.
    pub stranded: RefCell<BTreeSet<usize>>,
    /// The events that a server showed, and took back with a gap in the timeline.
    pub withdrawn: RefCell<BTreeSet<(Person, String)>>,
    /// The visiting servers that have been in the room.
    visited: RefCell<BTreeSet<usize>>,
    restricted: Cell<bool>,
}

#[derive(Clone)]
pub struct Sent {
    pub id: String,
    pub by: Person,
    pub is_message: bool,
    /// When it was first asked for.
    pub began: Duration,
    /// Whether its server still lacked something of the room.
    pub provisional: bool,
}

impl Room {
    fn new(number: usize, id: String, version: u32, anchors: Vec<Person>) -> Rc<Self> {
        let (sent, odd, promised, struck, is_upgraded, stranded, withdrawn, visited, restricted) = Default::default();
        Rc::new(Self {
            number,
            id,
            version,
            anchors,
            sent,
            odd,
            promised,
            struck,
            is_upgraded,
            stranded,
            withdrawn,
            visited,
            restricted,
        })
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/rooms/{}{rest}", encoded(&self.id))
    }

    pub fn is_home(&self, server: usize) -> bool {
        self.anchors.iter().any(|anchor| anchor.server == server)
    }

    fn latest_message(&self, by: Person) -> anyhow::Result<String> {
        let sent = self.sent.borrow();
        Ok(sent.iter().rfind(|sent| sent.by == by && sent.is_message).context("there is no such message")?.id.clone())
    }
}

impl Stage {
    pub fn room(&self, number: usize) -> anyhow::Result<Rc<Room>> {
        self.rooms.borrow().get(&number).cloned().context("there is no such room")
    }

    /// Makes a public room, with the admin and the bob of each home server in it.
    pub(super) async fn found_room(&self, number: usize, version: u32) -> anyhow::Result<()> {
        let (client, creator) = (&self.cluster.client, Person::admin(self.world.founder));
        // From version 12 the creator's power is implicit, and may not be listed.
        let listed = Person::all(self.world.servers).filter(|person| version < 12 || *person != creator);
        let mut levels: Map<_, _> =
            listed.map(|person| (person.id(), json!([100, 50, 0][person.role as usize]))).collect();
        levels.extend(self.world.mighty_rogue.then(|| (super::rogue::USER.to_owned(), json!(100))));
        let encryption = json!({"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}});
        let body = json!({
            "preset": "public_chat",
            "room_version": version.to_string(),
            "initial_state": [encryption],
            "power_level_content_override": {"users": levels, "events": {"m.room.tombstone": 150 - 50 * u32::from(version < 12)}, "invite": 0},
        });
        let id = text(&client.post(&self.users[&creator], "/createRoom", &body).await?["room_id"])?;
        let room = Room::new(number, id, version, (0..self.world.homes).map(Person::admin).collect());
        let join = format!("/join/{}?via={}", encoded(&room.id), server_name(creator.server));
        for role in [Role::Admin, Role::Bob] {
            let people = (0..self.world.homes).map(|server| Person { server, role }).filter(|who| *who != creator);
            try_join_all(people.map(async |person| client.post(&self.users[&person], &join, &json!({})).await)).await?;
        }
        // A server lets others in only once it has the members itself.
        ensure!(self.cluster.until_quiet(SETUP).await, "the servers never came to rest after the homes' joins");
        if self.world.rogue {
            self.join_as_rogue(&room).await?;
        }
        ensure!(self.cluster.until_quiet(SETUP).await, "the servers never came to rest after the first joins");
        self.say(creator, &room).await?;
        if !self.world.hubs.is_empty() {
            self.put(creator, &room, "/state/org.weft.hub", super::hub::charter(&self.world.hubs)).await?;
        }
        ensure!(self.cluster.until_quiet(SETUP).await, "the servers never came to rest after the first message");
        self.rooms.borrow_mut().insert(number, room);
        Ok(())
    }

    fn is_mending(&self, server: usize, room: &Room) -> bool {
        self.cluster.machines[server].backlogs().iter().any(|backlog| backlog.name == room.id)
    }

    async fn put(&self, by: Person, room: &Room, rest: &str, content: Value) -> anyhow::Result<String> {
        let provisional = self.is_mending(by.server, room);
        let (began, is_message) = (now(), rest.starts_with("/send/m.room.message"));
        let id = text(&self.insist(&self.users[&by], Method::PUT, &room.path(rest), &content).await?["event_id"])?;
        room.sent.borrow_mut().push(Sent {
            id: id.clone(),
            by,
            is_message,
            began,
            provisional: provisional || self.is_mending(by.server, room),
        });
        Ok(id)
    }

    /// Sends a message whose body no other has.
    pub async fn say(&self, by: Person, room: &Room) -> anyhow::Result<String> {
        let serial = self.serial();
        let content = json!({"msgtype": "m.text", "body": format!("message {serial}")});
        self.put(by, room, &format!("/send/m.room.message/{serial}"), content).await
    }

    /// Joins or knocks, through `first` and then one of the room's homes after another.
    async fn enter(&self, user: Person, room: &Room, verb: &str, first: Option<usize>) -> anyhow::Result<()> {
        let (journal, machine) = (&self.cluster.journal, &self.cluster.machines[user.server]);
        let homes = room.anchors.iter().cycle().skip(user.server).take(room.anchors.len());
        let via = first.into_iter().chain(homes.map(|anchor| anchor.server));
        let via: Vec<_> = via.map(|server| format!("via={}", server_name(server))).collect();
        let (path, crashes) = (format!("/{verb}/{}?{}", encoded(&room.id), via.join("&")), machine.crashes());
        let inside = |(person, seen): (&Person, &RefCell<super::Seen>)| {
            person.server == user.server && seen.borrow().rooms.contains_key(&room.id)
        };
        let remote = !room.is_home(user.server) && !self.seen.iter().any(inside);
        let outcome = self.insist(&self.users[&user], Method::POST, &path, &json!({})).await;
        journal.mark("crash_in_join", (remote && verb == "join" && machine.crashes() > crashes).into());
        journal.mark("failed_join", (remote && verb == "join" && outcome.is_err()).into());
        outcome?;
        if verb == "knock" {
            journal.mark("knock", 1);
        } else if remote {
            journal.mark("rejoin", (!room.visited.borrow_mut().insert(user.server)).into());
            journal.mark("restricted_join", room.restricted.get().into());
        }
        Ok(())
    }

    async fn read(&self, user: Person, room: &Room) -> anyhow::Result<()> {
        let get = async |rest: &str| self.insist(&self.users[&user], Method::GET, &room.path(rest), &Value::Null).await;
        let page = get("/messages?dir=b&limit=40").await?;
        self.witness(user, &room.id, items(&page["chunk"]), Sight::TIMELINE);
        self.ask_for_state(user, room, "/state").await
    }

    /// `what` is `/state` or `/members`.
    async fn ask_for_state(&self, user: Person, room: &Room, what: &str) -> anyhow::Result<()> {
        let answer = self.insist(&self.users[&user], Method::GET, &room.path(what), &Value::Null).await?;
        let events = items(answer.get("chunk").unwrap_or(&answer));
        self.witness(user, &room.id, events, Sight::STATE);
        let answer = SyncAnswer {
            how: what.to_owned(),
            at: now(),
            state: events.iter().filter_map(slot_of).collect(),
            timeline: Vec::new(),
            has_members: true,
            has_the_rest: answer.is_array(),
            follows: false,
        };
        self.seen[&user].borrow_mut().answers.entry(room.id.clone()).or_default().push(answer);
        Ok(())
    }

    async fn arrive(&self, user: Person, room: &Room, via: usize) -> anyhow::Result<String> {
        self.enter(user, room, "join", Some(via)).await?;
        let asked = try_all(["/members", "/state"].into_iter().map(|what| self.ask_for_state(user, room, what)));
        let (said, asked) = futures_util::join!(self.say(user, room), asked);
        asked.and(said)
    }

    /// Gives the event that `step` made, if the server named one.
    pub(super) async fn act(&self, step: &Step) -> anyhow::Result<Option<String>> {
        let (Some(user), Some(room)) = (step.person("user"), step.number("room")) else {
            return self.act_on_devices(step).await.map(|()| None);
        };
        let (room, journal) = (&*self.room(room as usize)?, &self.cluster.journal);
        let put = async |rest: &str, content| self.put(user, room, rest, content).await.map(Some);
        let call =
            async |method, rest: &str, body| self.insist(&self.users[&user], method, &room.path(rest), &body).await;
        let post = async |rest: &str, body| call(Method::POST, rest, body).await.map(|_| None);
        match step {
            Step::Say { times, .. } => Ok(try_all((0..*times).map(|_| self.say(user, room))).await?.pop()),
            Step::SetState { kind, text, .. } => {
                let field = kind.strip_prefix("m.room.").unwrap_or("text");
                put(&format!("/state/{}", encoded(kind)), json!({field: text})).await
            }
            Step::SetPower { target, level, .. } => {
                let mut levels = call(Method::GET, "/state/m.room.power_levels", Value::Null).await?;
                levels["users"][target.id()] = json!(level.min(&99));
                put("/state/m.room.power_levels", levels).await
            }
            Step::SetJoinRule { rule, .. } => {
                let other = self.room(usize::from(room.number == 0)).or_else(|_| self.room(0))?;
                let allow = json!([{"type": "m.room_membership", "room_id": other.id}]);
                let set = put("/state/m.room.join_rules", json!({"join_rule": rule, "allow": allow})).await?;
                room.restricted.set(rule.ends_with("restricted"));
                Ok(set)
            }
            Step::SetVisibility { visibility, .. } => {
                put("/state/m.room.history_visibility", json!({"history_visibility": visibility})).await
            }
            Step::SetAcl { .. } => {
                let deny = [format!("spam{}.test", self.serial())];
                put("/state/m.room.server_acl", json!({"allow": ["*"], "deny": deny})).await
            }
            Step::SetEncryption { .. } => {
                let content = json!({"algorithm": "m.megolm.v1.aes-sha2", "rotation_period_msgs": 100 + self.serial()});
                put("/state/m.room.encryption", content).await
            }
            Step::Charter { hubs, .. } => put("/state/org.weft.hub", super::hub::charter(hubs)).await,
            Step::Rename { text, .. } => {
                let slot = format!("/state/m.room.member/{}", encoded(&user.id()));
                put(&slot, json!({"membership": "join", "displayname": text})).await
            }
            Step::Join { .. } => self.enter(user, room, "join", None).await.map(|()| None),
            Step::Arrive { via, .. } => self.arrive(user, room, *via).await.map(Some),
            Step::Knock { .. } => self.enter(user, room, "knock", None).await.map(|()| None),
            Step::Leave { .. } => post("/leave", json!({})).await,
            Step::Invite { target, .. } => post("/invite", json!({"user_id": target.id()})).await,
            Step::Kick { target, .. } => post("/kick", json!({"user_id": target.id()})).await,
            Step::Ban { target, .. } => post("/ban", json!({"user_id": target.id()})).await,
            Step::Unban { target, .. } => post("/unban", json!({"user_id": target.id()})).await,
            Step::Redact { target, .. } => {
                let message = room.latest_message(*target)?;
                let path = format!("/redact/{}/{}", encoded(&message), self.serial());
                room.struck.borrow_mut().insert(message);
                put(&path, json!({})).await.inspect(|_| journal.mark("redaction", 1))
            }
            Step::React { target, .. } => {
                let (event, serial) = (room.latest_message(*target)?, self.serial());
                let relation = json!({"rel_type": "m.annotation", "event_id": event, "key": serial.to_string()});
                put(&format!("/send/m.reaction/{serial}"), json!({"m.relates_to": relation})).await
            }
            Step::MarkRead { target, .. } => {
                post(&format!("/receipt/m.read/{}", encoded(&room.latest_message(*target)?)), json!({})).await
            }
            Step::Type { .. } => {
                let path = format!("/typing/{}", encoded(&user.id()));
                call(Method::PUT, &path, json!({"typing": true, "timeout": 2000})).await.map(|_| None)
            }
            Step::LookUp { target, .. } => self.look_up(user, *target, room).await.map(|()| None),
            Step::SayLater { ms, .. } => self.say_later(user, room, *ms).await.map(|()| None),
            Step::Upgrade { version, into, .. } => {
                ensure!(
                    user.role == Role::Admin && user.server < self.world.homes && self.room(*into).is_err(),
                    "only the admin of a home upgrades, into a new number"
                );
                room.is_upgraded.set(true);
                let answer = call(Method::POST, "/upgrade", json!({"new_version": version.to_string()})).await?;
                let successor = Room::new(*into, text(&answer["replacement_room"])?, *version, vec![user]);
                self.rooms.borrow_mut().entry(*into).or_insert(successor);
                journal.mark("upgrade", 1);
                Ok(None)
            }
            _ => self.read(user, room).await.map(|()| None),
        }
    }
}

/// Runs every one of `tasks` to its end, and then gives the first error.
pub(super) async fn try_all<T>(
    tasks: impl Iterator<Item: Future<Output = anyhow::Result<T>>>,
) -> anyhow::Result<Vec<T>> {
    futures_util::future::join_all(tasks).await.into_iter().collect()
}
