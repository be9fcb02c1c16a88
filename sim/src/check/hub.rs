//! Hub mode: a healthy hub gives one chain, equivocation is proved, honest hubs are not convicted, and one hub remains.

use std::collections::BTreeSet;

use serde_json::Value;
use weft_services::hub::HUB;

use super::{History, history::Event};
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
    let unordered = authorised_elsewhere(stage, history);
    let since = history.events.iter().enumerate().skip_while(|(_, event)| event.pdu["type"] != HUB);
    let chain = Vec::from_iter(since.filter(|(_, event)| !unordered.contains(event.id.as_str())));
    let forks = |pair: &&[(usize, &Event)]| {
        let [(last, _), (place, event)] = [pair[0], pair[1]];
        if unordered.is_empty() { event.parents != [last] } else { !history.is_ancestor(last, place) }
    };
    if let Some([_, (_, event)]) = chain.windows(2).find(forks) {
        let message = format!("room {} forks at {}, under a healthy hub", history.room, history.describe(&event.id));
        journal.violation(Checker::Hub.says(message).at(&event.id));
    }
    let order = |events: &[Value]| {
        let ids = events.iter().skip_while(|event| event["type"] != HUB).filter_map(|event| event["event_id"].as_str());
        Vec::from_iter(ids.filter(|id| !unordered.contains(id)).map(str::to_owned))
    };
    let (first, expected) = (timelines[0].0, order(&timelines[0].1));
    if let Some((other, _)) = timelines.iter().find(|(_, events)| expected.is_empty() || order(events) != expected) {
        let message =
            format!("in room {}, {first} and {other} have different timelines under a healthy hub", history.room);
        journal.violation(Checker::Hub.says(message).on(other.server));
    }
}

/// The joins that a participant sent through another server once the room had been restricted. No hub orders those.
fn authorised_elsewhere<'a>(stage: &Stage, history: &'a History) -> BTreeSet<&'a str> {
    let restricts =
        |event: &Event| event.pdu["content"]["join_rule"].as_str().is_some_and(|it| it.ends_with("restricted"));
    let since = history.events.iter().skip_while(|event| !restricts(event));
    since.map(|event| event.id.as_str()).filter(|id| stage.cluster.journal.went_by_handshake(id)).collect()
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
