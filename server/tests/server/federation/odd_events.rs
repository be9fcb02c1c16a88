//! Events that Synapse takes and the spec does not. Weft takes them, serves them, works round them, and makes none.

use ring::digest::{SHA256, digest};
use ruma::{
    canonical_json::redact,
    serde::{
        Base64,
        base64::{Standard, UrlSafe},
    },
    signatures::KeyPair,
};
use serde_json::{Value, json};
use weft_store::version;

use crate::support::{Daemon, Event, Peer, User, bodies, encoded, now_ms, request};

/// `value` as text, in which each string `#N` has become the number `N`, spelled just so.
fn spelled(value: &Value) -> String {
    let text = value.to_string();
    let mut parts = text.split("\"#");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, part| text + &part.replacen('"', "", 1))
}

/// A daemon's room, in which the peer's `mod` has level 100 and signs whatever it is given.
struct Scene {
    daemon: Daemon,
    peer: Peer,
    alice: User,
    room: String,
    version: &'static str,
}

impl Scene {
    fn new(version: &'static str) -> Self {
        let (daemon, peer) = (Daemon::start(), Peer::start());
        let alice = daemon.register("alice");
        let levels = json!({"users": {&alice.id: 100, peer.user("mod"): 100}});
        let options = json!({"preset": "public_chat", "room_version": version, "power_level_content_override": levels});
        let room = alice.create_room(options);
        peer.join(&daemon, &room, "mod");
        Self { daemon, peer, alice, room, version }
    }

    fn levels_path(&self) -> String {
        format!("/rooms/{}/state/m.room.power_levels", self.room)
    }

    /// Signs an event after the room's last. Neither its hashes nor its signature come from the code under test.
    fn sign(&self, fields: Value) -> Event {
        let mut event = json!({
            "room_id": self.room,
            "sender": self.peer.user("mod"),
            "origin_server_ts": now_ms(),
            "prev_events": [self.alice.say(&self.room, "before")],
            "depth": 100,
        });
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let state = self.alice.get(&format!("/rooms/{}/state", self.room)).ok();
        let cited = state.as_array().unwrap().iter().filter(|held| match held["type"].as_str().unwrap() {
            "m.room.create" | "m.room.power_levels" => true,
            "m.room.join_rules" => event["content"]["membership"] == "join",
            "m.room.member" => held["state_key"] == event["sender"],
            _ => false,
        });
        event["auth_events"] = cited.map(|held| held["event_id"].clone()).collect();
        let hash = |text: &str| digest(&SHA256, text.as_bytes());
        event["hashes"] = json!({"sha256": Base64::<Standard, _>::new(hash(&spelled(&event))).encode()});
        let rules = version::rules(&self.version.parse().unwrap()).unwrap().redaction;
        let mut redactable = event.clone();
        redactable["content"] = json!(event["content"].as_object().cloned().unwrap_or_default());
        let signed = spelled(&json!(redact(serde_json::from_value(redactable).unwrap(), &rules, None).unwrap()));
        let signer = &self.peer.signer;
        event["signatures"] =
            json!({&self.peer.name: {signer.key_id(): signer.pair().sign(signed.as_bytes()).base64()}});
        Event { id: format!("${}", Base64::<UrlSafe, _>::new(hash(&signed))), json: event }
    }

