//! What the server tells third parties and its operator: OpenID, TURN and reports.

use ring::hmac;
use ruma::serde::{Base64, base64::Standard};
use serde_json::json;

use crate::support::{Daemon, User};

#[test]
fn an_openid_token_names_its_user_and_grants_nothing_else() {
    let one = Daemon::start();
    let (alice, eve) = (one.register("alice"), one.register("eve"));
    let path = format!("/user/{}/openid/request_token", alice.id);
    eve.post(&path, json!({})).refused(403, "M_FORBIDDEN");
    let token = alice.post(&path, json!({})).ok()["access_token"].as_str().unwrap().to_owned();
    let ask =
        |token: &str| one.anonymous().get(&format!("/_matrix/federation/v1/openid/userinfo?access_token={token}"));
    assert_eq!(ask(&token).ok(), json!({"sub": alice.id}));
    for wrong in [&alice.token, &format!("{token}x"), ""] {
        ask(wrong).refused(401, "M_UNKNOWN_TOKEN");
    }
    User { token, ..alice }.get("/joined_rooms").refused(401, "M_UNKNOWN_TOKEN");
}

#[test]
fn turn_credentials_are_what_a_turn_server_with_the_secret_expects() {
    let one = Daemon::with("turn = { uris = ['turn:turn.test'], shared_secret = 'secret', lifetime_seconds = 60 }");
    let alice = one.register("alice");
    let given = alice.get("/voip/turnServer").ok();
    let (name, password) = (given["username"].as_str().unwrap(), given["password"].as_str().unwrap());
    assert_eq!((name.split_once(':').unwrap().1, password.len(), &given["ttl"]), (&*alice.id, 28, &json!(60)));
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"secret");
    hmac::verify(&key, name.as_bytes(), Base64::<Standard>::parse(password).unwrap().as_bytes()).unwrap();
    let without = Daemon::start();
    without.register("bob").get("/voip/turnServer").refused(404, "M_NOT_FOUND");
}

#[test]
fn reports_reach_the_operator_unless_the_event_is_hidden_from_the_reporter() {
    let one = Daemon::start();
    let (alice, eve) = (one.register("alice"), one.register("eve"));
    let room = alice.create_room(json!({}));
    let event = format!("/rooms/{room}/report/{}", alice.say(&room, "spam"));
    eve.post(&event, json!({"reason": "nosy"})).refused(404, "M_NOT_FOUND");
    for (number, path) in
        [event, format!("/rooms/{room}/report"), format!("/users/{}/report", eve.id)].iter().enumerate()
    {
        alice.post(path, json!({"reason": format!("reason {number}")})).ok();
        assert!(one.log().contains(&format!("reason {number}")) && !one.log().contains("nosy"), "{}", one.log());
    }
}
