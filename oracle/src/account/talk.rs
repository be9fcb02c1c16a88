//! What members do in a room.

use serde_json::{Value, json};

use super::{
    Model, Step, Subject, Who,
    pattern::{exactly, not},
    people::Open,
    probe::{Setting, Text},
    room::{Membership, room_id},
};

pub(super) const NICKNAMES: [&str; 2] = ["Maple", "Willow"];
pub(super) const TOPIC: &str = "m.room.topic";

/// An event's type and content.
pub(super) fn content(text: Text, about: Who, serial: usize) -> (&'static str, Value) {
    let words = match text {
        Text::Lunch => "Lunch?",
        Text::Tea => "some tea",
        Text::NearMiss => "blunt steam for maples",
        Text::Nickname => "hello maple",
        Text::UserName | Text::Mention => about.name(),
        Text::RoomInBody | Text::RoomMention => "@room",
        Text::Notice | Text::Flagged => "news",
        Text::Encrypted => {
            return (
                "m.room.encrypted",
                json!({"algorithm": "m.megolm.v1.aes-sha2", "ciphertext": serial.to_string()}),
            );
        }
        Text::Poll => return ("org.matrix.msc3381.poll.start", json!({"n": serial})),
        Text::Vote => return ("org.matrix.msc3381.poll.response", json!({"n": serial})),
    };
    let mut content = json!({"msgtype": "m.text", "body": format!("{words} {serial}")});
    match text {
        Text::Mention if serial.is_multiple_of(2) => content["m.mentions"] = json!({}),
        Text::Mention => content["m.mentions"] = json!({"user_ids": [about.id()]}),
        Text::RoomMention => content["m.mentions"] = json!({"room": true}),
        Text::Notice => content["msgtype"] = "m.notice".into(),
        Text::Flagged if serial.is_multiple_of(2) => content["x.flag"] = true.into(),
        Text::Flagged => content["labels"] = json!(["low", 7]),
        _ => {}
    }
    ("m.room.message", content)
}

impl Model {
    pub(super) fn say(&mut self, user: Who, room: u8, text: Text, about: Who) {
        let (kind, content) = content(text, about, self.serial());
        self.say_this(user, room, kind, content);
    }

    pub(super) fn say_this(&mut self, user: Who, room: u8, kind: &'static str, content: Value) {
        self.say_with(user, room, (kind, content), "");
    }

    pub(super) fn say_with(&mut self, user: Who, room: u8, (kind, content): (&'static str, Value), query: &str) {
        let (id, allows) = (self.name("event"), self.rooms[&room].lets_speak(user));
        let ask = self.sending(user, room, &format!("send/{kind}/{}{query}", self.serial), allows);
        let ask = ask.with(content.clone()).gives(json!({"event_id": id}));
        if (allows || !self[user].shadowed) && self.ask("send", ask) && !self.send(room, user, kind, content, Some(id))
        {
            self.stale.extend(self.rooms[&room].joined().map(Subject::Sync));
            self.steps.push(Step::Mark("shadowed_event"));
        }
    }

    /// Redacts the user's own latest message, which they may even while they are suspended.
    pub(super) fn redact(&mut self, user: Who, number: u8) {
        let (serial, room) = (self.serial(), &self.rooms[&number]);
        // Once a reply is redacted, it is open which thread it has marked as read.
        let own = room.latest(user, |event| event.sender == user && !event.redacted);
        let Some(at) = own.filter(|at| room.thread_of(*at).is_none()) else { return };
        let path = format!("redact/{}/{serial}", room.log[at].id.as_deref().unwrap_or_default());
        let ask = self.in_room(user, Open::Suspended, "PUT", number, &path, true);
        if room.lets_speak(user) && room.is_known_to_all(at) && self.ask("redaction", ask) {
            self.room(number).log[at].redacted = self.send(number, user, "m.room.redaction", json!({}), None);
        }
    }

    /// Moves the user's receipt and their marker to the latest message, if they have not read it. A device that is behind
    /// then does not move the marker back.
    pub(super) fn read(&mut self, user: Who, number: u8, private: bool) {
        let room = &self.rooms[&number];
        let Some(at) = room.latest(user, |_| true).filter(|at| *at >= room.members[&user].read) else { return };
        let (id, kind) =
            (room.log[at].id.clone().unwrap_or_default(), if private { "m.read.private" } else { "m.read" });
        let ask = self.in_room(user, Open::Suspended, "POST", number, "read_markers", true);
        let earlier = room.log[room.members[&user].since..at].iter().find_map(|event| event.id.clone());
        if self.ask("receipt", ask.clone().with(json!({kind: id, "m.fully_read": id}))) {
            if let Some(earlier) = earlier {
                self.ask("receipt", ask.with(json!({"m.fully_read": earlier})));
            }
            self.room(number).members.entry(user).and_modify(|member| (member.read, member.receipt) = (at + 1, at + 1));
            self.put_data(user, Some(number), "m.fully_read", json!({"event_id": id}));
            if if private { user == Who::Ghost } else { self.bridge_follows(number) } {
                let content = exactly([(id, json!({kind: {user.id(): {"ts": not(Value::Null)}}}))]);
                self.bridge
                    .ephemeral
                    .push(json!({"type": "m.receipt", "room_id": room_id(number), "content": content}));
            }
        }
    }

    pub(super) fn type_briefly(&mut self, user: Who, room: u8) {
        for typing in [true, false] {
            let path = format!("typing/{}", user.id());
            let ask = self.in_room(user, Open::Neither, "PUT", room, &path, self.rooms[&room].has(user));
            if !self.ask("typing", ask.with(json!({"typing": typing, "timeout": 20_000}))) {
                return;
            }
            self.steps.push(Step::Rest);
            if self.bridge_follows(room) && !self[user].shadowed {
                let content = json!({"user_ids": Vec::from_iter(typing.then(|| user.id()))});
                self.bridge.ephemeral.push(json!({"type": "m.typing", "room_id": room_id(room), "content": content}));
            }
        }
    }

    /// Has `user` set state, and says whether the room has it then.
    pub(super) fn put_state(&mut self, user: Who, room: u8, kind: &'static str, key: &str, content: Value) -> bool {
        let allows = self.rooms[&room].lets_rule(user);
        let ask = self.sending(user, room, &format!("state/{kind}/{key}"), allows).with(content.clone());
        (allows || !self[user].shadowed) && self.ask("state", ask) && self.send_state(room, user, kind, key, content)
    }

    pub(super) fn set(&mut self, user: Who, number: u8, what: Setting) {
        let (room, on) = (&self.rooms[&number], matches!(what, Setting::Public | Setting::Guests));
        match what {
            Setting::Topic => {
                let topic = format!("topic {}", self.serial());
                if self.put_state(user, number, TOPIC, "", json!({"topic": topic})) {
                    self.topic_was_set(user, number, topic);
                }
            }
            Setting::Public | Setting::Private if room.public != on => {
                let content = json!({"join_rule": if on { "public" } else { "invite" }});
                if self.put_state(user, number, "m.room.join_rules", "", content) {
                    self.room(number).public = on;
                }
            }
            Setting::Guests | Setting::NoGuests if room.guests != on => {
                let content = json!({"guest_access": if on { "can_join" } else { "forbidden" }});
                if self.put_state(user, number, "m.room.guest_access", "", content) {
                    self.room(number).guests = on;
                    if self.rooms[&number].has(Who::Guest) && !on {
                        self.move_member(number, Who::Guest, Who::Guest, Membership::Leave);
                        self.steps.push(Step::Mark("guest_evicted"));
                    }
                }
            }
            _ => {}
        }
    }
}
