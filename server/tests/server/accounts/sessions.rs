//! Logins, their tokens and their devices.

use serde_json::{Value, json};

use super::WHOAMI;
use crate::support::{Daemon, User, eventually, strings};

fn refreshable(daemon: &Daemon) -> (User, Value) {
    let mut login = daemon.register("alice").password("secret");
    login["refresh_token"] = json!(true);
    let session = daemon.anonymous().post("/login", login).ok();
    (daemon.anonymous().with_session(&session), session)
}

fn holding(user: &User, session: &Value) -> User {
    User { token: session["access_token"].as_str().unwrap().to_owned(), ..user.clone() }
}

#[test]
fn a_refresh_token_works_until_its_successor_is_used() {
    let daemon = Daemon::start();
    let (alice, first) = refreshable(&daemon);
    let refresh =
        |session: &Value| daemon.anonymous().post("/refresh", json!({"refresh_token": session["refresh_token"]}));
    let (lost, second) = (refresh(&first).ok(), refresh(&first).ok());
    holding(&alice, &lost).get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");
    assert_eq!(holding(&alice, &second).get(WHOAMI).ok()["device_id"], alice.device);
    refresh(&first).refused(401, "M_UNKNOWN_TOKEN");
    alice.get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");

    let fourth = refresh(&refresh(&second).ok()).ok();
    refresh(&second).refused(401, "M_UNKNOWN_TOKEN");
    holding(&alice, &fourth).post("/logout", json!({})).ok();
    refresh(&fourth).refused(401, "M_UNKNOWN_TOKEN");
}

#[test]
fn only_a_token_that_can_be_refreshed_expires_and_softly() {
    let daemon = Daemon::with("sessions.refresh_seconds = 1");
    let bob = daemon.register("bob");
    let (alice, session) = refreshable(&daemon);
    assert_eq!(session["expires_in_ms"], 1000);
    let expired = eventually("the token expires", || alice.get(WHOAMI), |reply| reply.status != 200);
    assert_eq!(expired.refused(401, "M_UNKNOWN_TOKEN")["soft_logout"], true);
    bob.get(WHOAMI).ok();
    daemon.anonymous().post("/refresh", json!({"refresh_token": session["refresh_token"]})).ok();
}

#[test]
fn a_login_token_works_once_and_ends_with_its_device() {
    let daemon = Daemon::start();
    let (alice, path) = (daemon.register("alice"), "/_matrix/client/v1/login/get_token");
    assert_eq!(
        daemon.anonymous().get("/login").ok()["flows"][1],
        json!({"type": "m.login.token", "get_login_token": true})
    );
    assert_eq!(alice.post(path, json!({})).status, 401);
    let [first, second] =
        [(); 2].map(|()| alice.post(path, json!({"auth": alice.password("secret")})).ok()["login_token"].take());
    let log_in = |token: &Value| daemon.anonymous().post("/login", json!({"type": "m.login.token", "token": token}));
    assert_eq!(log_in(&first).ok()["user_id"], alice.id);
    alice.post("/logout/all", json!({})).ok();
    [first, second, json!("")].iter().for_each(|token| drop(log_in(token).refused(403, "M_FORBIDDEN")));
}

#[test]
fn a_device_shows_its_name_and_when_it_was_last_seen() {
    let daemon = Daemon::start();
    let (alice, idle, bob) = (daemon.register("alice"), daemon.log_in("alice"), daemon.register("bob"));
    let path = format!("/devices/{}", alice.device);
    alice.put(&path, json!({"display_name": "Phone"})).ok();
    let device = eventually("it has been seen", || alice.get(&path).ok(), |device| device["last_seen_ts"].is_u64());
    assert_eq!((&device["display_name"], &device["last_seen_ip"]), (&json!("Phone"), &json!("127.0.0.1")));
    let listed = alice.get("/devices").ok()["devices"].take();
    let unused = json!({"device_id": idle.device, "display_name": "", "last_seen_ip": "", "last_seen_ts": 0});
    assert!([device, unused].iter().all(|device| listed.as_array().unwrap().contains(device)), "{listed}");
    bob.get(&path).refused(404, "M_NOT_FOUND");
    bob.put(&path, json!({"display_name": "Mine"})).refused(404, "M_NOT_FOUND");
}

#[test]
fn a_new_password_logs_out_the_other_devices_unless_asked_not_to() {
    let daemon = Daemon::start();
    let (alice, other) = (daemon.register("alice"), daemon.log_in("alice"));
    let change = |old: &str, new: &str, log_out: bool| {
        alice.post(
            "/account/password",
            json!({"auth": alice.password(old), "new_password": new, "logout_devices": log_out}),
        )
    };
    change("secret", "", true).refused(400, "M_INVALID_PARAM");
    change("secret", "second", false).ok();
    other.get(WHOAMI).ok();
    change("second", "third", true).ok();
    other.get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");
    alice.get(WHOAMI).ok();
    daemon.anonymous().post("/login", alice.password("second")).refused(403, "M_FORBIDDEN");
    daemon.anonymous().post("/login", alice.password("third")).ok();
}

#[test]
fn a_closed_account_leaves_its_rooms_despite_a_crash_and_is_never_usable_again() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let rooms = [(); 2].map(|()| bob.create_room(json!({"invite": [alice.id]})));
    alice.join(&rooms[0], &bob);
    alice.post("/account/deactivate", json!({"auth": alice.password("secret"), "erase": true})).ok();
    daemon.restart();
    for room in &rooms {
        let look = || bob.get(&format!("/rooms/{room}/state/m.room.member/{}", alice.id)).ok();
        eventually("alice has left", look, |member| member["membership"] == "leave");
    }
    assert_eq!(strings(&bob.get("/joined_rooms").ok()["joined_rooms"]), rooms.into());
    assert_eq!(bob.get(&format!("/profile/{}", alice.id)).ok(), json!({}));
    alice.get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");
    for password in ["secret", ""] {
        daemon.anonymous().post("/login", alice.password(password)).refused(403, "M_FORBIDDEN");
    }
    daemon.anonymous().get("/register/available?username=alice").refused(400, "M_USER_IN_USE");
    daemon.anonymous().get(&format!("{WHOAMI}?access_token=")).refused(401, "M_UNKNOWN_TOKEN");
}
