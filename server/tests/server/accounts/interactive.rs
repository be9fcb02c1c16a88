//! Interactive authentication, and its fallback pages.

use serde_json::{Value, json};

use super::WHOAMI;
use crate::support::Daemon;

const FALLBACK: &str = "/auth/m.login.password/fallback/web";

#[test]
fn only_the_users_own_password_passes() {
    let daemon = Daemon::start();
    let (alice, other, bob) = (daemon.register("alice"), daemon.log_in("alice"), daemon.register("bob"));
    let delete = |auth: Value| alice.call("DELETE", &format!("/devices/{}", other.device), json!({"auth": auth}));
    let challenge = delete(Value::Null);
    let session = &challenge.json["session"];
    let expected = json!({"flows": [{"stages": ["m.login.password"]}], "params": {}, "session": session});
    assert_eq!((challenge.status, &challenge.json), (401, &expected));
    assert_eq!(delete(json!({"session": session})).json, expected);
    for wrong in [alice.password("wrong"), alice.password(""), json!({"type": "m.login.dummy", "session": session})] {
        delete(wrong).refused(401, "M_FORBIDDEN");
    }
    delete(bob.password("secret")).refused(403, "M_FORBIDDEN");
    other.get(WHOAMI).ok();
    delete(alice.password("secret")).ok();
    other.get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");
}

#[test]
fn a_session_passed_on_the_fallback_page_is_good_once_for_its_own_user_and_request() {
    let daemon = Daemon::start();
    let (alice, other, bob) = (daemon.register("alice"), daemon.log_in("alice"), daemon.register("bob"));
    let session = alice.post("/delete_devices", json!({"devices": [other.device]})).json["session"].take();
    let browser = daemon.anonymous();
    let page = browser.get(&format!("{FALLBACK}?session={}", session.as_str().unwrap()));
    assert!(page.headers["content-type"].to_str().unwrap().starts_with("text/html"));
    let html = String::from_utf8(page.bytes).unwrap();
    assert!(html.contains("remove devices") && html.contains("window.onAuthDone"), "{html}");
    browser.get(&format!("{FALLBACK}?session=%3Cscript%3E")).refused(400, "M_INVALID_PARAM");
    browser.post("/auth/m.login.dummy/fallback/web", json!({"session": session})).refused(400, "M_INVALID_PARAM");
    browser.post(FALLBACK, json!({"session": session, "answer": "wrong"})).refused(403, "M_FORBIDDEN");
    let request = json!({"devices": [other.device], "auth": {"session": session}});
    assert_eq!(alice.post("/delete_devices", request.clone()).status, 401);

    browser.post(FALLBACK, json!({"session": session, "answer": "secret"})).ok();
    bob.post("/delete_devices", request.clone()).refused(403, "M_FORBIDDEN");
    alice.post("/account/deactivate", request.clone()).refused(403, "M_FORBIDDEN");
    alice
        .post("/delete_devices", json!({"devices": [alice.device], "auth": request["auth"]}))
        .refused(403, "M_FORBIDDEN");
    alice.post("/delete_devices", request.clone()).ok();
    other.get(WHOAMI).refused(401, "M_UNKNOWN_TOKEN");
    assert_eq!(alice.post("/delete_devices", request).status, 401);
}

#[test]
fn the_login_page_calls_back_its_client() {
    let daemon = Daemon::start();
    let page = daemon.anonymous().get("/_matrix/static/client/login/?device_id=%3Cb%3E");
    let html = String::from_utf8(page.bytes).unwrap();
    assert!(page.status == 200 && html.contains("window.matrixLogin.onLogin") && !html.contains("<b>"), "{html}");
}

#[test]
fn every_prompt_takes_the_user_as_apps_name_them() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let by_field = |user: &str| json!({"type": "m.login.password", "user": user, "password": "secret"});
    let mut with_nulls = by_field("alice");
    (with_nulls["identifier"], with_nulls["session"]) = (Value::Null, Value::Null);
    let master = |key: &str| json!({"user_id": alice.id, "usage": ["master"], "keys": {format!("ed25519:{key}"): key}});
    alice.post("/keys/device_signing/upload", json!({"master_key": master(&"A".repeat(43))})).ok();
    let one = format!("/devices/{}", daemon.log_in("alice").device);
    for (method, path, mut body, auth) in [
        ("DELETE", &*one, json!({}), by_field(&alice.id)),
        ("POST", "/delete_devices", json!({"devices": ["GONE"]}), by_field("Alice")),
        ("POST", "/_matrix/client/v1/login/get_token", json!({}), with_nulls),
        ("POST", "/keys/device_signing/upload", json!({"master_key": master(&"E".repeat(43))}), by_field("alice")),
        ("POST", "/account/password", json!({"new_password": "secret"}), by_field("alice")),
        ("POST", "/account/deactivate", json!({}), by_field("alice")),
    ] {
        body["auth"] = json!({});
        assert_eq!(alice.call(method, path, body.clone()).json["flows"][0]["stages"], json!(["m.login.password"]));
        body["auth"] = by_field(&bob.id);
        alice.call(method, path, body.clone()).refused(403, "M_FORBIDDEN");
        body["auth"] = auth;
        alice.call(method, path, body).ok();
    }
}

#[test]
fn a_session_may_be_opened_before_the_new_password_is_known_but_not_for_another_device() {
    let daemon = Daemon::start();
    let (alice, other) = (daemon.register("alice"), daemon.log_in("alice"));
    let within = |challenge: crate::support::Reply| {
        let mut auth = alice.password("secret");
        auth["session"] = challenge.json["session"].as_str().unwrap().into();
        auth
    };
    let auth = within(alice.call("DELETE", "/devices/ONE", json!({})));
    alice.call("DELETE", &format!("/devices/{}", other.device), json!({"auth": auth})).refused(403, "M_FORBIDDEN");
    alice.post("/account/deactivate", json!({"auth": auth})).refused(403, "M_FORBIDDEN");
    other.get(WHOAMI).ok();

    alice.post("/account/password", json!({"auth": alice.password("secret")})).refused(400, "M_MISSING_PARAM");
    let auth = within(alice.post("/account/password", json!({})));
    alice.post("/account/password", json!({"new_password": "new", "auth": auth})).ok();
    assert_eq!(daemon.anonymous().post("/login", alice.password("new")).ok()["home_server"], daemon.name);
}
