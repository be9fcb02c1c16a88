//! The first server's application service: what it is sent, and what it may do.

use std::{collections::BTreeSet, mem};

use serde_json::{Map, Value, json};

use super::{
    Ask, Model, Step, Subject, Who,
    outside::{SERVER_TOKEN, url},
    pattern::{between, by, including},
    people::Open,
    probe::{Alias, BridgeAct},
    room::{Event, MEMBER, Membership, TALK, room_id},
    step::{EXCLUSIVE, FORBIDDEN},
};

pub(super) const SERVICE_TOKEN: &str = "service";

/// The bridge's registration file.
pub fn registration() -> Value {
    json!({
        "id": "bridge", "url": url(""), "as_token": SERVICE_TOKEN, "hs_token": SERVER_TOKEN,
        "sender_localpart": "_ghost_bot", "protocols": ["irc"], "receive_ephemeral": true, "org.matrix.msc3202": true,
        "namespaces": {
            "users": [{"regex": "@_ghost_", "exclusive": true}],
            "aliases": [{"regex": "#_ghost_", "exclusive": true}],
        },
    })
}

/// What is owed beside the presence, the keys and the to-device messages that its user is owed as any client is.
#[derive(Default)]
pub(super) struct Owed {
    events: Vec<Value>,
    /// The server may rightly send more events than those, or fewer.
    pub loose: bool,
    pub ephemeral: Vec<Value>,
    pub changed: BTreeSet<Who>,
    left: BTreeSet<Who>,
    /// One-time keys, by device.
    pub counts: Map<String, Value>,
    questions: Vec<Value>,
}

fn as_bridge(line: impl Into<String>) -> Ask {
    Ask::new(0, line).token(SERVICE_TOKEN)
}

impl Model {
    fn is_watched(&self, room: u8) -> bool {
        self.aliases.get(&Alias::Bridged).is_some_and(|(of, _)| *of == room)
    }

    pub(super) fn bridge_follows(&self, room: u8) -> bool {
        self.rooms[&room].has(Who::Ghost) || self.is_watched(room) && self.rooms[&room].is_on(0)
    }

    /// Call this before the event has its effect.
    pub(super) fn tell_bridge_of_event(&mut self, room: u8, event: &Event) {
        // A server that is not in the room may hear of it again by this event, or may not.
        self.bridge.loose |= self.is_watched(room) && !self.rooms[&room].is_on(0);
        let is_own = event.sender == Who::Ghost || event.state_key == Some(Who::Ghost.id());
        if (is_own || self.bridge_follows(room)) && (event.kind == MEMBER || TALK.contains(&event.kind)) {
            let mut pattern = event.pattern();
            pattern["room_id"] = room_id(room).into();
            self.bridge.events.push(pattern);
        }
    }

    pub(super) fn followed_by_bridge(&self) -> Vec<Who> {
        Who::ALL.iter().copied().filter(|user| *user != Who::Ghost && self.share_a_room(Who::Ghost, *user)).collect()
    }

    /// Whether `viewer` encrypts for `user`, who is joined or invited to one of their rooms.
    pub(super) fn follows_keys(&self, viewer: Who, user: Who) -> bool {
        viewer == user || self.rooms.values().any(|room| room.has(viewer) && room.state_of(user) != Membership::Leave)
    }

    pub(super) fn tell_bridge_of_members(&mut self, before: &[Who]) {
        let now = self.followed_by_bridge();
        let left = Vec::from_iter(before.iter().filter(|user| !self.follows_keys(Who::Ghost, **user)));
        self.bridge.left.extend(left);
        self.bridge.changed.extend(now.iter().filter(|user| !before.contains(user)));
    }

    pub(super) fn owed_to_bridge(&mut self) -> Value {
        let Owed { mut events, loose, ephemeral, changed, left, counts, questions } = mem::take(&mut self.bridge);
        let client = mem::take(&mut self[Who::Ghost].client);
        let is_near = |user: &Who| *user == Who::Ghost || self.share_a_room(Who::Ghost, *user);
        let presence = client.presence.into_iter().filter(is_near).map(|user| self.presence_event(Who::Ghost, user));
        let near = Who::ALL.iter().copied().filter(is_near).map(|user| json!({"sender": user.id()}));
        let changed = changed.into_iter().chain(client.keys).filter(is_near).map(|user| json!(user.id()));
        let left = left.into_iter().filter(|user| !self.follows_keys(Who::Ghost, *user)).map(|user| json!(user.id()));
        events.retain(|event| !loose || event["state_key"] == Who::Ghost.id());
        let ours = ["/users/@_ghost_new:hs0.test".to_owned(), format!("/rooms/{}", Alias::Bridged.id())];
        json!({
            "faults": [], "events": if loose { including(events) } else { by("/room_id", events) },
            "ephemeral": ephemeral, "presence": between(presence, near), "to_device": client.inbox,
            "changed": including(changed), "left": including(left), "counts": {Who::Ghost.id(): counts},
            "questions": between(questions, ours.map(Value::from)),
        })
    }

