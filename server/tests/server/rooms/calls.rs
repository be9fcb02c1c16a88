//! What calls need of a server: delayed events, and transports.

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, User, bodies, eventually};

const BASE: &str = "/_matrix/client/unstable/org.matrix.msc4140";
const HOUR: u64 = 3_600_000;

/// A room in which Alice and Bob may both set state.
fn room_of_two(daemon: &Daemon) -> (User, User, String) {
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room =
        alice.create_room(json!({"preset": "public_chat", "power_level_content_override": {"state_default": 0}}));
    bob.join(&room, &alice);
    (alice, bob, room)
}

/// Schedules `{"body": body}` through `path`, which follows the room's own.
fn delay(user: &User, room: &str, path: &str, ms: u64, body: &str) -> Reply {
    user.put(&format!("/rooms/{room}/{path}?org.matrix.msc4140.delay={ms}"), json!({"body": body}))
}

fn id(reply: Reply) -> String {
    reply.ok()["delay_id"].as_str().unwrap().to_owned()
}

fn act(user: &User, id: &str, action: &str) -> Reply {
    user.post(&format!("{BASE}/delayed_events/{id}/{action}"), Value::Null)
}

fn scheduled(user: &User) -> Vec<String> {
    bodies(&user.get(&format!("{BASE}/delayed_events")).ok()["delayed_events"])
}

#[test]
fn delayed_events_outlive_a_kill_and_are_sent_once_in_the_order_that_they_fall_due() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    id(delay(&alice, &room, "send/m.room.message/a", HOUR, "much later"));
    let first = id(delay(&alice, &room, "send/m.room.message/b", 700, "first"));
    let body = json!({"delay": 800, "state_key": "", "content": {"body": "second"}});
    id(alice.put(&format!("{BASE}/rooms/{room}/delayed_event/call/c"), body));
    daemon.restart();
    bob.await_message(&room, "second");
    assert_eq!(id(delay(&alice, &room, "send/m.room.message/b", 0, "first")), first);
    daemon.restart();
    id(delay(&alice, &room, "send/m.room.message/d", 0, "third"));
    bob.await_message(&room, "third");
    assert_eq!(bodies(&bob.history(&room)), ["first", "second", "third"]);
    assert_eq!(bob.get(&format!("/rooms/{room}/state/call")).ok(), json!({"body": "second"}));
    assert_eq!((scheduled(&alice), scheduled(&bob)), (vec!["much later".to_owned()], vec![]));
}

#[test]
fn whoever_holds_the_id_can_restart_send_or_cancel_but_only_the_sender_can_read() {
    let daemon = Daemon::start();
    let ((alice, bob, room), service) = (room_of_two(&daemon), daemon.anonymous());
    let [kept, dropped] =
        ["kept", "dropped"].map(|key| id(delay(&alice, &room, &format!("state/call/{key}"), HOUR, key)));
    let shown = |user: &User| user.get(&format!("{BASE}/delayed_events/{kept}"));
    let fields = ["room_id", "type", "state_key", "delay"].map(|name| shown(&alice).ok()[name].take());
    assert_eq!(json!(fields), json!([room, "call", "kept", HOUR]));
    shown(&bob).refused(404, "M_NOT_FOUND");
    let restarted = || {
        act(&service, &kept, "restart").ok();
        scheduled(&alice)
    };
    eventually("the restarted event is due last", restarted, |order| order == &["dropped", "kept"]);

    service.post(&format!("{BASE}/delayed_events/{dropped}"), json!({})).refused(400, "M_MISSING_PARAM");
    service.post(&format!("{BASE}/delayed_events/{dropped}"), json!({"action": "cancel"})).ok();
    act(&service, &kept, "send").ok();
    for (id, action) in [(&kept, "restart"), (&kept, "send"), (&kept, "cancel"), (&dropped, "send")] {
        act(&service, id, action).refused(404, "M_NOT_FOUND");
    }
    assert_eq!((bodies(&bob.history(&room)), scheduled(&alice).len()), (vec!["kept".to_owned()], 0));
}

