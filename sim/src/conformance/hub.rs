//! What hub mode signs, sends and answers.

use std::time::Duration;

use anyhow::{Result, ensure};
use ruma::{RoomVersionId, owned_event_id, owned_room_id, owned_server_name};
use serde_json::{Value, json};
use weft_event::Signer;
use weft_services::hub::{Attestation, Epoch, HUB, Proof};
use weft_store::version;

use super::{
    Conformance,
    exchange::{create_room, join_as_peer, say},
    rule,
    specimen::Specimen,
};
use crate::cluster::{encoded, text};

/// A chain of two attestations, and the proof that a rival for the second makes.
fn proof(seed: u64) -> Result<Vec<u8>> {
    let signer = Signer::new(owned_server_name!("a.test"), "1", &[seed as u8; 32])?;
    let epoch =
        Epoch { charter: owned_event_id!("$c"), hub: signer.name().to_owned(), number: seed, nonce: "é".into() };
    let first = Attestation::first(owned_room_id!("!r:a.test"), epoch, owned_event_id!("$0")).signed(&signer)?;
    let [one, other] = [owned_event_id!("$1"), owned_event_id!("$2")].map(|id| first.next(id)?.signed(&signer));
    let proof = Proof { attestations: [one?, other?] };
    proof.verify(&[signer.public_key()])?;
    Ok(serde_json::to_vec(&(first, proof))?)
}

/// The peer submits to the server as its hub, first with no epoch and then with one. Then the peer is made the hub, and
/// fails the server's submission.
async fn messages(server: &Specimen) -> Result<Vec<u8>> {
    let (version, user) = (RoomVersionId::V12, text(&server.register().await?["user_id"])?);
    let (room, own) = (create_room(server, &version).await?, user.split_once(':').map(|(_, name)| name));
    let guest = join_as_peer(server, &room, &version).await?;
    let charter = format!("client/v3/rooms/{room}/state/{HUB}");
    server.call("PUT", &charter, json!({"hub": own})).await?;

    let path = format!("federation/v1/make_join/{room}/{}?ver={version}", encoded(&guest));
    let mut event = server.call("GET", &path, Value::Null).await?["event"].take();
    event["content"] = json!({"membership": "join", "displayname": "Ben"});
    let pdu = server.peer.sign_new_event(serde_json::from_value(event)?, &version::rules(&version)?)?;
    let submit = format!("federation/unstable/{HUB}/submit/{room}");
    let stale = server.call("POST", &submit, json!({"pdus": [pdu.json]})).await?;
    let again = json!({"pdus": [pdu.json], "attestation": stale["attestation"], "after": stale["after"]});
    let accepted = server.call("POST", &submit, again).await?;
    ensure!(stale["outcome"] == "stale" && accepted["outcome"] == "accepted", "the hub said {stale}, then {accepted}");
    let settle = || server.rt.clock.sleep(Duration::from_secs(30));
    settle().await;

    server.call("PUT", &charter, json!({"hub": server.peer.name(), "successors": [own]})).await?;
    settle().await;
    say(server, &room, "to be ordered").await?;
    settle().await;
    // Timing decides how often a submission is repeated, and which EDUs share a transaction.
    let mut sent = Vec::new();
    for request in server.transcript.take() {
        let body: Value = serde_json::from_str(request.lines().nth(2).unwrap_or_default()).unwrap_or_default();
        sent.extend(request.contains("/submit/").then(|| request.clone()));
        sent.extend(crate::cluster::items(&body["edus"]).iter().map(Value::to_string));
    }
    sent.sort();
    sent.dedup();
    ensure!(["/submit/", "attestations"].iter().all(|part| sent.concat().contains(part)), "the peer saw {sent:#?}");
    Ok(format!("{stale}\n{accepted}\n{}", sent.join("\n")).into())
}

pub(super) fn all() -> Vec<Box<dyn Conformance>> {
    vec![rule("hub.proof", 4, proof), rule("hub.messages", 2, |seed| Specimen::run(seed, messages))]
}
