//! What only a running server shows: its requests to a peer, its tokens, and the rows that it derives by hashing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ruma::RoomVersionId;
use serde_json::{Value, json};
use weft_actors::catalog;
use weft_store::{db::Direction, version};

use super::{Conformance, rule, specimen::Specimen};
use crate::cluster::{encoded, text};

/// Tables whose rows must equal what is later computed to look them up, or to compare with them.
const DERIVED: [&str; 5] = ["room.s", "room.w", "global.access_tokens", "global.refresh_tokens", "user.filters"];

pub(super) async fn create_room(server: &Specimen, version: &RoomVersionId) -> Result<String> {
    let options = json!({"visibility": "public", "room_version": version, "name": format!("v{version}")});
    Ok(encoded(&text(&server.call("POST", "client/v3/createRoom", options).await?["room_id"])?))
}

pub(super) async fn say(server: &Specimen, room: &str, words: &str) -> Result<String> {
    let path = format!("client/v3/rooms/{room}/send/m.room.message/{}", encoded(words));
    text(&server.call("PUT", &path, json!({"msgtype": "m.text", "body": words})).await?["event_id"])
}

/// Joins a user of the peer to `room`, and gives their ID.
pub(super) async fn join_as_peer(server: &Specimen, room: &str, version: &RoomVersionId) -> Result<String> {
    let guest = format!("@ben:{}", server.peer.name());
    let path = format!("federation/v1/make_join/{room}/{}?ver={version}", encoded(&guest));
    let template = server.call("GET", &path, Value::Null).await?["event"].take();
    let join = server.peer.sign_new_event(serde_json::from_value(template)?, &version::rules(version)?)?;
    let path = format!("federation/v2/send_join/{room}/{}", encoded(join.id.as_str()));
    server.call("PUT", &path, json!(join.json)).await?;
    Ok(guest)
}

/// A peer joins and gets each kind of traffic. Then it fails for a while, and gets the same again and the backlog.
async fn link(server: &Specimen, version: &RoomVersionId) -> Result<Vec<u8>> {
    let user = encoded(&text(&server.register().await?["user_id"])?);
    let room = create_room(server, version).await?;
    let guest = join_as_peer(server, &room, version).await?;
    let event = encoded(&say(server, &room, "hello").await?);
    server.call("POST", &format!("client/v3/rooms/{room}/receipt/m.read/{event}"), json!({})).await?;
    server.call("PUT", "client/v3/sendToDevice/a.note/1", json!({"messages": {guest: {"*": {"a": 1}}}})).await?;
    server.status.set(503);
    for words in ["refused", "waiting", "waiting too"] {
        say(server, &room, words).await?;
    }
    server
        .call("PUT", &format!("client/v3/rooms/{room}/typing/{user}"), json!({"typing": true, "timeout": 120_000}))
        .await?;
    server.status.set(200);
    server.rt.clock.sleep(Duration::from_secs(30)).await;
    let mut transcript = server.transcript.take();
    let saw = |text: &str| transcript.iter().any(|request| request.contains(text));
    ensure!(saw("\n503\n") && saw("waiting too"), "the peer saw only {transcript:#?}");
    // How often a transaction is refused is a matter of timing, so repeats count once.
    transcript.dedup();
    Ok(transcript.concat().into())
}

/// The server's key document, and the requests that it signs for its clients.
async fn requests(server: &Specimen) -> Result<Vec<u8>> {
    server.register().await?;
    let (peer, user) = (server.peer.name(), format!("@ben:{}", server.peer.name()));
    let room = encoded(&format!("!r:{peer}"));
    for (method, path, body) in [
        ("GET", format!("profile/{}", encoded(&user)), Value::Null),
        ("GET", format!("directory/room/{}", encoded(&format!("#ü?:{peer}"))), Value::Null),
        ("GET", format!("publicRooms?server={peer}&limit=3"), Value::Null),
        ("POST", format!("join/{room}?via={peer}"), json!({})),
        ("POST", format!("knock/{room}?via={peer}"), json!({})),
        ("POST", "keys/query".to_owned(), json!({"device_keys": {&user: []}})),
        ("POST", "keys/claim".to_owned(), json!({"one_time_keys": {&user: {"PHONE": "signed_curve25519"}}})),
    ] {
        let before = server.transcript.borrow().len();
        let answer = server.try_call(method, &format!("client/v3/{path}"), body).await?;
        ensure!(server.transcript.borrow().len() > before, "{path} gave {answer} without asking the peer");
    }
    let keys = server.call("GET", "key/v2/server", Value::Null).await?;
    Ok(format!("{keys}\n{}", server.transcript.take().concat()).into())
}

