//! Accounts and devices.

use serde_json::{Value, json};

use super::{column, start};
use crate::support::{User, bodies};

#[test]
fn a_bad_change_to_an_account_is_refused_whole() {
    let (daemon, admin) = start();
    let path = format!("v2/users/@new:{}", daemon.name);
    for bad in [json!({"password": ""}), json!({"displayname": "x".repeat(300)}), json!({"user_type": "robot"})] {
        admin.admin("PUT", &path, bad).refused(400, "M_INVALID_PARAM");
    }
    admin.admin("PUT", &path, json!({"admin": "yes"})).refused(400, "M_BAD_JSON");
    admin.admin("GET", &path, Value::Null).refused(404, "M_NOT_FOUND");
    for user in ["@new:elsewhere.test", "new", &format!("@New:{}", daemon.name)] {
        admin.admin("PUT", &format!("v2/users/{user}"), json!({})).refused(400, "M_INVALID_PARAM");
    }
    for lockout in [json!({"admin": false}), json!({"locked": true})] {
        admin.admin("PUT", &format!("v2/users/{}", admin.id), lockout).refused(400, "M_INVALID_PARAM");
    }
    for query in ["limit=-1", "from=x", "order_by=height", "dir=up", "guests=maybe"] {
        admin.admin("GET", &format!("v2/users?{query}"), Value::Null).refused(400, "M_INVALID_PARAM");
    }
    assert_eq!(column(&admin.look("v2/users")["users"], "name"), json!([admin.id]));

    assert_eq!(admin.admin("PUT", &path, json!({"password": "secret"})).status, 201);
    daemon.log_in("new");
    assert!(!admin.look(&path).to_string().contains("argon2"));
}

#[test]
fn a_login_for_an_admin_shows_among_the_devices_and_expires() {
    let (daemon, admin) = start();
    let alice = daemon.register("alice");
    let log_in = |body| {
        let token = admin.admin("POST", &format!("v1/users/{}/login", alice.id), body).ok()["access_token"].take();
        User { token: token.as_str().unwrap().to_owned(), ..alice.clone() }.get("/account/whoami")
    };
    let session = log_in(json!({"valid_until_ms": u64::MAX})).ok();
    assert_eq!(session["user_id"], alice.id);
    let device = session["device_id"].as_str().unwrap();
    assert_eq!(alice.get(&format!("/devices/{device}")).ok()["display_name"], "Admin admin");
    log_in(json!({"valid_until_ms": 1})).refused(401, "M_UNKNOWN_TOKEN");

    let path = format!("v2/users/{}/devices/{}", alice.id, alice.device);
    admin.admin("PUT", &path, json!({"display_name": "Phone"})).ok();
    assert_eq!(admin.look(&path)["display_name"], "Phone");
    admin.admin("DELETE", &path, Value::Null).ok();
    alice.get("/account/whoami").refused(401, "M_UNKNOWN_TOKEN");
}

#[test]
fn what_a_shadow_banned_user_sends_reaches_nobody() {
    let (daemon, admin) = start();
    let (alice, spammer) = (daemon.register("alice"), daemon.register("spammer"));
    let (room, path) =
        (alice.create_room(json!({"preset": "public_chat"})), format!("v1/users/{}/shadow_ban", spammer.id));
    admin.admin("POST", &path, Value::Null).ok();
    spammer.join(&room, &alice);
    let before = alice.sync(&Value::Null);
    spammer.say(&room, "spam");
    spammer.put(&format!("/rooms/{room}/typing/{}", spammer.id), json!({"typing": true, "timeout": 60_000})).ok();
    spammer.put(&format!("/profile/{}/displayname", spammer.id), json!({"displayname": "Spam"})).ok();
    spammer.create_room(json!({"invite": [alice.id]}));
    let after = alice.sync(&before);
    assert!(after["rooms"]["join"][&room].is_null() && !after["rooms"].to_string().contains("invite_state"), "{after}");

    admin.admin("DELETE", &path, Value::Null).ok();
    spammer.say(&room, "sorry");
    assert_eq!(bodies(&alice.history(&room)), ["sorry"]);
}
