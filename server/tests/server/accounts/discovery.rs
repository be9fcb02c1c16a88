//! What the server says that it offers.

use serde_json::json;

use crate::support::{Daemon, strings};

#[test]
fn what_needs_an_outside_service_is_refused_and_not_advertised() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let capabilities = alice.get("/capabilities").ok()["capabilities"].take();
    assert_eq!(
        [&capabilities["m.3pid_changes"]["enabled"], &capabilities["m.change_password"]["enabled"]],
        [false, true]
    );
    for path in ["/_matrix/client/v1/auth_metadata", "/login/sso/redirect?redirectUrl=x", "/login/sso/redirect/idp"] {
        alice.get(path).refused(404, "M_UNRECOGNIZED");
    }
    for purpose in ["register", "account/password", "account/3pid"] {
        for medium in ["email", "msisdn"] {
            alice
                .post(&format!("/{purpose}/{medium}/requestToken"), json!({}))
                .refused(400, "M_THREEPID_MEDIUM_NOT_SUPPORTED");
        }
    }
    assert_eq!(alice.get("/account/3pid").ok(), json!({"threepids": []}));
    let proof = json!({"client_secret": "s", "sid": "1", "id_server": "id.invalid", "id_access_token": "t"});
    alice.post("/account/3pid", json!({"three_pid_creds": proof})).refused(403, "M_THREEPID_AUTH_FAILED");
    alice.post("/account/3pid/add", proof.clone()).refused(400, "M_THREEPID_AUTH_FAILED");
    alice.post("/account/3pid/bind", proof).refused(400, "M_SERVER_NOT_TRUSTED");
    for path in ["/account/3pid/delete", "/account/3pid/unbind"] {
        let answer = alice.post(path, json!({"medium": "email", "address": "a@example.org"})).ok();
        assert_eq!(answer["id_server_unbind_result"], "no-support");
    }
}

#[test]
fn versions_lists_each_one_with_or_without_a_token() {
    let daemon = Daemon::start();
    for client in [daemon.anonymous(), daemon.register("alice")] {
        let versions = strings(&client.get("/_matrix/client/versions").ok()["versions"]);
        assert!((1..=19).all(|minor| versions.contains(&format!("v1.{minor}"))), "{versions:?}");
        assert!(["r0.5.0", "r0.6.0"].iter().all(|old| versions.iter().any(|listed| listed == old)), "{versions:?}");
    }
}

#[test]
fn the_flags_of_merged_proposals_come_with_what_they_promise() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({}));
    let event = alice.say(&room, "hello");
    let flags = alice.get("/_matrix/client/versions").ok()["unstable_features"].take();
    assert_eq!(flags["org.matrix.e2e_cross_signing"], true);
    let recursing = format!("v1/rooms/{room}/relations/{event}?org.matrix.msc3981.recurse=true");
    for (flag, path, key) in [
        ("org.matrix.msc2432", format!("unstable/org.matrix.msc2432/rooms/{room}/aliases"), "aliases"),
        ("org.matrix.msc3030.stable", format!("v1/rooms/{room}/timestamp_to_event?ts=0&dir=f"), "event_id"),
        ("org.matrix.msc3440.stable", format!("v1/rooms/{room}/threads"), "chunk"),
        ("org.matrix.msc3916.stable", "v1/media/config".to_owned(), "m.upload.size"),
        ("org.matrix.msc3981", recursing, "recursion_depth"),
        ("uk.half-shot.msc2666.query_mutual_rooms.stable", format!("v1/mutual_rooms?user_id={}", bob.id), "joined"),
        ("uk.tcpip.msc4133", format!("unstable/uk.tcpip.msc4133/profile/{}/displayname", bob.id), "displayname"),
    ] {
        assert_eq!(flags[flag], true, "{flag}");
        assert!(!alice.get(&format!("/_matrix/client/{path}")).ok()[key].is_null(), "{path}");
    }
}

#[test]
fn well_known_publishes_only_what_is_configured() {
    let (silent, daemon) = (
        Daemon::start(),
        Daemon::with("discovery = { base_url = 'https://hs.example', admin_email = 'a@example.org' }"),
    );
    for (path, expected) in [
        (
            "/.well-known/matrix/client",
            json!({"m.homeserver": {"base_url": "https://hs.example"}, "org.matrix.msc3814": true}),
        ),
        (
            "/.well-known/matrix/support",
            json!({"contacts": [{"role": "m.role.admin", "email_address": "a@example.org"}]}),
        ),
    ] {
        silent.anonymous().get(path).refused(404, "M_NOT_FOUND");
        assert_eq!(daemon.anonymous().get(path).ok(), expected);
    }
}

#[test]
fn what_needs_an_outside_service_is_refused_with_the_specs_error() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    for path in ["/_matrix/client/v1/auth_metadata", "/login/sso/redirect?redirectUrl=x", "/login/sso/redirect/idp"] {
        alice.get(path).refused(404, "M_UNRECOGNIZED");
    }
    alice.get("/.well-known/matrix/policy_server").refused(404, "M_NOT_FOUND");
    for purpose in ["register", "account/password", "account/3pid"] {
        for medium in ["email", "msisdn"] {
            let path = format!("/{purpose}/{medium}/requestToken");
            alice.post(&path, json!({})).refused(400, "M_THREEPID_MEDIUM_NOT_SUPPORTED");
        }
    }
    let proof = json!({"client_secret": "s", "sid": "1", "id_server": "id.test", "id_access_token": "t"});
    alice.post("/account/3pid", json!({"three_pid_creds": proof})).refused(403, "M_THREEPID_AUTH_FAILED");
    alice.post("/account/3pid/add", proof.clone()).refused(400, "M_THREEPID_AUTH_FAILED");
    alice.post("/account/3pid/bind", proof).refused(400, "M_SERVER_NOT_TRUSTED");
}