/// The form of each token that a client may keep. Numbers in them count writes, so each is shown as 0.
async fn tokens(server: &Specimen) -> Result<Vec<u8>> {
    let session = server.register().await?;
    let room = create_room(server, &RoomVersionId::V11).await?;
    create_room(server, &RoomVersionId::V12).await?;
    for words in ["found once", "found twice"] {
        say(server, &room, words).await?;
    }
    let search = json!({"search_categories": {"room_events": {"search_term": "found", "filter": {"limit": 1}}}});
    let messages = format!("v3/rooms/{room}/messages?dir=b&limit=1");
    let sliding = "unstable/org.matrix.simplified_msc3575/sync";
    let mut tokens = vec![text(&session["access_token"])?, text(&session["refresh_token"])?];
    for (path, body, pointer) in [
        ("v3/sync", Value::Null, "/next_batch"),
        (sliding, json!({}), "/pos"),
        (sliding, json!({"extensions": {"to_device": {"enabled": true}}}), "/extensions/to_device/next_batch"),
        (messages.as_str(), Value::Null, "/end"),
        ("v3/publicRooms?limit=1", Value::Null, "/next_batch"),
        ("v3/search", search, "/search_categories/room_events/next_batch"),
    ] {
        let answer = server.call(if body.is_null() { "GET" } else { "POST" }, &format!("client/{path}"), body).await?;
        let token = answer.pointer(pointer).and_then(Value::as_str);
        let token = token.with_context(|| format!("{path} gave no {pointer}: {answer}"))?;
        let mut form: Vec<_> = token.chars().map(|letter| if letter.is_ascii_digit() { '0' } else { letter }).collect();
        form.dedup_by(|one, other| *one == '0' && *other == '0');
        tokens.push(form.into_iter().collect());
    }
    Ok(tokens.join("\n").into())
}

/// The rows of a store that `chosen` takes.
fn rows(server: &Specimen, chosen: impl Fn(&[u8], &[u8]) -> bool) -> Result<Vec<u8>> {
    let mut rows = Vec::new();
    server.rt.store.snapshot().scan(&[], &[u8::MAX], Direction::Forward, &mut |key, value| {
        rows.extend(chosen(key, value).then(|| (key.to_vec(), value.to_vec())));
        true
    })?;
    ensure!(!rows.is_empty(), "there are no such rows");
    Ok(serde_json::to_vec(&rows)?)
}

async fn derived_rows(server: &Specimen) -> Result<Vec<u8>> {
    let user = encoded(&text(&server.register().await?["user_id"])?);
    server.call("POST", &format!("client/v3/user/{user}/filter"), json!({"room": {"timeline": {"limit": 3}}})).await?;
    let room = create_room(server, &RoomVersionId::V12).await?;
    say(server, &room, "Ｗörds, and 日本語").await?;
    // Enough to split the state's trie.
    for key in 0..40 {
        server.call("PUT", &format!("client/v3/rooms/{room}/state/a.note/{key}"), json!({})).await?;
    }
    let of = |title: &str| {
        rows(server, |key, value| catalog::table_of(key, value).is_ok_and(|table| table.title() == title))
    };
    Ok(DERIVED.map(of).into_iter().collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn all() -> Vec<Box<dyn Conformance>> {
    vec![
        rule("federation.link", 3, |seed| {
            let version = [RoomVersionId::V3, RoomVersionId::V10, RoomVersionId::V12][seed as usize].clone();
            Specimen::run(seed, async move |server: &Specimen| link(server, &version).await)
        }),
        rule("federation.requests", 2, |seed| Specimen::run(seed, requests)),
        rule("token.forms", 2, |seed| Specimen::run(seed, tokens)),
        rule("store.derived", 1, |seed| Specimen::run(seed, derived_rows)),
        // The position, the signing key and the keys that were in use, which are in no table.
        rule("store.start", 2, |seed| {
            Specimen::run(seed, async |server: &Specimen| rows(server, |key, _| key.starts_with(&[0])))
        }),
    ]
}
