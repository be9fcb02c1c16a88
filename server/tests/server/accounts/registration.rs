//! Who may make an account.

use serde_json::{Value, json};

use crate::support::{Daemon, Reply};

const TOKENS: &str = "/_synapse/admin/v1/registration_tokens";
const CLOSED: &str = "registration = { open = false, shared_secret = 'shared' }";

fn register(daemon: &Daemon, name: &str, token: &str) -> Reply {
    let auth = json!({"type": "m.login.registration_token", "token": token});
    daemon.anonymous().post("/register", json!({"username": name, "password": "secret", "auth": auth}))
}

fn validity(daemon: &Daemon, token: &str) -> Reply {
    daemon.anonymous().get(&format!("/_matrix/client/v1/register/m.login.registration_token/validity?token={token}"))
}

#[test]
fn a_token_makes_no_more_accounts_than_it_allows() {
    let daemon = &Daemon::with(CLOSED);
    register(daemon, "early", "two").refused(403, "M_FORBIDDEN");
    validity(daemon, "two").refused(403, "M_FORBIDDEN");
    daemon.register_admin("root").post(&format!("{TOKENS}/new"), json!({"token": "two", "uses_allowed": 2})).ok();
    assert_eq!(validity(daemon, "two").ok()["valid"], true);
    register(daemon, "root", "two").refused(400, "M_USER_IN_USE");
    let dummy = json!({"password": "secret", "auth": {"type": "m.login.dummy"}});
    daemon.anonymous().post("/register", dummy).refused(401, "M_FORBIDDEN");

    let mut replies = std::thread::scope(|scope| {
        ["a", "b", "c", "d", "e"]
            .map(|name| scope.spawn(move || register(daemon, name, "two")))
            .map(|one| one.join().unwrap())
    });
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(replies.each_ref().map(|reply| reply.status), [200, 200, 401, 401, 401]);
    assert_eq!(validity(daemon, "two").ok()["valid"], false);
    let made = daemon.anonymous().with_session(&replies[0].json);
    made.post(&format!("{TOKENS}/new"), json!({})).refused(403, "M_FORBIDDEN");
}

#[test]
fn an_expired_deleted_or_empty_token_makes_no_account() {
    let daemon = Daemon::with(CLOSED);
    let admin = daemon.register_admin("root");
    let create = |options: Value| admin.post(&format!("{TOKENS}/new"), options);
    let good = create(json!({})).ok()["token"].take();
    create(json!({"token": "expired", "expiry_time": 1})).ok();
    create(json!({"token": "deleted"})).ok();
    create(json!({"token": ""})).refused(400, "M_INVALID_PARAM");
    admin.call("DELETE", &format!("{TOKENS}/deleted"), Value::Null).ok();
    ["expired", "deleted", ""].iter().for_each(|token| drop(register(&daemon, "a", token).refused(401, "M_FORBIDDEN")));
    register(&daemon, "a", good.as_str().unwrap()).ok();
}

#[test]
fn a_refused_registration_leaves_the_name_free() {
    let daemon = Daemon::start();
    let (client, auth) = (daemon.anonymous(), json!({"type": "m.login.dummy"}));
    client.post("/register", json!({"username": "a", "auth": auth})).refused(400, "M_MISSING_PARAM");
    let starred = json!({"username": "a", "password": "secret", "device_id": "*", "auth": auth});
    client.post("/register", starred).refused(400, "M_INVALID_PARAM");
    client.try_call("POST", "/register", b"{\"other\": \"\x81\"}").unwrap().refused(400, "M_NOT_JSON");
    client.post("/register?kind=guest", json!({})).refused(403, "M_FORBIDDEN");
    assert_eq!(client.get("/register/available?username=a").ok()["available"], true);
}

#[test]
fn a_later_stage_needs_only_auth_and_a_repeat_gives_the_same_account() {
    let daemon = Daemon::with(CLOSED);
    let (admin, client) = (daemon.register_admin("root"), daemon.anonymous());
    admin.post(&format!("{TOKENS}/new"), json!({"token": "once", "uses_allowed": 1})).ok();
    let session = client.post("/register", json!({"auth": {}})).json["session"].take();
    let wishes = json!({
        "username": "Amy", "password": "secret", "device_id": "PHONE", "initial_device_display_name": "Phone",
        "refresh_token": true, "auth": {"session": session},
    });
    assert_eq!(client.post("/register", wishes).json["session"], session);
    let stage =
        |token: &str| json!({"auth": {"type": "m.login.registration_token", "token": token, "session": session}});
    client.post("/register", stage("wrong")).refused(401, "M_FORBIDDEN");

    let twins = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| client.post("/register", stage("once")))).map(|one| one.join().unwrap().ok())
    });
    let id = format!("@amy:{}", daemon.name);
    for made in twins {
        assert!(made["user_id"] == id && made["device_id"] == "PHONE" && made["refresh_token"].is_string(), "{made}");
    }
    assert_eq!(admin.get(&format!("{TOKENS}/once")).ok()["completed"], 1);
    let amy = daemon.log_in("amy");
    assert_eq!(amy.get("/devices/PHONE").ok()["display_name"], "Phone");

    let again = |name: &str, password: &str| {
        client.post("/register", json!({"username": name, "password": password, "auth": {"session": session}}))
    };
    assert_eq!(again("amy", "secret").ok()["user_id"], id);
    again("amy", "another").refused(400, "M_USER_IN_USE");
    assert_eq!(again("eve", "secret").status, 401, "the session admits nobody else");
    amy.post("/account/password", json!({"new_password": "new", "auth": amy.password("secret")})).ok();
    client.post("/register", stage("once")).refused(401, "M_FORBIDDEN");
}

#[test]
fn a_repeat_with_no_name_gives_the_name_that_was_drawn() {
    let daemon = Daemon::start();
    let client = daemon.anonymous();
    let session = client.post("/register", json!({"password": "secret", "inhibit_login": true})).json["session"].take();
    let last = || client.post("/register", json!({"auth": {"type": "m.login.dummy", "session": session}})).ok();
    let made = last();
    assert_eq!(made, json!({"user_id": made["user_id"].as_str().unwrap(), "home_server": daemon.name}));
    assert_eq!(last(), made);
}

#[test]
fn a_password_that_is_corrected_before_the_last_stage_is_the_one_that_counts() {
    let daemon = Daemon::start();
    let client = daemon.anonymous();
    let session = client.post("/register", json!({"username": "ann", "password": "typo"})).json["session"].take();
    let corrected = json!({"username": "amy", "password": "secret", "auth": {"session": session}});
    assert_eq!(client.post("/register", corrected).status, 401);
    let made = client.post("/register", json!({"auth": {"type": "m.login.dummy", "session": session}})).ok();
    assert_eq!(daemon.log_in("amy").id, made["user_id"]);
}
