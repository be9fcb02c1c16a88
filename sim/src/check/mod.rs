//! The checkers. They look through the client and federation APIs, and at the servers' metrics and disks.

mod acts;
mod copies;
mod devices;
pub mod disk;
mod durability;
pub mod health;
mod history;
mod hub;
mod liveness;
mod passing;
pub mod privacy;
mod reach;
pub mod sessions;
mod state;
pub mod sync;
mod thrift;
pub mod time;
mod wild;

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::ensure;
use serde_json::Value;

pub use self::history::{Event, History};
use self::reach::Reaches;
use crate::{
    Difference,
    cluster::{encoded, items, text},
    journal::now,
    plan::Person,
    play::{Room, Sight, Stage},
};

/// How long a client may take to hear of what its server has.
const CLIENT_LAG: Duration = Duration::from_secs(60);
/// For how long a server may withhold a state, because a key that would change it has just been missed.
const LONGEST_DOUBT: Duration = Duration::from_secs(130);
const MAX_PAGES: usize = 1000;

/// Event IDs by type and state key.
pub type Slots = BTreeMap<(String, String), String>;

pub async fn all(stage: &Stage) -> anyhow::Result<()> {
    let rooms: Vec<Rc<Room>> = stage.rooms.borrow().values().cloned().collect();
    // Up to the end of these, nothing that the checkers do makes a server talk to another.
    let settled = liveness::settle_rooms(stage, &rooms).await?;
    if settled {
        thrift::check(stage)?;
    }
    let mut arrivals = Vec::new();
    for room in &rooms {
        arrivals.push(liveness::look(stage, room).await?);
    }
    for room in &rooms {
        wild::find_stranded(stage, room).await?;
    }
    if settled {
        devices::check(stage).await?;
    }
    for (room, (timelines, absent)) in rooms.iter().zip(arrivals) {
        let knot = if settled { Some(state::tie_in(stage, room).await?) } else { None };
        let skips = if settled { sync::check(stage, room).await? } else { Vec::new() };
        let history = History::gather(stage, room).await?;
        let reaches = Reaches::survey(stage, &history).await?;
        liveness::check(stage, room, &history, &reaches, absent);
        sync::check_skips(stage, &history, skips);
        sync::check_withdrawals(stage, room, &history, &reaches);
        durability::check(stage, room, &timelines, &history, &reaches);
        state::check(stage, room, &history, &reaches, &timelines, knot).await?;
        privacy::check(stage, room, &history, &reaches, &timelines);
        wild::never_guessed(stage, room, &history, &timelines);
        if settled {
            wild::ends_whole(stage, room, &history, &reaches).await?;
        }
        if settled {
            hub::check(stage, room, &history, &timelines).await?;
        }
        stage.cluster.journal.keep(history);
    }
    sessions::check(stage).await?;
    acts::check(stage).await?;
    copies::check(&stage.cluster).await
}

/// Asks `server` in its own name, which tells it nothing about who else is reachable. `None` if it refuses.
async fn audit(stage: &Stage, server: usize, path: &str) -> anyhow::Result<Option<Value>> {
    let (signer, end) = (stage.cluster.machines[server].signer()?, now() + LONGEST_DOUBT);
    loop {
        let reply = stage.cluster.client.ask(&signer, server, path, &Value::Null).await?;
        let postponed = reply.body["errcode"] == "ORG.MATRIX.MSC3895_UNABLE_DUE_TO_PARTIAL_STATE";
        if !postponed || now() > end {
            return if matches!(reply.status, 403 | 404) && !postponed { Ok(None) } else { reply.ok().map(Some) };
        }
        stage.cluster.sleep(LONGEST_DOUBT / 10).await;
    }
}

/// Everything that `person` can page through, in the order of the log. Only paging backwards fetches history.
async fn timeline(stage: &Stage, person: Person, room: &Room, backwards: bool) -> anyhow::Result<Vec<Value>> {
    let (mut events, mut from, direction) = (Vec::new(), String::new(), if backwards { 'b' } else { 'f' });
    for page in 0.. {
        ensure!(page < MAX_PAGES, "{person} pages through room {} for ever", room.number);
        let path = room.path(&format!("/messages?dir={direction}&limit=150{from}"));
        let mut page = stage.cluster.client.get(&stage.users[&person], &path).await?;
        events.append(page["chunk"].as_array_mut().unwrap_or(&mut Vec::new()));
        let Ok(end) = text(&page["end"]) else { break };
        from = format!("&from={}", encoded(&end));
    }
    if backwards {
        events.reverse();
    }
    stage.witness(person, &room.id, &events, Sight::TIMELINE);
    Ok(events)
}

pub fn slot_of(event: &Value) -> Option<((String, String), String)> {
    let field = |name: &str| event[name].as_str().map(str::to_owned);
    let key = field("state_key")?;
    Some(((field("type")?, key), field("event_id")?))
}

async fn current_state(stage: &Stage, person: Person, room: &Room) -> anyhow::Result<Slots> {
    let state = stage.cluster.client.get(&stage.users[&person], &room.path("/state")).await?;
    Ok(items(&state).iter().filter_map(slot_of).collect())
}

/// Asks `server` in the name of one of the room's homes, as one must once it has left the room. `None` if it refuses.
async fn audit_from_home(stage: &Stage, room: &Room, server: usize, path: &str) -> anyhow::Result<Option<Value>> {
    let home = stage.cluster.machines[room.anchors[0].server].signer()?;
    Ok(stage.cluster.client.ask(&home, server, path, &Value::Null).await?.ok().ok())
}

/// Whether the users of `server` can be asked about `room`.
fn attends(stage: &Stage, room: &Room, server: usize) -> bool {
    !stage.cluster.is_dead(server) && !room.stranded.borrow().contains(&server)
}

async fn is_joined(stage: &Stage, person: Person, room: &Room) -> anyhow::Result<bool> {
    if !attends(stage, room, person.server) {
        return Ok(false);
    }
    let answer = stage.cluster.client.get(&stage.users[&person], "/joined_rooms").await?;
    Ok(items(&answer["joined_rooms"]).iter().any(|id| *id == room.id))
}

/// `None` if the two states are equal.
fn difference(holders: [String; 2], states: [&Slots; 2]) -> Option<Difference> {
    let sides = |slot| states.map(|state| state.get(slot).cloned());
    let all: BTreeMap<_, _> = states.iter().flat_map(|state| state.keys()).map(|slot| (slot, sides(slot))).collect();
    let differing = all.into_iter().filter(|(_, [left, right])| left != right);
    let slots: Vec<_> =
        differing.map(|((kind, key), sides)| (format!("{kind} {key}").trim_end().to_owned(), sides)).collect();
    (!slots.is_empty()).then_some(Difference { holders, slots })
}
