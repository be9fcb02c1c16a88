//! Equivocation: finding it, passing it on, and checking it offline.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{SUBMIT, await_hub, charter, status, under_a_peer};
use crate::support::{Daemon, Peer, eventually};

/// Signed as any Matrix JSON is, with none of hub mode's code.
fn attest(signer: &Peer, hub: &str, room: &str, changes: Value) -> Value {
    let epoch = json!({"charter": "$charter", "hub": hub, "number": 1, "nonce": "n"});
    let mut fields = json!({"type": "org.weft.hub.attestation", "room_id": room, "epoch": epoch, "position": 5,
        "event_id": "$one", "previous": "before"});
    changes.as_object().unwrap().iter().for_each(|(name, value)| fields[name] = value.clone());
    let mut object = serde_json::from_value(fields).unwrap();
    ruma::signatures::sign_json(hub, signer.signer.pair(), &mut object).unwrap();
    json!(object)
}

fn tell(peer: &Peer, daemon: &Daemon, content: Value) {
    peer.push(daemon, &[], &[json!({"edu_type": "org.weft.hub", "content": content})]).ok();
}

/// What `weft verify-proof` prints if it succeeds, or if it fails.
fn verify(text: &str, key_of: Option<&Peer>) -> Result<String, String> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let key = key_of.map(|peer| format!("--key={}", peer.signer.public_key()));
    let output =
        Command::new(env!("CARGO_BIN_EXE_weft")).arg("verify-proof").arg(file.path()).args(key).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

