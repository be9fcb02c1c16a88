//! In the end each living server has a room's members and its past, and no member is there unknown to their own server.
//!
//! The `state` checker holds each server's state against the oracle's.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use weft_room::{Roster, is_partial};
use weft_services::hub::HUB;

use crate::{
    Checker,
    check::{History, Reaches, attends, audit, audit_from_home, is_joined, slot_of, timeline},
    cluster::{encoded, items, server_name, text},
    plan::{Person, Role},
    play::{Room, Stage},
};

/// For a while after a backfill has failed, paging steps over its hole.
const BACKFILL_REST: Duration = Duration::from_secs(30);

fn report(stage: &Stage, room: &Room, server: usize, id: &str, what: String) {
    let violation = Checker::Wild.says(format!("in room {}, {what}", room.number));
    stage.cluster.journal.violation(violation.on(server).at(id));
}

fn state_path(room: &Room, id: &str) -> String {
    format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(id))
}

/// The event that joins `person` to the room, if their server has yet to learn who else is there.
async fn partial_join(stage: &Stage, room: &Room, person: Person) -> anyhow::Result<Option<String>> {
    if !is_joined(stage, person, room).await? {
        return Ok(None);
    }
    let only = json!({"rooms": [room.id], "timeline": {"limit": 0}, "state": {"lazy_load_members": true}});
    let path = format!("/sync?timeout=0&set_presence=offline&filter={}", encoded(&json!({"room": only}).to_string()));
    let answer = stage.cluster.client.get(&stage.users[&person], &path).await?;
    let shown = &answer["rooms"]["join"][&room.id];
    let own = items(&shown["state"]["events"]).iter().find(|event| event["state_key"] == person.id());
    own.filter(|_| shown["summary"]["m.joined_member_count"].is_null()).map(|own| text(&own["event_id"])).transpose()
}

