//! Once the faults stop, everything arrives within a bound, with no fresh traffic to help it along.

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use serde_json::Value;

use super::{History, Reaches, attends, audit, durability, timeline, wild};
use crate::{
    Checker,
    cluster::{Machine, encoded, server_name},
    journal::now,
    plan::Person,
    play::{Room, Sent, Stage},
};

/// Covers a request that hangs until its timeout. A link then waits for up to a quarter of its outage.
const GRACE: Duration = Duration::from_secs(180);
/// A room may ask a silent server twice before it has given up on it.
const SILENCE: Duration = Duration::from_secs(240);
/// A request for a whole state may hang for this long.
const WHOLE_STATE: Duration = Duration::from_secs(1200);

/// An acknowledged event that a home does not show, and whether the home has it all the same.
pub struct Absence(Person, Sent, bool);

fn bound(stage: &Stage) -> Duration {
    GRACE + now() / 4 + SILENCE * u32::try_from(stage.cluster.journal.marked("silent_death")).unwrap_or(u32::MAX)
}

/// Waits until the servers have nothing left to send to the living, and gives the time allowed if they don't get there.
async fn overdue(stage: &Stage) -> Option<Duration> {
    let (cluster, mut bound) = (&stage.cluster, bound(stage));
    let mut quiet = cluster.until_quiet(bound).await;
    if !quiet && cluster.journal.marked("whole_state_fetched") > 0 {
        let more = WHOLE_STATE + WHOLE_STATE / 4;
        (quiet, bound) = (cluster.until_quiet(more).await, bound + more);
    }
    (!quiet).then_some(bound)
}

/// As [`overdue`], and reports the servers that are still busy. Says whether all are quiet.
pub async fn settle(stage: &Stage) -> bool {
    overdue(stage).await.map(|bound| report_busy(stage, bound)).is_none()
}

fn report_busy(stage: &Stage, bound: Duration) {
    for machine in stage.cluster.busy() {
        let (server, seconds, queues) = (machine.number, bound.as_secs(), machine.backlogs());
        let message = format!("hs{server} still has work queued {seconds} s after the last fault: {queues:?}");
        stage.cluster.journal.violation(Checker::Liveness.says(message).on(server));
    }
}

/// As [`settle`], and gives rooms the time to get what they lack. A room may go on asking for what nobody has, so it is for
/// the other checkers to say whether it got all that it could.
pub async fn settle_rooms(stage: &Stage, rooms: &[Rc<Room>]) -> anyhow::Result<bool> {
    let (cluster, bound) = (&stage.cluster, GRACE + now() / 4);
    let lacks = |machine: &Rc<Machine>| machine.backlogs().iter().any(|backlog| backlog.name.starts_with('!'));
    if let Some(bound) = overdue(stage).await {
        for room in rooms {
            wild::find_stranded(stage, room).await?;
            wild::find_departed(stage, room)?;
        }
        if cluster.stranded.borrow().is_empty() {
            report_busy(stage, bound);
            return Ok(false);
        }
    }
    cluster.within(bound, async || !cluster.machines.iter().any(lacks)).await;
    Ok(settle(stage).await)
}

/// Gives the timeline of each home, and the acknowledged events that are not in it.
pub async fn look(stage: &Stage, room: &Room) -> anyhow::Result<(Vec<(Person, Vec<Value>)>, Vec<Absence>)> {
    let (mut timelines, mut absent, all) = (Vec::new(), Vec::new(), room.sent.borrow().clone());
    for &anchor in &room.anchors {
        let events = timeline(stage, anchor, room, false).await?;
        let shown: BTreeSet<_> = events.iter().filter_map(|event| event["event_id"].as_str()).collect();
        for sent in all.iter().filter(|sent| !shown.contains(sent.id.as_str())) {
            let held = audit(stage, anchor.server, &format!("/v1/event/{}", encoded(&sent.id))).await?.is_some();
            absent.push(Absence(anchor, sent.clone(), held));
        }
        timelines.push((anchor, events));
    }
    Ok((timelines, absent))
}

/// Whether the sender's server had no member of `server` when it sent the event, since their key had not come, and has left
/// the room since. The event then goes there with the next one that follows it.
fn left_unaware(stage: &Stage, history: &History, sent: &Sent, server: usize) -> bool {
    let (Some(place), suffix) = (history.place(&sent.id), format!(":{}", server_name(server))) else { return false };
    let knew = stage.seen.iter().filter(|(person, _)| person.server == sent.by.server).any(|(_, seen)| {
        let seen = seen.borrow();
        let mut earlier = seen.answers.get(&history.room_id).into_iter().flatten().filter(|it| it.at <= sent.began);
        let is_join = |id: &str| history.event(id).is_none_or(|event| event.pdu["content"]["membership"] == "join");
        let is_member = |((kind, key), id): (&(String, String), &String)| {
            kind == "m.room.member" && key.ends_with(&suffix) && is_join(id)
        };
        earlier.any(|answer| answer.state.iter().any(is_member))
    });
    let left = history.events.iter().enumerate().any(|(at, event)| {
        event.pdu["state_key"] == sent.by.id()
            && event.pdu["content"]["membership"] != "join"
            && !history.is_ancestor(at, place)
    });
    sent.provisional && !knew && left
}

/// What a server had yet to send when it died is lost with it, and one that is stranded can't give its events' history.
pub fn check(stage: &Stage, room: &Room, history: &History, reaches: &Reaches<'_>, absent: Vec<Absence>) {
    for Absence(anchor, sent, held) in absent {
        // The `state` checker sees to it that the sender's own server comes to reject this too.
        if sent.provisional && history.is_rejected(&sent.id) {
            continue;
        }
        // A server that has seen someone lose a right soft-fails what they did with it meanwhile. An anchor never
        // loses the right to speak.
        if held && !(sent.is_message && room.anchors.contains(&sent.by)) {
            stage.cluster.journal.mark("soft_failure", 1);
        } else if sent.by.server == anchor.server {
            durability::lost(stage, room, sent.by, &sent.id);
        } else if !held && left_unaware(stage, history, &sent, anchor.server) {
            stage.cluster.journal.mark("left_unaware", 1);
        } else if !reaches.is_beyond(anchor.server, &sent.id) && attends(stage, room, sent.by.server) {
            let (fate, event) = (if held { "is hidden on" } else { "never reached" }, history.describe(&sent.id));
            let message =
                format!("{event}, which {} sent to room {}, {fate} hs{}", sent.by, room.number, anchor.server);
            stage.cluster.journal.violation(Checker::Liveness.says(message).on(anchor.server).at(&sent.id));
        }
    }
}