    /// A signed request, whose body is not in the form that was signed.
    fn put(&self, path: &str, body: Value) -> Value {
        let (origin, destination, signer) = (&self.peer.name, &self.daemon.name, &self.peer.signer);
        let signed =
            json!({"method": "PUT", "uri": path, "origin": origin, "destination": destination, "content": body});
        let (key, sig) = (signer.key_id(), signer.pair().sign(spelled(&signed).as_bytes()).base64());
        let header = format!(r#"X-Matrix origin="{origin}",destination="{destination}",key="{key}",sig="{sig}""#);
        let sent = format!(" {}", spelled(&body).replace("1e+16", "1.0E16"));
        request("PUT", &format!("{}{path}", self.daemon.url), &[("authorization", &header)], sent.as_bytes())
            .unwrap()
            .ok()
    }

    /// Pushes an event, and says whether Alice then sees it.
    fn takes(&self, fields: Value) -> bool {
        let event = self.sign(fields);
        let (path, body) = self.peer.transaction(&[&event], &[]);
        self.put(&path, body);
        self.alice.get(&format!("/rooms/{}/event/{}", self.room, encoded(&event.id))).status == 200
    }

    fn takes_levels(&self, change: impl FnOnce(&mut Value)) -> bool {
        let mut levels = self.alice.get(&self.levels_path()).ok();
        change(&mut levels);
        self.takes(json!({"type": "m.room.power_levels", "state_key": "", "content": levels}))
    }

    /// Another Weft can join and read the room, and this one's store passes its check.
    fn stays_whole(mut self) {
        let other = Daemon::start();
        let bob = other.register("bob");
        bob.join(&self.room, &self.alice);
        bob.say(&self.room, "still here");
        self.alice.await_message(&self.room, "still here");
        let ids = |user: &User| {
            let state = user.get(&format!("/rooms/{}/state", self.room)).ok();
            std::collections::BTreeSet::from_iter(
                state.as_array().unwrap().iter().map(|held| held["event_id"].to_string()),
            )
        };
        assert_eq!(ids(&bob), ids(&self.alice));
        assert!(self.alice.sync(&Value::Null)["rooms"]["join"][&self.room].is_object());
        self.daemon.stop();
        self.daemon.outcome("check");
    }
}

#[test]
fn a_mistyped_user_in_power_levels_is_taken_and_carried_but_never_written() {
    let scene = Scene::new("10");
    let (alice, path) = (&scene.alice, scene.levels_path());
    assert!(!scene.takes_levels(|levels| levels["users"]["@no-colon"] = 50.into()));
    assert!(scene.takes_levels(|levels| levels["users"]["@typo:a.test,"] = 100.into()));

    let mut levels = alice.get(&path).ok();
    levels["kick"] = 60.into();
    alice.put(&path, levels.clone()).ok();
    levels["users"]["@another:a.test,"] = 1.into();
    alice.put(&path, levels).refused(400, "M_BAD_JSON");

    let upgraded = alice.post(&format!("/rooms/{}/upgrade", scene.room), json!({"new_version": "11"})).ok();
    let levels =
        alice.get(&format!("/rooms/{}/state/m.room.power_levels", upgraded["replacement_room"].as_str().unwrap()));
    assert_eq!(levels.ok()["users"], json!({&alice.id: 100, scene.peer.user("mod"): 100}));
}

#[test]
fn a_room_with_odd_names_and_times_stays_whole() {
    let scene = Scene::new("10");
    assert!(scene.takes_levels(|levels| levels["users"]["@typo:a.test,"] = 50.into()));
    for user in ["@", "@Zoë ☃", "@nul\0", "no-sigil"].map(|name| format!("{name}:{}", scene.peer.name)) {
        let join =
            json!({"type": "m.room.member", "sender": user, "state_key": user, "content": {"membership": "join"}});
        assert!(scene.takes(join), "{user}");
        assert!(scene.takes(json!({"type": "m.room.message", "sender": user, "content": {"body": "hi"}})), "{user}");
    }
    assert!(scene.takes(json!({"type": "m.room.member", "state_key": "@a:b c", "content": {"membership": "ban"}})));
    assert!(scene.takes(json!({"type": "m.room.topic", "state_key": "", "content": {}, "origin_server_ts": -1})));
    assert!(!scene.takes(json!({"type": "m.room.message", "content": {"size": "#1.5"}})));

    let member = |key: &str| format!("/rooms/{}/state/m.room.member/{}", scene.room, encoded(key));
    scene.alice.put(&member(&format!("no-sigil:{}", scene.peer.name)), json!({"membership": "ban"})).ok();
    assert_eq!(scene.alice.put(&member("@new:b c"), json!({"membership": "ban"})).status, 400);
    scene.stays_whole();
}

#[test]
fn old_rooms_keep_floats_and_large_numbers() {
    let scene = Scene::new("5");
    let content = json!({"msgtype": "m.text", "body": "clip", "numbers": ["#1234.5", "#1e+16", "#1e-07", "#18446744073709551617"]});
    assert!(scene.takes(json!({"type": "m.room.message", "content": content})));
    assert_eq!(bodies(&scene.alice.history(&scene.room)).last().unwrap(), "clip");
    scene.alice.send(&scene.room, "m.room.message", json!({"size": 1.5})).refused(400, "M_BAD_JSON");

    // Redaction keeps these, so they are part of the ID.
    let carol = scene.daemon.register("carol");
    carol.join(&scene.room, &scene.alice);
    assert!(scene.takes_levels(|levels| {
        (levels["users"][&carol.id], levels["redact"], levels["kick"]) =
            ("#50.9".into(), " 5_0".into(), "#-1e+16".into());
    }));
    let said = scene.alice.say(&scene.room, "regretted");
    carol.put(&format!("/rooms/{}/redact/{}/1", scene.room, encoded(&said)), json!({})).ok();

    let upgraded = scene.alice.post(&format!("/rooms/{}/upgrade", scene.room), json!({"new_version": "11"})).ok();
    let path = format!("/rooms/{}/state/m.room.power_levels", upgraded["replacement_room"].as_str().unwrap());
    let levels = scene.alice.get(&path).ok();
    assert_eq!((&levels["users"][&carol.id], &levels["redact"]), (&json!(50), &json!(50)));
}

#[test]
fn a_number_in_the_place_of_the_content_is_taken_as_redacted() {
    let (old, new) = (Scene::new("5"), Scene::new("6"));
    let topic = |content: &str| json!({"type": "m.room.topic", "state_key": "", "content": content});
    for number in ["#0.0", "#18446744073709551616", "#-9223372036854775809"] {
        assert!(old.takes(topic(number)), "{number}");
        assert!(!new.takes(topic(number)), "{number}");
    }
    for number in ["#0", "#18446744073709551615", "#-9223372036854775808"] {
        assert!(!old.takes(topic(number)), "{number}");
    }
    assert_eq!(old.alice.get(&format!("/rooms/{}/state/m.room.topic", old.room)).ok(), json!({}));
    old.stays_whole();
}

#[test]
fn an_integer_that_no_float_holds_fails_no_answer() {
    let scene = Scene::new("5");
    let (vast, room) = (format!("#1{}", "0".repeat(400)), &scene.room);
    let before = scene.alice.sync(&Value::Null)["next_batch"].take();
    let acl = json!({"type": "m.room.server_acl", "state_key": "", "content": {"allow": ["*"], "n": vast}});
    let event = scene.sign(acl);
    let (path, body) = scene.peer.transaction(&[&event], &[]);
    scene.put(&path, body);
    let id = encoded(&event.id);
    for path in [
        "/sync".to_owned(),
        "/initialSync?limit=10".to_owned(),
        format!("/events?timeout=0&from={}", before.as_str().unwrap()),
        format!("/rooms/{room}/initialSync"),
        format!("/rooms/{room}/messages?dir=b"),
        format!("/rooms/{room}/state"),
        format!("/rooms/{room}/state/m.room.server_acl"),
        format!("/rooms/{room}/context/{id}"),
    ] {
        assert_eq!(scene.alice.get(&path).status, 200, "{path}");
    }
    assert_eq!(scene.peer.get(&scene.daemon, &format!("/v1/event/{id}")).status, 200);
}

#[test]
fn a_join_with_a_float_is_passed_on_and_served() {
    let scene = Scene::new("5");
    let (other, user) = (Daemon::start(), scene.peer.user("new"));
    let carol = other.register("carol");
    carol.join(&scene.room, &scene.alice);
    let content = json!({"membership": "join", "height": "#1.75"});
    let join = scene.sign(json!({"type": "m.room.member", "sender": user, "state_key": user, "content": content}));
    scene.put(&format!("/_matrix/federation/v2/send_join/{}/{}", encoded(&scene.room), encoded(&join.id)), join.json);
    scene.alice.say(&scene.room, "after");
    carol.await_message(&scene.room, "after");
    assert_eq!(
        carol.get(&format!("/rooms/{}/state/m.room.member/{}", scene.room, encoded(&user))).ok()["height"],
        1.75
    );

    assert!(scene.takes_levels(|levels| levels["ban"] = "#50.5".into()));
    scene.stays_whole();
}

#[test]
fn levels_and_rooms_that_the_spec_refuses_are_not_written() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let path = format!("/rooms/{}/state/m.room.power_levels", alice.create_room(json!({"room_version": "9"})));
    for (name, odd) in
        [("ban", json!(true)), ("ban", json!("5_0")), ("events", json!([])), ("notifications", json!(""))]
    {
        let mut levels = alice.get(&path).ok();
        levels[name] = odd;
        alice.put(&path, levels).refused(400, "M_BAD_JSON");
    }
    for odd in [json!({"m.federate": 1}), json!({"additional_creators": ["@a:a.test:99999"]})] {
        assert_eq!(alice.post("/createRoom", json!({"creation_content": odd})).status, 400);
    }
}
