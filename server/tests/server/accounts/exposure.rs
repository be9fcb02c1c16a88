//! What strangers learn under the default config.

use serde_json::json;

use crate::support::{Daemon, Peer, encoded};

#[test]
fn no_other_server_learns_a_devices_name() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let keys = json!({"user_id": alice.id, "device_id": alice.device, "algorithms": [], "keys": {}, "signatures": {}});
    let rename = |name: &str| alice.put(&format!("/devices/{}", alice.device), json!({"display_name": name})).ok();
    rename("ward 4");
    alice.post("/keys/upload", json!({"device_keys": keys})).ok();
    peer.join(&daemon, &alice.create_room(json!({"preset": "public_chat"})), "bob");
    rename("ward 5");
    peer.await_received("edus", |edu| edu["content"]["prev_id"][0].is_number());

    let query = json!({"device_keys": {&alice.id: []}});
    let listed = peer.get(&daemon, &format!("/v1/user/devices/{}", encoded(&alice.id))).ok();
    for told in
        [listed, peer.call(&daemon, "POST", "/v1/user/keys/query", query.clone()).ok(), json!(peer.received("edus"))]
    {
        assert!(told.to_string().contains(&alice.device) && !told.to_string().contains("ward "), "{told}");
    }
    assert!(alice.post("/keys/query", query).ok().to_string().contains("ward 5"));
}

#[test]
fn the_directory_is_for_this_servers_users() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"visibility": "public"}));
    assert_eq!(alice.get("/publicRooms").ok()["chunk"][0]["room_id"], room);
    daemon.anonymous().get("/publicRooms").refused(401, "M_MISSING_TOKEN");
    peer.get(&daemon, "/v1/publicRooms").refused(403, "M_FORBIDDEN");
    peer.call(&daemon, "POST", "/v1/publicRooms", json!({})).refused(403, "M_FORBIDDEN");
}

#[test]
fn a_sliding_sync_shows_its_user_as_online_only_if_it_says_so() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let after = |query: &str, body| {
        alice.post(&format!("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync{query}"), body).ok();
        alice.get(&format!("/presence/{}/status", alice.id)).ok()["presence"].take()
    };
    assert_eq!(after("", json!({})), "offline");
    assert_eq!(after("", json!({"set_presence": "unavailable"})), "unavailable");
    assert_eq!(after("?set_presence=online", json!({})), "online");
}
