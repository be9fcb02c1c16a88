//! Sticky events. Their type is one that the model's timelines leave out, so a sync must bring each in its own section.

use serde_json::{Value, json};

use super::{Model, Subject, Who, time::Timer};

impl Model {
    pub(super) fn stick(&mut self, user: Who, number: u8, seconds: u16) {
        let (duration_ms, at) = (u64::from(seconds.min(3600)) * 1000, self.rooms[&number].log.len());
        let content = json!({"n": self.serial()});
        self.say_with(
            user,
            number,
            ("x.sticky", content),
            &format!("?org.matrix.msc4354.sticky_duration_ms={duration_ms}"),
        );
        if self.rooms[&number].log.len() > at {
            self.room(number).sticky.insert(at, false);
            self.clock.set(Timer::Sticky(number, at), duration_ms);
        }
    }

    pub(super) fn unstick(&mut self, number: u8, at: usize) {
        self.room(number).sticky.remove(&at);
        self.stale.extend(self.rooms[&number].joined().map(Subject::Sync));
    }

    /// The sticky events that a client which has the log up to `end` must be sent, and those that it may be.
    pub(super) fn sticky_for(&self, user: Who, number: u8, end: usize) -> (Vec<Value>, Vec<Value>) {
        let (room, mut must, mut may) = (&self.rooms[&number], Vec::new(), Vec::new());
        for (&at, &was_purged) in &room.sticky {
            let (event, sender) = (&room.log[at], room.log[at].sender);
            // A server that came later judges the event by the room as it is then.
            let was_there = event.joined.keys().any(|member| member.server() == user.server());
            let still_may = room.lets_speak(sender) && room.members[&sender].since < at;
            let is_sure = (was_there || still_may) && !was_purged && !self[sender].was_ever_erased;
            // A server that was away when it was redacted has not heard of that.
            let is_void = event.redacted
                && room.log[at..].iter().all(|it| it.joined.keys().any(|it| it.server() == user.server()));
            let mut pattern = event.pattern();
            pattern["content"] = event.content.clone();
            match (is_sure && !event.redacted, at >= end) {
                _ if is_void || self.ignores(user, sender) => {}
                (true, true) => must.push(pattern),
                (true, false) => {}
                (false, _) => may.push(pattern),
            }
        }
        (must, may)
    }
}
