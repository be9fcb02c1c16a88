//! Questions to a service.

use serde_json::{Value, json};

use super::{Bridged, register};
use crate::support::{Daemon, encoded};

#[test]
fn a_ping_reports_what_the_service_answered() {
    let Bridged { daemon, bridge, bot } = Bridged::start("", "");
    let path = "/_matrix/client/v1/appservice/irc/ping";
    bridge.answer("/_matrix/app/v1/ping", |_| (200, json!({})));
    assert!(bot.post(path, json!({"transaction_id": "meow"})).ok()["duration_ms"].is_u64());
    assert_eq!(bridge.heard("/_matrix/app/v1/ping")[0].json, json!({"transaction_id": "meow"}));
    bot.post("/_matrix/client/v1/appservice/other/ping", json!({})).refused(403, "M_FORBIDDEN");
    daemon.register("alice").post(path, json!({})).refused(403, "M_FORBIDDEN");

    bridge.answer("/_matrix/app/v1/ping", |_| (403, json!({"errcode": "M_FORBIDDEN"})));
    let refusal = bot.post(path, json!({})).refused(502, "M_BAD_STATUS");
    assert_eq!((&refusal["status"], &refusal["body"]), (&json!(403), &json!(r#"{"errcode":"M_FORBIDDEN"}"#)));
    drop(bridge);
    bot.post(path, json!({})).refused(502, "M_CONNECTION_FAILED");
}

#[test]
fn a_service_makes_aliases_and_users_when_they_are_asked_for() {
    let (one, two) = (Bridged::start("", ""), Daemon::start());
    let (alice, carol, bot) = (one.daemon.register("alice"), two.register("carol"), one.bot.clone());
    one.bridge.answer("/_matrix/app/v1/rooms/", |_| (404, json!({"errcode": "M_NOT_FOUND"})));
    one.bridge.answer("/_matrix/app/v1/rooms/#irc_broken", |_| (500, json!({})));
    one.bridge.answer("/_matrix/app/v1/rooms/#irc_rust", move |_| {
        bot.create_room(json!({"preset": "public_chat", "room_alias_name": "irc_rust"}));
        (200, json!({}))
    });
    let join = |name: &str| format!("/join/{}", encoded(&format!("#{name}:{}", one.daemon.name)));
    assert_eq!(carol.post(&join("irc_rust"), json!({})).ok(), alice.post(&join("irc_rust"), json!({})).ok());
    alice.post(&join("irc_none"), json!({})).refused(404, "M_NOT_FOUND");
    alice.post(&join("unbridged"), json!({})).refused(404, "M_NOT_FOUND");
    assert_eq!(one.bridge.heard("/_matrix/app/v1/rooms/").len(), 2);
    alice.post(&join("irc_broken"), json!({})).refused(408, "M_UNKNOWN");

    let (bot, ghost) = (one.bot.clone(), format!("@irc_bob:{}", one.daemon.name));
    one.bridge
        .answer(&format!("/_matrix/app/v1/users/{ghost}"), move |_| (register(&bot, "irc_bob").status, json!({})));
    alice.create_room(json!({"invite": [ghost]}));
    alice.get(&format!("/profile/{ghost}")).ok();
}

#[test]
fn clients_look_into_a_bridged_network() {
    let one = Bridged::start("", "");
    let alice = one.daemon.register("alice");
    let protocol = json!({"user_fields": [], "location_fields": ["channel"], "icon": "mxc://a/b", "field_types": {},
        "instances": [{"desc": "Example", "fields": {}, "network_id": "example"}]});
    one.bridge.answer("/_matrix/app/v1/thirdparty/protocol/irc", move |_| (200, protocol.clone()));
    let described = alice.get("/thirdparty/protocol/irc").ok();
    assert_eq!(alice.get("/thirdparty/protocols").ok(), json!({"irc": described}));
    alice.get("/thirdparty/protocol/xmpp").refused(404, "M_NOT_FOUND");

    for (entity, id) in [("location", "alias"), ("user", "userid")] {
        let (found, start) =
            (json!({id: "x", "protocol": "irc", "fields": {}}), format!("/_matrix/app/v1/thirdparty/{entity}"));
        assert_eq!(alice.get(&format!("/thirdparty/{entity}/irc")).ok(), json!([]));
        let answer = json!([found, "malformed"]);
        one.bridge.answer(&start, move |_| (200, answer.clone()));
        for rest in ["/irc?channel=rust".to_owned(), format!("?{id}=x")] {
            let path = format!("/thirdparty/{entity}{rest}&access_token={}", alice.token);
            assert_eq!(one.daemon.anonymous().get(&path).ok(), json!([found]));
            assert_eq!(one.bridge.heard(&start).last().unwrap().path, format!("{start}{rest}"));
        }
    }

    let room = one.portal(&alice);
    let path = format!("/directory/list/appservice/example/{room}");
    alice.put(&path, json!({"visibility": "public"})).refused(403, "M_FORBIDDEN");
    let listed = |ask: Value| alice.post("/publicRooms", ask).ok()["chunk"].as_array().unwrap().len();
    let network = json!({"third_party_instance_id": described["instances"][0]["instance_id"]});
    for (visibility, count) in [("public", 1), ("private", 0)] {
        one.bot.put(&path, json!({"visibility": visibility})).ok();
        assert_eq!([network.clone(), json!({"include_all_networks": true}), json!({})].map(listed), [count, count, 0]);
    }
}
