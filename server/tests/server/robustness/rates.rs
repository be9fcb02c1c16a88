//! The limits that people meet: wrong passwords, sign-ups, invites, new rooms and joins.

use serde_json::{Value, json};

use crate::support::{Daemon, User, encoded, eventually, request};

fn limited(rates: &str) -> Daemon {
    Daemon::with(&format!(
        "trusted_proxies = ['127.0.0.1']\nregistration.shared_secret = 'shared'\n[rate_limits]\nenabled = true\n{rates}"
    ))
}

fn log_in(user: &User, password: &str, from: &str) -> u16 {
    let (url, body) = (format!("{}/_matrix/client/v3/login", user.url), user.password(password).to_string());
    request("POST", &url, &[("x-forwarded-for", from)], body.as_bytes()).unwrap().status
}

#[test]
fn guessers_are_stopped_and_logged_and_the_owner_still_gets_in() {
    let daemon = limited("");
    let alice = daemon.register("alice");
    let seen = || alice.get("/devices").ok()["devices"][0]["last_seen_ip"].take();
    eventually("her address is known", seen, |address| address == "127.0.0.1");
    let checked = |from: &str| (0..8).filter(|_| log_in(&alice, "wrong", from) == 403).count();
    assert_eq!(
        ["192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8:0:1::1", "2001:db8:0:2::1"].map(checked),
        [5, 5, 1, 1, 0]
    );
    assert_eq!(log_in(&alice, "secret", "192.0.2.1"), 429);
    assert_eq!([0; 8].map(|_| log_in(&alice, "secret", "192.0.2.99")), [200; 8]);
    assert_eq!(daemon.log().matches(&format!(": failed login from 192.0.2.1 for \"{}\"\n", alice.id)).count(), 5);

    // With any number of addresses, the guesses end. She still gets in from where she has been, and on her device.
    let guesses = (0..150).filter(|number| log_in(&alice, "wrong", &format!("198.51.100.{number}")) == 403).count();
    assert!((98..110).contains(&guesses), "{guesses}");
    assert_eq!([log_in(&alice, "typo", "127.0.0.1"), log_in(&alice, "secret", "127.0.0.1")], [403, 200]);
    alice.post("/delete_devices", json!({"devices": [], "auth": alice.password("secret")})).ok();
}

#[test]
fn a_stolen_token_gets_few_guesses_and_the_owner_can_still_remove_it() {
    let daemon = limited("");
    let (alice, thief) = (daemon.register("alice"), daemon.log_in("alice"));
    let remove = |by: &User, password| {
        by.post("/delete_devices", json!({"devices": [thief.device], "auth": alice.password(password)})).status
    };
    assert_eq!([0; 6].map(|_| remove(&thief, "wrong")), [401, 401, 401, 401, 401, 429]);
    assert_eq!(remove(&alice, "secret"), 200);
    let typed_in_the_wrong_field = User { id: "hunter2".into(), ..alice };
    assert_eq!(log_in(&typed_in_the_wrong_field, "alice", "192.0.2.1"), 403);
    assert!(daemon.log().contains("failed login from 192.0.2.1 for ") && !daemon.log().contains("hunter2"));
}

#[test]
fn polling_a_sign_up_and_refreshing_are_free_while_guesses_are_not() {
    let daemon = limited("anonymous = { per_hour = 1, burst = 4 }");
    let client = daemon.anonymous();
    let session = client.post("/register", json!({})).json["session"].take();
    let poll = |session: &Value| client.post("/register", json!({"auth": {"session": session}})).status;
    assert_eq!([0; 10].map(|_| poll(&session)), [401; 10]);
    let auth = json!({"type": "m.login.dummy", "session": session});
    let mut login = client.post("/register", json!({"password": "secret", "auth": auth, "refresh_token": true})).ok();
    for _ in 0..10 {
        login = client.post("/refresh", json!({"refresh_token": login["refresh_token"]})).ok();
    }
    let guess_token = || client.get("/_matrix/client/v1/register/m.login.registration_token/validity?token=x").status;
    let guess_refresh = || client.post("/refresh", json!({"refresh_token": "x"})).status;
    assert_eq!([guess_token(), guess_refresh()], [200, 401]);
    assert_eq!([guess_token(), guess_refresh(), poll(&json!("unknown"))], [429; 3]);
}

