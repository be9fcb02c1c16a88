//! Delayed events.

use serde_json::{Value, json};

use super::{
    Ask, Model, Step, Subject, Who,
    people::Open,
    probe::DelayedAct,
    room::room_id,
    step::{FORBIDDEN, NOT_FOUND, SUSPENDED},
    talk::TOPIC,
    time::{SLACK_MS, Timer},
};

const BASE: &str = "/_matrix/client/unstable/org.matrix.msc4140/delayed_events";
const LONGEST_MS: u64 = 86_400_000;

#[derive(Clone)]
pub(super) struct Delayed {
    pub sender: Who,
    pub room: u8,
    id: String,
    text: String,
    /// Whether it sets the topic, or is a message.
    topic: bool,
    delay_ms: u64,
}

impl Delayed {
    fn content(&self) -> Value {
        if self.topic { json!({"topic": self.text}) } else { json!({"msgtype": "m.text", "body": self.text}) }
    }
}

impl Model {
    /// Whether it would be plain which comes first, an event with this delay or any other than `slot`.
    fn is_apart(&self, slot: u8, delay_ms: u64) -> bool {
        let others = self.delayed.keys().filter(|other| **other != slot);
        let mut times = others.filter_map(|other| self.clock.timers.get(&Timer::Delayed(*other)));
        times.all(|at| at.abs_diff(self.clock.now_ms + delay_ms) > SLACK_MS)
    }

    /// Whether its sender has the power is judged only when it is due.
    pub(super) fn schedule(&mut self, user: Who, room: u8, slot: u8, seconds: u32, topic: bool) {
        let delay_ms = u64::from(seconds) * 1000;
        if self.delayed.contains_key(&slot) || !self.is_apart(slot, delay_ms) || self[user].suspended {
            return;
        }
        let (id, text) = (self.name("delay"), format!("later {}", self.serial()));
        let path = if topic { format!("state/{TOPIC}/") } else { format!("send/m.room.message/{}", self.serial) };
        let delayed = Delayed { sender: user, room, id, text, topic, delay_ms };
        let ask = self
            .sending(user, room, &path, self.rooms[&room].has(user))
            .query("org.matrix.msc4140.delay", delay_ms)
            .with(delayed.content())
            .needs(delay_ms <= LONGEST_MS, (400, "M_UNKNOWN"))
            .gives(json!({"delay_id": delayed.id}));
        if self.ask("delayed_event", ask) {
            self.delayed.insert(slot, delayed);
            self.clock.set(Timer::Delayed(slot), delay_ms);
        }
        self.touch(Subject::Delayed(user));
    }

    /// Adds to `ask` the reasons for which the room would not take `delayed` now.
    fn vetted(&self, delayed: &Delayed, ask: Ask) -> Ask {
        let (room, sender) = (&self.rooms[&delayed.room], delayed.sender);
        let allows = if delayed.topic { room.lets_rule(sender) } else { room.lets_speak(sender) };
        ask.needs(allows, FORBIDDEN).needs(!self[sender].suspended, SUSPENDED)
    }

    /// Its ID is all that this takes. An event that the room refuses stays scheduled.
    pub(super) fn act_on_delayed(&mut self, slot: u8, what: DelayedAct) {
        let Some(delayed) = self.delayed.get(&slot).cloned() else { return };
        let verb = ["cancel", "restart", "send"][what as usize];
        let plain = Ask::new(delayed.sender.server(), format!("POST {BASE}/{}/{verb}", delayed.id));
        let ask = if what == DelayedAct::Send { self.vetted(&delayed, plain.clone()) } else { plain.clone() };
        let is_open = !ask.is_allowed() && self[delayed.sender].shadowed;
        if is_open || what == DelayedAct::Restart && !self.is_apart(slot, delayed.delay_ms) {
            return;
        }
        self.touch(Subject::Delayed(delayed.sender));
        if self.ask("delayed_event", ask) {
            match what {
                DelayedAct::Restart => return self.clock.set(Timer::Delayed(slot), delayed.delay_ms),
                DelayedAct::Cancel => self.drop_delayed(|other| other.id == delayed.id),
                DelayedAct::Send => self.fall_due(slot),
            }
            self.ask("delayed_event", plain.needs(false, NOT_FOUND));
        }
    }

    pub(super) fn fall_due(&mut self, slot: u8) {
        let Some(delayed) = self.delayed.get(&slot).cloned() else { return };
        self.drop_delayed(|other| other.id == delayed.id);
        let Delayed { sender, room, topic, .. } = delayed;
        if !self.vetted(&delayed, Ask::new(0, "")).is_allowed() {
            self.stale.extend(self.rooms[&room].joined().map(Subject::Sync));
            self.steps.push(Step::Mark("delayed_event_dropped"));
        } else if !topic {
            self.send(room, sender, "m.room.message", delayed.content(), None);
            self.steps.push(Step::Mark("delayed_event"));
        } else if self.send_state(room, sender, TOPIC, "", delayed.content()) {
            self.topic_was_set(sender, room, delayed.text);
        }
    }

    /// That cancels what others have scheduled for the topic, on the servers that are in the room.
    pub(super) fn topic_was_set(&mut self, user: Who, number: u8, topic: String) {
        let room = self.room(number);
        room.topic = Some(topic);
        let hears = [0, 1].map(|server| room.is_on(server));
        self.drop_delayed(|it| it.room == number && it.topic && it.sender != user && hears[it.sender.server()]);
    }

    pub(super) fn drop_delayed(&mut self, goes: impl Fn(&Delayed) -> bool) {
        for (slot, delayed) in Vec::from_iter(self.delayed.extract_if(.., |_, delayed| goes(delayed))) {
            self.clock.timers.remove(&Timer::Delayed(slot));
            self.touch(Subject::Delayed(delayed.sender));
        }
    }

    pub(super) fn look_at_delayed(&mut self, user: Who) {
        let mut own = Vec::from_iter(self.delayed.iter().filter(|(_, delayed)| delayed.sender == user));
        own.sort_by_key(|(slot, _)| self.clock.timers.get(&Timer::Delayed(**slot)));
        let listed = Value::from_iter(own.into_iter().map(|(_, it)| {
            json!({"delay_id": it.id, "room_id": room_id(it.room), "delay": it.delay_ms, "content": it.content()})
        }));
        let ask = self.by(user, Open::Both, format!("GET {BASE}"));
        self.ask("delayed_event", ask.gives(json!({"delayed_events": listed})));
    }
}