#[test]
fn two_servers_that_were_shown_different_orders_convict_the_hub_and_go_on_without_it() {
    let (one, two, hub) = (Daemon::start(), Daemon::start(), Peer::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    hub.join(&one, &room, "hub");
    bob.join(&room, &alice);
    charter(&alice, &room, &hub.name, &[&two.name]);
    eventually("bob's server follows the hub", || status(&bob, &room), |status| status["hub"] == hub.name);
    for (daemon, event) in [(&one, "$one"), (&two, "$other")] {
        tell(
            &hub,
            daemon,
            json!({"room_id": room, "attestations": [attest(&hub, &hub.name, &room, json!({"event_id": event}))]}),
        );
    }

    for (daemon, user) in [(&one, &alice), (&two, &bob)] {
        let status = eventually("the hub is convicted", || status(user, &room), |status| status["hub"] == two.name);
        let verdict = verify(&status["proofs"][0].to_string(), Some(&hub)).unwrap();
        assert!(verdict.starts_with(&format!("{} equivocated", hub.name)), "{verdict}");
        assert!(daemon.log().contains("the hub signed two orders"));
    }
    hub.await_received("edus", |edu| edu["content"]["proofs"][0].is_object());
    let ordered = alice.say(&room, "onward");
    assert_eq!(status(&bob, &room)["attestation"]["event_id"], ordered);
    assert!(hub.heard(SUBMIT).is_empty());
}

#[test]
fn a_third_server_cannot_frame_a_hub() {
    let (daemon, framer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let (hub, room, _) = under_a_peer(&daemon, &alice);
    framer.join(&daemon, &room, "framer");
    let real = attest(&hub, &hub.name, &room, json!({}));
    let forged = attest(&framer, &hub.name, &room, json!({"event_id": "$other"}));
    let elsewhere = ["$one", "$other"].map(|id| attest(&hub, &hub.name, "!other:room", json!({"event_id": id})));
    let proofs =
        [json!([real, forged]), json!([real, real]), json!(elsewhere)].map(|pair| json!({"attestations": pair}));
    tell(&framer, &daemon, json!({"room_id": room, "attestations": [real, forged], "proofs": proofs}));
    tell(
        &framer,
        &daemon,
        json!({"room_id": room, "attestations": [attest(&hub, &hub.name, &room, json!({"position": "x"}))]}),
    );
    let status = status(&alice, &room);
    assert_eq!((&status["hub"], &status["proofs"]), (&json!(hub.name), &json!([])));
}

#[test]
fn a_server_that_no_charter_names_is_not_listened_to() {
    let (daemon, member) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let (_hub, room, _) = under_a_peer(&daemon, &alice);
    member.join(&daemon, &room, "member");
    let pair = ["$one", "$other"].map(|id| attest(&member, &member.name, &room, json!({"event_id": id})));
    tell(&member, &daemon, json!({"room_id": room, "attestations": pair, "proofs": [{"attestations": pair}]}));
    assert_eq!(status(&alice, &room)["proofs"], json!([]));
}

#[test]
fn an_epoch_that_none_can_follow_pauses_hub_mode() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (hub, room, charter) = under_a_peer(&daemon, &alice);
    let epoch = json!({"charter": charter, "hub": hub.name, "number": ruma::UInt::MAX, "nonce": "n"});
    let last = attest(&hub, &hub.name, &room, json!({"epoch": epoch}));
    tell(&hub, &daemon, json!({"room_id": room, "attestations": [last]}));
    alice.say(&room, "plain");
    assert!(status(&alice, &room)["hub"].is_null() && hub.heard(SUBMIT).is_empty());
}

#[test]
fn a_hub_that_deletes_the_room_and_joins_again_is_not_convicted() {
    let (hub, other) = (Daemon::with("registration.shared_secret = 'shared'"), Daemon::start());
    let (alice, bob) = (hub.register_admin("alice"), other.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    // With these, the room has as many events at the charter as it will have after the second join.
    ["one", "two"].into_iter().for_each(|body| drop(alice.say(&room, body)));
    charter(&alice, &room, &hub.name, &[]);
    let first = await_hub(&[&alice, &bob], &room, &hub.name);
    alice.call("DELETE", &format!("/_synapse/admin/v1/rooms/{room}"), json!({})).ok();
    eventually("the hub has left", || status(&bob, &room), |status| status["hub"].is_null());
    alice.join(&room, &bob);
    let ordered = bob.say(&room, "again");
    let status = status(&bob, &room);
    assert_eq!((&status["proofs"], &status["attestation"]["event_id"]), (&json!([]), &json!(ordered)));
    assert_ne!(status["attestation"]["epoch"], first);
}

#[test]
fn verify_proof_takes_a_contradiction_and_nothing_else() {
    let (hub, forger) = (Peer::start(), Peer::start());
    let by_hub = |changes: Value| attest(&hub, &hub.name, "!room:a.test", changes);
    let (one, other) = (by_hub(json!({})), by_hub(json!({"event_id": "$other"})));
    let with = |second: &Value| format!("{:#}", json!({"attestations": [one, second]}));
    for second in [&other, &by_hub(json!({"previous": "else"})), &by_hub(json!({"position": 6}))] {
        verify(&with(second), Some(&hub)).unwrap();
    }
    verify(&format!("\u{feff}{}", with(&other).replace('\n', "\r\n")), Some(&hub)).unwrap();

    let mut unsigned = one.clone();
    unsigned.as_object_mut().unwrap().remove("signatures");
    let hash = ring::digest::digest(&ring::digest::SHA256, unsigned.to_string().as_bytes());
    let hash = <ruma::serde::Base64>::new(hash.as_ref().to_vec());
    let restored = json!({"charter": "$charter", "hub": hub.name, "number": 1, "nonce": "other"});
    for (text, cause) in [
        (with(&one), "don't contradict"),
        (with(&by_hub(json!({"position": 6, "previous": hash}))), "don't contradict"),
        (with(&by_hub(json!({"position": 7}))), "don't contradict"),
        (with(&by_hub(json!({"event_id": "$other", "epoch": restored}))), "don't contradict"),
        (with(&by_hub(json!({"event_id": "$other", "room_id": "!other:a.test"}))), "don't contradict"),
        (with(&other).replace("$other", "$altered"), "not signed by the hub's key"),
        (
            with(&attest(&forger, &hub.name, "!room:a.test", json!({"event_id": "$other"}))),
            "not signed by the hub's key",
        ),
        (with(&by_hub(json!({"event_id": "$other", "type": "m.other"}))), "is not a proof"),
        (String::new(), "is not a proof"),
    ] {
        let message = verify(&text, Some(&hub)).unwrap_err();
        assert!(message.contains(cause), "{text}: {message}");
    }
    assert!(verify(&with(&other), Some(&forger)).unwrap_err().contains("not signed by the hub's key"));
    assert!(verify(&with(&other), None).unwrap_err().contains("--key"));
}