#[test]
fn delayed_state_gives_way_to_another_user_but_not_to_its_own_sender() {
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    for (key, setter) in [("mine", &alice), ("theirs", &bob)] {
        id(delay(&alice, &room, &format!("state/call/{key}"), HOUR, key));
        setter.put(&format!("/rooms/{room}/state/call/{key}"), json!({})).ok();
    }
    assert_eq!(scheduled(&alice), ["mine"]);
}

#[test]
fn power_is_judged_when_an_event_is_due_and_a_refused_one_holds_up_no_other() {
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    let forbidden = format!("state/call/{}", alice.id);
    act(&bob, &id(delay(&bob, &room, &forbidden, HOUR, "early")), "send").refused(403, "M_FORBIDDEN");
    id(delay(&bob, &room, &forbidden, 0, "refused"));
    id(delay(&bob, &room, "send/m.room.message/a", 1, "sent"));
    alice.await_message(&room, "sent");
    assert_eq!((bodies(&alice.history(&room)), scheduled(&bob)), (vec!["sent".to_owned()], vec!["early".to_owned()]));
}

#[test]
fn what_could_never_be_sent_or_passes_a_limit_is_not_scheduled() {
    let daemon = Daemon::with("calls.max_delay_seconds = 3600");
    let (alice, _, room) = room_of_two(&daemon);
    let too_long = delay(&alice, &room, "state/call", HOUR + 1, "");
    assert_eq!((too_long.status, &too_long.json["org.matrix.msc4140.max_delay"]), (400, &json!(HOUR)));
    let limits = &alice.get("/capabilities").ok()["capabilities"]["org.matrix.msc4140.delayed_events"];
    assert_eq!(limits, &json!({"max_delay_ms": HOUR, "max_scheduled": 100}));
    let put =
        |path: &str, ms: &str, body| alice.put(&format!("/rooms/{room}/{path}?org.matrix.msc4140.delay={ms}"), body);
    put("state/call", "-1", json!({})).refused(400, "M_INVALID_PARAM");
    put("state/m.room.member/@carol:a.test", "9", json!({"membership": "invite"})).refused(400, "M_INVALID_PARAM");
    delay(&alice, &room, "state/call", HOUR, &"x".repeat(70_000)).refused(413, "M_TOO_LARGE");
    delay(&daemon.register("carol"), &room, "state/call", HOUR, "").refused(403, "M_FORBIDDEN");
    assert_eq!((0..110).take_while(|_| delay(&alice, &room, "state/call", HOUR, "").status == 200).count(), 100);
}

#[test]
fn transports_are_published_in_both_places_when_they_are_configured() {
    let transports = |daemon: &Daemon| {
        let alice = daemon.register("alice");
        let features = &alice.get("/_matrix/client/versions").ok()["unstable_features"];
        assert_eq!(features["org.matrix.msc4140"], true);
        json!([
            features["org.matrix.msc4143"],
            alice.get("/_matrix/client/unstable/org.matrix.msc4143/rtc/transports").ok()["rtc_transports"],
            daemon.anonymous().get("/.well-known/matrix/client").ok()["org.matrix.msc4143.rtc_foci"],
        ])
    };
    let plain = "discovery.base_url = 'https://hs.example'";
    assert_eq!(transports(&Daemon::with(plain)), json!([null, [], null]));
    let daemon = Daemon::with(&format!("{plain}\ncalls.livekit_service_urls = ['https://rtc.example']"));
    let livekit = json!([{"type": "livekit", "livekit_service_url": "https://rtc.example"}]);
    assert_eq!(transports(&daemon), json!([true, livekit, livekit]));
}

#[test]
fn a_call_service_restarts_events_without_using_up_the_logins_of_its_address() {
    let daemon = Daemon::with("rate_limits = { enabled = true, anonymous = { per_minute = 1, burst = 4 } }");
    let (alice, _, room) = room_of_two(&daemon);
    let hang_up = id(delay(&alice, &room, "state/call", HOUR, "bye"));
    for _ in 0..10 {
        act(&daemon.anonymous(), &hang_up, "restart").ok();
    }
    daemon.log_in("alice");
    assert_eq!([0; 2].map(|_| act(&daemon.anonymous(), "guess", "restart").status), [404, 429]);
}