/// Whether some home gives `server` the state before its `join`, or before the one parent of that.
async fn is_completable(stage: &Stage, room: &Room, server: usize, join: &str) -> anyhow::Result<bool> {
    let held = audit(stage, server, &format!("/v1/event/{}", encoded(join))).await?.unwrap_or_default();
    let signer = stage.cluster.machines[server].signer()?;
    let parents = Vec::from_iter(weft_oracle::cited_ids(&held["pdus"][0]["prev_events"]));
    for id in parents.iter().filter(|_| parents.len() == 1).copied().chain([join]) {
        for anchor in &room.anchors {
            if stage.cluster.client.ask(&signer, anchor.server, &state_path(room, id), &Value::Null).await?.status
                == 200
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Notes the servers that still lack the members. That is a fault, unless the state that they need died with a server, or
/// they were put out of the room first. Nobody answers them then.
pub async fn find_stranded(stage: &Stage, room: &Room) -> anyhow::Result<()> {
    for server in (0..stage.world.servers).filter(|server| !room.is_home(*server)) {
        let (mut last, mut excused) = (None, false);
        for role in Role::ALL {
            let Some(join) = partial_join(stage, room, Person { server, role }).await? else { continue };
            excused |= !is_completable(stage, room, server, &join).await?;
            last = Some(join);
        }
        let Some(join) = last else { continue };
        if !room.stranded.borrow_mut().insert(server) {
            continue;
        }
        stage.cluster.stranded.borrow_mut().insert(server);
        stage.cluster.journal.mark("stranded", 1);
        if !excused {
            report(stage, room, server, &join, format!("hs{server} never gets the members"));
        }
    }
    Ok(())
}

/// Notes the servers that left before they had the members. They can never give the state behind their events.
pub fn find_departed(stage: &Stage, room: &Room) -> anyhow::Result<()> {
    let id = room.id.as_str().try_into()?;
    for machine in stage.cluster.machines.iter().filter(|machine| !machine.is_dead()) {
        let ([_, rows], name) = (machine.hardware.disk.past_and_present(), server_name(machine.number));
        if is_partial(&rows, id)? && !Roster(&rows).has_member_on(id, name.as_str().try_into()?)? {
            stage.cluster.stranded.borrow_mut().insert(machine.number);
        }
    }
    Ok(())
}

/// Call this once every member has paged back to the start.
pub async fn ends_whole(stage: &Stage, room: &Room, history: &History, reaches: &Reaches<'_>) -> anyhow::Result<()> {
    let odd = room.odd.borrow().clone();
    for (server, id) in odd {
        let held = audit(stage, server, &format!("/v1/event/{}", encoded(&id))).await?.is_some();
        if !held && history.place(&id).is_none_or(|_| !history.is_rejected(&id)) && !reaches.is_beyond(server, &id) {
            report(stage, room, server, &id, format!("hs{server} does not take the odd event {id}"));
        }
    }
    let end = room.sent.borrow().iter().rfind(|sent| sent.by == room.anchors[0]).map(|sent| sent.id.clone());
    let Some(([_, state], end)) = end.and_then(|end| Some((history.states(&end)?, end))) else { return Ok(()) };
    for &person in stage.users.keys().filter(|person| attends(stage, room, person.server)) {
        let slot = ("m.room.member".to_owned(), person.id());
        if history.field(state, &slot, "membership") != Some("join") {
            continue;
        }
        if is_joined(stage, person, room).await? {
            has_no_blank_state(stage, room, history, reaches, person, &end).await?;
            has_the_past(stage, room, history, reaches, person).await?;
        } else if let Some(join) = history.place(state[&slot].as_str()) {
            is_no_ghost(stage, room, history, reaches, person, join).await?;
        }
    }
    Ok(())
}

/// No step redacts state, and only a charter is ever written empty. But a peer must hide an event of closed history
/// that is not current, and it is current here if this server can't verify what puts it out.
async fn has_no_blank_state(
    stage: &Stage,
    room: &Room,
    history: &History,
    reaches: &Reaches<'_>,
    person: Person,
    end: &str,
) -> anyhow::Result<()> {
    let setting = ("m.room.history_visibility".to_owned(), String::new());
    let is_hidden = |event: &Value| {
        let (slot, id) = slot_of(event)?;
        let holds = |[_, after]: [&weft_oracle::State; 2]| after.get(&slot).is_some_and(|holder| *holder == id);
        let closed = matches!(
            history.field(history.states(&id)?[0], &setting, "history_visibility"),
            Some("joined" | "invited")
        );
        Some(closed && !holds(history.states(end)?) && holds(reaches.blind_states(person.server, end)?))
    };
    let is_blank = |event: &&Value| event["content"] == json!({}) && event["type"] != HUB;
    let state = stage.cluster.client.get(&stage.users[&person], &room.path("/state")).await?;
    if let Some(event) = items(&state).iter().filter(is_blank).find(|event| is_hidden(event) != Some(true)) {
        let (id, kind) = (text(&event["event_id"])?, text(&event["type"])?);
        report(stage, room, person.server, &id, format!("{person}'s state has {id} ({kind}) without its content"));
    }
    Ok(())
}

async fn has_the_past(
    stage: &Stage,
    room: &Room,
    history: &History,
    reaches: &Reaches<'_>,
    person: Person,
) -> anyhow::Result<()> {
    if withheld(stage, room, history, reaches, person).is_some() {
        stage.cluster.sleep(BACKFILL_REST).await;
        timeline(stage, person, room, true).await?;
    }
    if let Some(id) = withheld(stage, room, history, reaches, person) {
        report(
            stage,
            room,
            person.server,
            &id,
            format!("{person} pages back, and is never shown {}", history.describe(&id)),
        );
    }
    Ok(())
}

/// A message of an anchor that `person` has not been shown, though their timeline descends from it and its history is open.
fn withheld(stage: &Stage, room: &Room, history: &History, reaches: &Reaches<'_>, person: Person) -> Option<String> {
    let seen = stage.seen[&person].borrow();
    let sights = seen.sights.get(&room.id).into_iter().flatten().filter(|(_, sight)| !sight.as_state);
    let shown: BTreeSet<usize> = sights.filter_map(|(id, _)| history.place(id)).collect();
    let setting = ("m.room.history_visibility".to_owned(), String::new());
    for sent in room.sent.borrow().iter().filter(|sent| sent.is_message && room.anchors.contains(&sent.by)) {
        let Some((place, [before, _])) = history.place(&sent.id).zip(history.states(&sent.id)) else { continue };
        if !shown.contains(&place)
            && shown.last().is_some_and(|last| history.is_ancestor(place, *last))
            && matches!(history.field(before, &setting, "history_visibility"), Some("shared" | "world_readable"))
            && !reaches.is_beyond(person.server, &sent.id)
        {
            return Some(sent.id.clone());
        }
    }
    None
}

/// `person` is not in the room, says their own server. Then the `join` that the room ends with must be one that they left
/// again, or that their server has. A merge can bring back either of those.
async fn is_no_ghost(
    stage: &Stage,
    room: &Room,
    history: &History,
    reaches: &Reaches<'_>,
    person: Person,
    join: usize,
) -> anyhow::Result<()> {
    let (home, user, id) = (room.anchors[0], person.id(), &history.events[join].id);
    let mut own = history.events.iter().enumerate().filter(|(_, event)| event.pdu["state_key"] == user);
    if own.all(|(place, _)| place == join || history.is_ancestor(place, join))
        && !reaches.cannot_judge(home.server, id)
        && audit_from_home(stage, room, person.server, &format!("/v1/event/{}", encoded(id))).await?.is_none()
    {
        report(stage, room, person.server, id, format!("{person}'s join failed, and they are a member all the same"));
    }
    Ok(())
}
