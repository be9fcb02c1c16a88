//! Hub mode: a healthy hub gives one chain, equivocation is proved, honest hubs are not convicted, and one hub remains.

use std::collections::BTreeSet;

use serde_json::Value;
use weft_services::hub::HUB;

use super::History;
use crate::{
    Checker,
    cluster::items,
    plan::Person,
    play::{Room, Stage},
};

/// Call this once the servers are at rest, and each home has spoken.
pub async fn check(
    stage: &Stage,
    room: &Room,
    history: &History,
    timelines: &[(Person, Vec<Value>)],
) -> anyhow::Result<()> {
    if stage.world.hubs.is_empty() || room.number >= stage.world.rooms.len() {
        return Ok(());
    }
    if stage.hubs.orderly {
        one_order(stage, history, timelines);
    }
    let mut followed = Vec::new();
    for server in (0..stage.world.homes).filter(|server| !stage.world.plain.contains(server)) {
        let status = stage.hub_status(server, room).await?;
        verdicts(stage, room, server, &status);
        followed.push((server, status["hub"].clone()));
    }
    if let Some(pair) = followed.windows(2).find(|pair| pair[0].1 != pair[1].1) {
        let [(one, its), (other, others)] = [&pair[0], &pair[1]];
        let message = format!("in room {}, hs{one} follows {its} and hs{other} follows {others}", room.number);
        stage.cluster.journal.violation(Checker::Hub.says(message).on(*other));
    }
    Ok(())
}

fn one_order(stage: &Stage, history: &History, timelines: &[(Person, Vec<Value>)]) {
    let journal = &stage.cluster.journal;
    journal.mark("hub_orderly", 1);
    let since = history.events.iter().enumerate().skip_while(|(_, event)| event.pdu["type"] != HUB);
    if let Some((_, event)) = since.skip(1).find(|(place, event)| event.parents != [place - 1]) {
        let message = format!("room {} forks at {}, under a healthy hub", history.room, history.describe(&event.id));
        journal.violation(Checker::Hub.says(message).at(&event.id));
    }
    let order = |events: &[Value]| {
        Vec::from_iter(events.iter().skip_while(|event| event["type"] != HUB).map(|event| event["event_id"].clone()))
    };
    let (first, expected) = (timelines[0].0, order(&timelines[0].1));
    if let Some((other, _)) = timelines.iter().find(|(_, events)| expected.is_empty() || order(events) != expected) {
        let message =
            format!("in room {}, {first} and {other} have different timelines under a healthy hub", history.room);
        journal.violation(Checker::Hub.says(message).on(other.server));
    }
}

fn verdicts(stage: &Stage, room: &Room, server: usize, status: &Value) {
    let report = |what: String| {
        stage
            .cluster
            .journal
            .violation(Checker::Hub.says(format!("in room {}, hs{server} {what}", room.number)).on(server));
    };
    let proofs = items(&status["proofs"]).iter();
    let convicted: BTreeSet<_> = proofs.filter_map(|proof| proof["attestations"][0]["epoch"]["hub"].as_str()).collect();
    let lies = stage.hubs.lies.borrow();
    let lies: Vec<_> = lies.iter().filter(|lie| lie.room == room.number).collect();
    for hub in &convicted {
        if !lies.iter().any(|lie| lie.hub == *hub) {
            report(format!("convicted {hub}, which is honest"));
        }
        if status["hub"] == *hub {
            report(format!("still follows {hub}, which it has convicted"));
        }
    }
    if let Some(lie) = lies.iter().find(|lie| lie.seen && !convicted.contains(lie.hub.as_str())) {
        report(format!("has no proof against {}, whose equivocation honest servers saw", lie.hub));
    }
}
