//! What a new community needs: the front page, first rooms, a full directory, and changes without a restart.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Daemon, eventually, request, strings};

#[test]
fn the_front_page_says_how_to_sign_in_and_keeps_text_as_text() {
    let daemon = Daemon::with("discovery.base_url = 'https://m.example.org/a&lt'");
    let page = request("GET", &format!("{}/", daemon.url), &[], b"").unwrap();
    let text = String::from_utf8(page.bytes).unwrap();
    assert!(
        text.contains(&format!("{} is running", daemon.name)) && text.contains("m.example.org/a&amp;lt<"),
        "{text}"
    );
}

#[test]
fn a_new_member_joins_the_named_rooms_even_if_one_is_private_or_missing() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let rooms = [("public_chat", "hall"), ("private_chat", "den")]
        .map(|(preset, name)| alice.create_room(json!({"preset": preset, "room_alias_name": name})));
    daemon.reload(&format!("registration.auto_join = ['#none:{0}', '#hall:{0}', '#den:{0}']", daemon.name));
    daemon.restart();
    let bob = daemon.register("bob");
    let joined = || strings(&bob.get("/joined_rooms").ok()["joined_rooms"]);
    eventually("bob joins", joined, |joined| *joined == rooms.clone().into());
}

#[test]
fn the_directory_can_hold_every_local_user() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bobby"));
    let found =
        || alice.post("/user_directory/search", json!({"search_term": "bob"})).ok()["results"][0]["user_id"].clone();
    assert_eq!(found(), Value::Null);
    daemon.reload("user_directory.all_local_users = true");
    daemon.restart();
    assert_eq!(found(), bob.id);
    daemon.outcome("user deactivate bobby");
    assert_eq!(found(), Value::Null);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn a_bridge_is_added_by_a_reload_and_a_bad_config_changes_nothing() {
    let daemon = Daemon::start();
    let registration = json!({"id": "irc", "url": null, "as_token": "as", "hs_token": "hs", "sender_localpart": "irc", "namespaces": {}});
    fs::write(daemon.path("irc.yaml"), registration.to_string()).unwrap();
    let whoami = || daemon.anonymous().get("/account/whoami?access_token=as").status;
    assert_eq!(whoami(), 401);
    assert!(daemon.reload("appservices = ['irc.yaml']").contains("reloaded"));
    assert_eq!(whoami(), 200);
    let complaint = daemon.reload("appservices = []\nfederation.deny_servers = 7");
    assert!(complaint.contains("the old one stays") && complaint.contains("line "), "{complaint}");
    assert_eq!(whoami(), 200);
    daemon.reload("federation.deny_servers = []");
    assert_eq!(whoami(), 401);
}
