//! The keys of servers that are gone come from a notary, in batches.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weft_event::Signer;

use super::KEYS;
use crate::support::{Daemon, Hosted, Peer, eventually, free_port, now_ms};

const QUERY: &str = "/_matrix/key/v2/query";

/// Has `notary` answer with its signature on those of `documents` that are asked for.
fn vouch(notary: &Peer, documents: BTreeMap<String, Value>) {
    let signer = notary.signer.clone();
    notary.answer(QUERY, move |heard| {
        let asked = heard.json["server_keys"].as_object().unwrap().keys().filter_map(|name| documents.get(name));
        let signed = asked.map(|document| {
            let mut object = serde_json::from_value(document.clone()).unwrap();
            signer.sign_json(&mut object).unwrap();
            object
        });
        (200, json!({"server_keys": Vec::from_iter(signed)}))
    });
}

fn document(server: &Signer) -> (String, Value) {
    (server.name().to_string(), json!(server.published(now_ms()).unwrap()))
}

#[test]
fn many_dead_servers_take_few_queries_and_one_bad_document_loses_only_itself() {
    let (room, notary, failing, port) = (Hosted::start(), Peer::start(), Peer::start(), free_port());
    let dead =
        (2..252u8).map(|number| Signer::new(format!("127.0.0.{number}:{port}").parse().unwrap(), "a", &[number; 32]));
    let dead = Vec::from_iter(dead.map(Result::unwrap));
    dead.iter().for_each(|server| drop(room.member(server, "user")));
    room.add(&dead[0], "user", json!({"type": "m.room.encryption", "state_key": "", "content": {}}));
    let mut documents = BTreeMap::from_iter(dead.iter().map(document));
    documents.get_mut(dead[9].name().as_str()).unwrap()["valid_until_ts"] = json!(1);
    vouch(&notary, documents);
    // A notary that is listed first and fails holds nothing up.
    failing.answer(QUERY, |_| (500, json!({})));
    let daemon = Daemon::with(&format!("federation.notaries = ['{}', '{}']", failing.name, notary.name));
    let bob = daemon.register("bob");
    room.join(&bob).ok();
    let members = eventually("the members are in", || room.members(&bob), |members| members.len() == 251);
    assert!(!members.contains(&format!("@user:{}", dead[9].name())));
    let sizes =
        Vec::from_iter(notary.heard(QUERY).iter().map(|heard| heard.json["server_keys"].as_object().unwrap().len()));
    assert!(sizes.iter().filter(|size| **size > 1).count() <= 6 && sizes.iter().all(|size| *size <= 100), "{sizes:?}");
}

#[test]
fn a_notary_can_not_replace_a_key_that_its_owner_gave() {
    let (notary, peer) = (Peer::start(), Peer::start());
    let daemon = Daemon::with(&format!("federation.notaries = ['{}']", notary.name));
    let status = |signer: &Signer| {
        let path = "/_matrix/federation/v1/query/profile?user_id=@a:a.test";
        let signed = json!({"method": "GET", "uri": path, "origin": peer.name, "destination": daemon.name});
        let signature = ruma::signatures::KeyPair::sign(signer.pair(), signed.to_string().as_bytes()).base64();
        let header = format!(r#"X-Matrix origin="{}",key="{}",sig="{signature}""#, peer.name, signer.key_id());
        crate::support::request("GET", &format!("{}{path}", daemon.url), &[("authorization", &header)], b"")
            .unwrap()
            .status
    };
    assert_ne!(status(&peer.signer), 401);
    peer.answer(KEYS, |_| (500, json!({})));
    let [same_id, new_id] = ["peer", "new"].map(|id| Signer::new(peer.signer.name().to_owned(), id, &[7; 32]).unwrap());
    vouch(&notary, [document(&same_id)].into());
    eventually("the notary is asked", || (status(&new_id), notary.heard(QUERY).len()), |(_, asked)| *asked > 0);
    assert_eq!(status(&same_id), 401);
    assert_ne!(status(&peer.signer), 401);
}
