//! What clients and peers send comes back as it was sent, also where ruma's types would respell it.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, encoded};

/// The aliases of event types in ruma. Which of them it applies depends on its features.
const ALIASES: [&str; 8] = [
    "org.matrix.call.sdp_stream_metadata_changed",
    "m.beacon",
    "m.call.member",
    "m.do_not_disturb",
    "m.message",
    "m.rtc.notification",
    "m.secret.push",
    "m.space_order",
];

fn types(events: &Value) -> Vec<&str> {
    events.as_array().unwrap().iter().map(|event| event["type"].as_str().unwrap()).collect()
}

#[test]
fn an_event_type_that_has_an_alias_keeps_its_name() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let (root, user, bob) = (alice.say(&room, "root"), encoded(&alice.id), peer.user("bob"));
    for kind in ALIASES {
        let content = json!({"m.relates_to": {"rel_type": "m.reference", "event_id": root}});
        let sent = alice.send(&room, kind, content).ok();
        let related =
            alice.get(&format!("/_matrix/client/v1/rooms/{room}/relations/{}/m.reference/{kind}", encoded(&root))).ok();
        assert_eq!((types(&related["chunk"]), &related["chunk"][0]["event_id"]), (vec![kind], &sent["event_id"]));

        alice.put(&format!("/rooms/{room}/state/{kind}"), json!({})).ok();
        assert_eq!(alice.get(&format!("/rooms/{room}/state/{kind}/?format=event")).ok()["type"], kind);

        for path in
            [format!("/user/{user}/account_data/{kind}"), format!("/user/{user}/rooms/{room}/account_data/{kind}")]
        {
            alice.put(&path, json!({"of": kind})).ok();
            assert_eq!(alice.get(&path).ok(), json!({"of": kind}));
        }

        alice
            .put(&format!("/sendToDevice/{kind}/1"), json!({"messages": {&alice.id: {"*": {}}, &bob: {"*": {}}}}))
            .ok();
        peer.await_received("edus", |edu| edu["content"]["type"] == kind);
        let content = json!({"sender": bob, "type": kind, "message_id": kind, "messages": {&alice.id: {"*": {}}}});
        peer.push(&daemon, &[], &[json!({"edu_type": "m.direct_to_device", "content": content})]).ok();
    }
    let sync = alice.sync(&Value::Null);
    assert_eq!(types(&sync["to_device"]["events"]), ALIASES.map(|kind| [kind; 2]).concat());
    for data in [&sync["account_data"], &sync["rooms"]["join"][&room]["account_data"]] {
        assert!(ALIASES.iter().all(|kind| types(&data["events"]).contains(kind)), "{data}");
    }
}

#[test]
fn tags_redactions_filters_and_push_rules_keep_the_keys_that_ruma_does_not_know() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let user = format!("/user/{}", encoded(&alice.id));
    for version in ["10", "11"] {
        let room = alice.create_room(json!({"room_version": version}));
        let (target, mut body) = (alice.say(&room, "oops"), json!({"reason": "typo", "org.example.by": {"bot": 1}}));
        let path = format!("/rooms/{room}/redact/{}", encoded(&target));
        alice.put(&format!("{path}/1"), json!({"redacts": "$another"})).refused(400, "M_BAD_JSON");
        let id = alice.put(&format!("{path}/2"), body.clone()).ok()["event_id"].take();
        body["redacts"] = json!(target);
        let event = |id: &str| alice.get(&format!("/rooms/{room}/event/{}", encoded(id))).ok();
        assert_eq!(event(id.as_str().unwrap())["content"], body);
        assert_eq!(event(&target)["unsigned"]["redacted_because"]["content"], body);
    }

    let (room, info) = (format!("{user}/rooms/{}", alice.create_room(json!({}))), json!({"order": 1, "colour": "red"}));
    alice.put(&format!("{room}/account_data/m.tag"), json!({"tags": {}, "beside": true})).ok();
    alice.put(&format!("{room}/tags/u.work"), info.clone()).ok();
    assert_eq!(alice.get(&format!("{room}/tags")).ok(), json!({"tags": {"u.work": info}}));
    assert_eq!(
        alice.get(&format!("{room}/account_data/m.tag")).ok(),
        json!({"tags": {"u.work": info}, "beside": true})
    );
    let large = json!({"note": "x".repeat(600_000)});
    alice.put(&format!("{room}/tags/u.one"), large.clone()).ok();
    alice.put(&format!("{room}/tags/u.two"), large).refused(413, "M_TOO_LARGE");

    let filter = json!({"event_format": "client", "room": {"state": {"lazy_load_members": false, "org.example": [1]}}});
    let id = alice.post(&format!("{user}/filter"), filter.clone()).ok()["filter_id"].take();
    assert_eq!(alice.get(&format!("{user}/filter/{}", id.as_str().unwrap())).ok(), filter);
    alice.get(&format!("/sync?filter={}", id.as_str().unwrap())).ok();

    let path = "/pushrules/global/override/mine";
    let conditions = json!([{"kind": "room_member_count", "is": "==2", "org.example": 1}]);
    let loud = json!(["notify", {"set_tweak": "highlight", "value": true, "org.example": 2}]);
    let quiet = json!([{"set_tweak": "sound", "value": "hush", "org.example": 3}]);
    let check = |conditions: &Value, actions: &Value| {
        let rule = alice.get(path).ok();
        assert_eq!((&rule["conditions"], &rule["actions"]), (conditions, actions));
        assert_eq!(alice.get(&format!("{path}/actions")).ok()["actions"], *actions);
        assert!(alice.get("/pushrules/").ok()["global"]["override"].as_array().unwrap().contains(&rule));
    };
    alice.put(path, json!({"conditions": conditions, "actions": loud})).ok();
    alice.put("/pushrules/global/override/other", json!({"conditions": [], "actions": []})).ok();
    check(&conditions, &loud);
    alice.put(&format!("{path}/actions"), json!({"actions": quiet, "conditions": []})).ok();
    check(&conditions, &quiet);
    alice.put(path, json!({"conditions": [], "actions": loud})).ok();
    check(&json!([]), &loud);
}