#[test]
fn a_pest_reaches_one_person_a_few_times_by_any_route_and_others_still_can() {
    let daemon = limited("invites_to_one = { per_hour = 1, burst = 2 }");
    let [pest, victim, friend] = ["pest", "victim", "friend"].map(|name| daemon.register(name));
    let invite =
        |by: &User, room: &str| by.post(&format!("/rooms/{room}/invite"), json!({"user_id": victim.id})).status;
    let create = |by: &User| by.post("/createRoom", json!({"invite": [victim.id]})).status;
    let (room, theirs) = (pest.create_room(json!({})), friend.create_room(json!({})));
    assert_eq!([0; 3].map(|_| invite(&pest, &theirs)), [403; 3], "a refused invite is free");
    assert_eq!([0; 3].map(|_| create(&pest)), [200, 200, 429]);
    let state = format!("/rooms/{room}/state/m.room.member/{}", encoded(&victim.id));
    let by_state = |query: &str| pest.put(&format!("{state}{query}"), json!({"membership": "invite"})).status;
    assert_eq!([invite(&pest, &room), by_state(""), by_state("?org.matrix.msc4140.delay=1")], [429; 3]);
    assert_eq!(pest.get("/joined_rooms").ok()["joined_rooms"].as_array().unwrap().len(), 3);
    assert_eq!(invite(&friend, &theirs), 200);
    let admin = daemon.register_admin("admin");
    assert_eq!([0; 3].map(|_| create(&admin)), [200; 3]);
}

#[test]
fn another_server_gains_little_by_making_up_inviters() {
    let (daemon, other) = (limited("invites_to_one = { per_hour = 1, burst = 2 }"), Daemon::start());
    let victim = daemon.register("victim");
    let invite = |by: &User| {
        by.post(&format!("/rooms/{}/invite", by.create_room(json!({}))), json!({"user_id": victim.id})).status
    };
    let invites = ["a", "b", "c"].map(|name| other.register(name)).map(|pest| [0; 3].map(|_| invite(&pest)));
    assert_eq!(invites, [[200, 200, 429], [200, 200, 429], [429; 3]]);
    assert_eq!(victim.sync(&Value::Null)["rooms"]["invite"].as_object().unwrap().len(), 4);
    assert_eq!(invite(&daemon.register("friend")), 200);
}

#[test]
fn new_rooms_and_joins_have_rates_of_their_own() {
    let rates = ["room_creation", "joins", "invites"].map(|key| format!("{key} = {{ per_hour = 1, burst = 2 }}\n"));
    let (daemon, other) = (limited(&rates.concat()), Daemon::start());
    let (admin, alice, remote) = (daemon.register_admin("admin"), daemon.register("alice"), other.register("bob"));
    alice
        .post("/createRoom", json!({"invite": ["@a:a.test", "@b:a.test", "@c:a.test"]}))
        .refused(400, "M_INVALID_PARAM");
    let own = [0; 2].map(|_| alice.create_room(json!({})));
    alice.post("/createRoom", json!({})).refused(429, "M_LIMIT_EXCEEDED");
    alice.post(&format!("/rooms/{}/upgrade", own[0]), json!({"new_version": "12"})).refused(429, "M_LIMIT_EXCEEDED");

    let rooms = [0; 3].map(|_| admin.create_room(json!({"preset": "public_chat"})));
    let join = |user: &User, room: &str| user.post(&format!("/join/{room}?via={}", daemon.name), json!({})).status;
    for user in [&alice, &remote] {
        assert_eq!(rooms.each_ref().map(|room| join(user, room)), [200, 200, 429]);
    }
    let state = format!("/rooms/{}/state/m.room.member/{}", rooms[2], encoded(&alice.id));
    alice.put(&state, json!({"membership": "join"})).refused(429, "M_LIMIT_EXCEEDED");
    admin.post(&format!("/rooms/{}/invite", rooms[2]), json!({"user_id": alice.id})).ok();
    assert_eq!(join(&alice, &rooms[2]), 200);
    alice.say(&rooms[0], "still here");
}

#[test]
fn one_user_cannot_bury_another_servers_queue_in_to_device_messages() {
    let (daemon, peer) = (limited(""), crate::support::Peer::start());
    let [alice, pest] = ["alice", "pest"].map(|name| daemon.register(name));
    peer.answer("/_matrix/federation/v1/send/", |_| (503, json!({})));
    let devices = Value::from_iter((0..15).map(|device| (device.to_string(), json!({"text": "x".repeat(65_000)}))));
    let send = |user: &User, number: usize| {
        user.put(&format!("/sendToDevice/test/{number}"), json!({"messages": {peer.user("bob"): devices}}))
    };
    let taken = (0..45).take_while(|number| send(&pest, *number).status == 200).count();
    assert!((35..45).contains(&taken), "{taken}");
    send(&alice, 0).ok();
}
