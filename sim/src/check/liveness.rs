//! Once the faults stop, everything arrives within a bound, with no fresh traffic to help it along.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{audit, durability, timeline};
use crate::{
    Checker,
    cluster::encoded,
    journal::now,
    plan::Person,
    play::{Room, Stage},
};

/// Covers a request that hangs until its timeout. A link then waits for up to a quarter of its outage.
const GRACE: Duration = Duration::from_secs(180);
/// A request for a whole state may hang for this long.
const WHOLE_STATE: Duration = Duration::from_secs(1200);

/// Waits until the servers have nothing left to send, and says whether they got there.
pub async fn settle(stage: &Stage) -> bool {
    let (cluster, mut bound) = (&stage.cluster, GRACE + now() / 4);
    let mut quiet = cluster.until_quiet(bound).await;
    if !quiet && cluster.journal.marked("whole_state_fetched") > 0 {
        let more = WHOLE_STATE + WHOLE_STATE / 4;
        (quiet, bound) = (cluster.until_quiet(more).await, bound + more);
    }
    for machine in cluster.machines.iter().filter(|machine| machine.is_busy()) {
        let message = format!("hs{} still has work queued {} s after the last fault", machine.number, bound.as_secs());
        cluster.journal.violation(Checker::Liveness.says(message).on(machine.number));
    }
    quiet
}

/// Looks for each acknowledged event on each home, and gives the timeline of each.
pub async fn check(stage: &Stage, room: &Room) -> anyhow::Result<Vec<(Person, Vec<Value>)>> {
    let (mut timelines, all) = (Vec::new(), room.sent.borrow().clone());
    for &anchor in &room.anchors {
        let events = timeline(stage, anchor, room, false).await?;
        let shown: BTreeSet<_> = events.iter().filter_map(|event| event["event_id"].as_str()).collect();
        for sent in all.iter().filter(|sent| !shown.contains(sent.id.as_str())) {
            let held = audit(stage, anchor.server, &format!("/v1/event/{}", encoded(&sent.id))).await?.is_some();
            // A server that has seen someone lose a right soft-fails what they did with it meanwhile. An anchor never
            // loses the right to speak.
            if held && !(sent.is_message && room.anchors.contains(&sent.by)) {
                stage.cluster.journal.mark("soft_failure", 1);
            } else if sent.by.server == anchor.server {
                durability::lost(stage, room, sent.by, &sent.id);
            } else {
                let fate = if held { "is hidden on" } else { "never reached" };
                let message =
                    format!("{}, which {} sent to room {}, {fate} hs{}", sent.id, sent.by, room.number, anchor.server);
                stage.cluster.journal.violation(Checker::Liveness.says(message).on(anchor.server).at(&sent.id));
            }
        }
        timelines.push((anchor, events));
    }
    Ok(timelines)
}
