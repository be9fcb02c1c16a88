//! The requests of each act. An act has a connection of its own, as one person's acts are minutes apart.

use std::cell::RefCell;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use serde_json::{Map, Value, json};

use super::{
    content,
    ledger::Ledger,
    model::{Act, Place, Step, TYPING},
    wire::Wire,
    world::{DEVICES, Person, Room, World},
};
use crate::client::{fresh, text};

const MOST_VIEWERS: usize = 50;

pub async fn perform(world: &World, ledger: &RefCell<Ledger>, step: Step) -> Result<()> {
    let (place, room) = (step.place, &world.rooms[&step.place]);
    let person =
        if let Act::GuestMessage(guest) = step.act { &world.guests[guest] } else { &world.people[step.person] };
    let (wire, latest) = (&mut person.desktop.wire(), room.latest.borrow().clone());
    match step.act {
        Act::Message { photo, shares_key } => {
            compose(wire, person, room).await?;
            if shares_key {
                share_key(world, wire, room).await?;
            }
            let photo = if photo { Some(upload(world, wire, place).await?) } else { None };
            room.latest.replace(say(wire, ledger, place, room, photo.as_deref()).await?);
            if let Some(url) = photo {
                view(world, step, &url).await?;
            }
        }
        Act::GuestMessage(_) => {
            compose(wire, person, room).await?;
            say(wire, ledger, place, room, None).await?;
        }
        Act::Announcement => {
            say(wire, ledger, place, room, None).await?;
        }
        Act::Receipt => {
            let markers = json!({"m.fully_read": latest, "m.read": latest});
            wire.call("POST", &format!("v3/rooms/{}/read_markers", room.id), &markers).await?;
        }
        Act::Reaction => {
            // A server refuses a user's second reaction with the same key.
            let relation = json!({"rel_type": "m.annotation", "event_id": latest, "key": fresh()});
            room.send(wire, "m.reaction", &json!({"m.relates_to": relation})).await?;
        }
        Act::Presence => set_away(person, !person.away.get()).await?,
    }
    Ok(())
}

pub async fn set_away(person: &Person, away: bool) -> Result<()> {
    person.away.set(away);
    let status = json!({"presence": if away { "unavailable" } else { "online" }});
    person.desktop.wire().call("PUT", &format!("v3/presence/{}/status", person.id), &status).await.map(drop)
}

pub async fn set_typing(wire: &mut Wire, person: &Person, room: &Room, typing: bool) -> Result<()> {
    let notice = if typing { json!({"typing": true, "timeout": 30_000}) } else { json!({"typing": false}) };
    wire.call("PUT", &format!("v3/rooms/{}/typing/{}", room.id, person.id), &notice).await.map(drop)
}

async fn compose(wire: &mut Wire, person: &Person, room: &Room) -> Result<()> {
    let typed = tokio::time::sleep(TYPING);
    set_typing(wire, person, room, true).await?;
    typed.await;
    set_typing(wire, person, room, false).await
}

/// Sends a message that every listener in the room must get, and gives its ID.
async fn say(
    wire: &mut Wire,
    ledger: &RefCell<Ledger>,
    place: Place,
    room: &Room,
    photo: Option<&str>,
) -> Result<String> {
    let (number, marker) = ledger.borrow_mut().start(place);
    let (kind, content) = content::message(place, number, &marker, photo);
    room.send(wire, kind, &content).await
}

async fn share_key(world: &World, wire: &mut Wire, room: &Room) -> Result<()> {
    let per_member = |value: &dyn Fn() -> Value| {
        Map::from_iter(room.members.iter().map(|&member| (world.people[member].id.clone(), value())))
    };
    let per_device = |value: fn() -> Value| per_member(&|| DEVICES.into_iter().map(|id| (id, value())).collect());
    wire.call("POST", "v3/keys/query", &json!({"device_keys": per_member(&|| json!([]))})).await?;
    wire.call("POST", "v3/keys/claim", &json!({"one_time_keys": per_device(|| "signed_curve25519".into())})).await?;
    let path = format!("v3/sendToDevice/m.room.encrypted/{}", fresh());
    wire.call("PUT", &path, &json!({"messages": per_device(content::room_key)})).await.map(drop)
}

/// Gives the photo's URL.
async fn upload(world: &World, wire: &mut Wire, place: Place) -> Result<String> {
    let kind = if place.is_encrypted() { "application/octet-stream" } else { "image/jpeg" };
    let answer = wire.exchange("POST", "media/v3/upload", kind, &world.photo.unseen()).await?;
    text(&serde_json::from_slice::<Value>(answer)?["content_uri"])
}

/// A tenth of the members, those after the sender, look at a photo at once.
async fn view(world: &World, step: Step, url: &str) -> Result<()> {
    let media = url.strip_prefix("mxc://").context("an upload has no mxc URL")?;
    let path = if step.place.is_encrypted() {
        format!("v1/media/download/{media}")
    } else {
        format!("v1/media/thumbnail/{media}?width=800&height=600&method=scale")
    };
    let members = &world.rooms[&step.place].members;
    let after = members.iter().cycle().skip(members.partition_point(|&member| member <= step.person));
    let views = after
        .take(members.len().div_ceil(10).min(MOST_VIEWERS))
        .map(async |&member| world.people[member].desktop.wire().call("GET", &path, &Value::Null).await.map(drop));
    try_join_all(views).await.map(drop)
}