    pub(super) fn act_as_bridge(&mut self, what: BridgeAct, number: u8) {
        let (serial, room) = (self.serial(), &self.rooms[&number]);
        let register = |name: &str| {
            let body = json!({"type": "m.login.application_service", "username": name, "inhibit_login": true});
            as_bridge("POST /register").with(body)
        };
        let ask = match what {
            BridgeAct::Ping => {
                self.bridge.questions.push(json!("/ping"));
                as_bridge("POST /_matrix/client/v1/appservice/bridge/ping")
            }
            BridgeAct::PingAnother => {
                as_bridge("POST /_matrix/client/v1/appservice/other/ping").needs(false, FORBIDDEN)
            }
            BridgeAct::ActAsStranger => {
                let user = ["@root:hs0.test", "@_ghost_new:hs0.test", "@_ghost_gil:hs1.test"][serial % 3];
                as_bridge("GET /account/whoami").query("user_id", user).needs(false, FORBIDDEN)
            }
            BridgeAct::Register => {
                let id = format!("@_ghost_{serial}:hs0.test");
                self.registration.newcomers.push(id.clone());
                self.touch(Subject::Accounts);
                register(&format!("_ghost_{serial}")).gives(json!({"user_id": id}))
            }
            BridgeAct::RegisterOutside => register("gail").needs(false, EXCLUSIVE),
            BridgeAct::LogIn => {
                let identifier = json!({"type": "m.id.user", "user": "alice"});
                let body = json!({"type": "m.login.application_service", "identifier": identifier});
                as_bridge("POST /login").with(body).needs(false, EXCLUSIVE)
            }
            BridgeAct::Protocols => {
                self.bridge.questions.push(json!("/thirdparty/protocol/irc"));
                let instances = json!([{"network_id": "net", "instance_id": "bridge|net"}]);
                self.by(Who::Root, Open::Suspended, "GET /thirdparty/protocols")
                    .gives(json!({"irc": {"instances": instances}}))
            }
            BridgeAct::Search => {
                let (path, field) = [("user/irc", "userid"), ("location/irc", "alias"), ("user/x", "")][serial % 3];
                self.bridge.questions.extend((!field.is_empty()).then(|| json!(format!("/thirdparty/{path}"))));
                let ask = self.by(Who::Root, Open::Suspended, format!("GET /thirdparty/{path}")).query("nick", serial);
                let found = json!({"fields": {"query": format!("nick={serial}")}});
                ask.gives(Value::from_iter((!field.is_empty()).then_some(found)))
            }
            BridgeAct::InviteUnknown if !room.lets_speak(Who::Root) => {
                self.bridge.questions.push(json!("/users/@_ghost_new:hs0.test"));
                let ask = self.in_room(Who::Root, Open::Neither, "POST", number, "invite", false);
                ask.with(json!({"user_id": "@_ghost_new:hs0.test"}))
            }
            BridgeAct::MakeAlias if room.is_on(0) && !self.aliases.contains_key(&Alias::Bridged) => {
                let (path, target) = (Alias::Bridged.path(), json!({"room_id": room_id(number)}));
                let making = as_bridge(format!("PUT {path}")).with(target.clone());
                self.steps.push(Step::WhenAsked(Box::new(Ask { rule: "bridge", ..making })));
                self.aliases.insert(Alias::Bridged, (number, Who::Ghost));
                Ask::new(serial % 2, format!("GET {path}")).gives(target)
            }
            BridgeAct::Publish if room.is_on(0) => return self.publish_as_bridge(number),
            BridgeAct::Date if room.lets_speak(Who::Ghost) => return self.send_dated(number),
            _ => return,
        };
        self.ask("bridge", ask);
    }

    /// A room in a network's directory is in no other, and is taken out again.
    fn publish_as_bridge(&mut self, room: u8) {
        for visibility in ["public", "private"] {
            let ask = as_bridge(format!("PUT /directory/list/appservice/net/{}", room_id(room)));
            self.ask("bridge", ask.with(json!({"visibility": visibility})));
            let listed =
                Vec::from_iter((visibility == "public" && self.rooms[&room].public).then(|| self.outline(room)));
            let ask = self
                .by(Who::Root, Open::Both, "POST /publicRooms")
                .with(json!({"third_party_instance_id": "bridge|net"}));
            self.ask("bridge", ask.gives(json!({"chunk": listed})));
            self.list_rooms(Who::Root, 0, None, false);
        }
    }

    fn send_dated(&mut self, room: u8) {
        let (id, ts) = (self.name("event"), 1_700_000_000_000 + self.serial as u64);
        let content = json!({"msgtype": "m.text", "body": format!("old {ts}")});
        let ask = self.sending(Who::Ghost, room, &format!("send/m.room.message/{ts}"), true).query("ts", ts);
        if self.ask("bridge", ask.with(content.clone()).gives(json!({"event_id": id})))
            && self.send(room, Who::Ghost, "m.room.message", content, Some(id.clone()))
        {
            let ask = self.in_room(Who::Ghost, Open::Both, "GET", room, &format!("event/{id}"), true);
            self.ask("bridge", ask.gives(json!({"origin_server_ts": ts})));
        }
    }
}
