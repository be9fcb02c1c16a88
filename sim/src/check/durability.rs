//! Everything that a server acknowledged is there, once.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{History, Reaches};
use crate::{
    Checker,
    plan::Person,
    play::{Room, Stage},
};

/// Called for an acknowledged event that its own server does not have.
pub fn lost(stage: &Stage, room: &Room, by: Person, id: &str) {
    let message = format!("hs{} told {by} that {id} was sent to room {}, and no longer has it", by.server, room.number);
    stage.cluster.journal.violation(Checker::Durability.says(message).on(by.server).at(id));
}

pub fn check(stage: &Stage, room: &Room, timelines: &[(Person, Vec<Value>)], history: &History, reaches: &Reaches<'_>) {
    let report = |message: String, server, id: &str| {
        stage
            .cluster
            .journal
            .violation(Checker::Durability.says(format!("in room {}, {message}", room.number)).on(server).at(id));
    };
    let (sent, struck) = (room.sent.borrow(), room.struck.borrow());
    let messages = sent.iter().filter(|sent| sent.is_message && !struck.contains(&sent.id));
    let whole: BTreeSet<_> = messages.map(|sent| sent.id.as_str()).collect();
    for (anchor, events) in timelines {
        let (mut ids, mut bodies) = (BTreeSet::new(), BTreeSet::new());
        for event in events {
            let id = event["event_id"].as_str().unwrap_or_default();
            if !ids.insert(id) {
                report(format!("{anchor} pages through {} twice", history.describe(id)), anchor.server, id);
            } else if whole.contains(id) && event["content"]["body"].is_null() {
                report(format!("{anchor} is shown {} without its content", history.describe(id)), anchor.server, id);
            } else if let Some(body) = event["content"]["body"].as_str().filter(|_| event["type"] == "m.room.message")
                && !bodies.insert(body)
            {
                report(format!("one request made two events of \"{body}\""), anchor.server, id);
            }
        }
        for body in room.promised.borrow().iter().filter(|body| !bodies.contains(body.as_str())) {
            let event = history.events.iter().find(|event| event.pdu["content"]["body"] == *body);
            if !event.is_some_and(|event| reaches.is_beyond(anchor.server, &event.id)) {
                report(format!("{anchor} never sees the delayed \"{body}\""), anchor.server, "");
            }
        }
    }
}
