//! Locked, suspended and guest accounts.

use serde_json::{Value, json};

use super::{SHARED_SECRET, WHOAMI};
use crate::support::{Daemon, User, eventually};

fn admin_path(action: &str, user: &str) -> String {
    format!("/_matrix/client/v1/admin/{action}/{user}")
}

#[test]
fn a_locked_account_can_only_log_out_and_keeps_its_sessions() {
    let daemon = Daemon::with(SHARED_SECRET);
    let (admin, alice, other) = (daemon.register_admin("root"), daemon.register("alice"), daemon.log_in("alice"));
    let path = admin_path("lock", &alice.id);
    admin.put(&path, json!({"locked": true})).ok();
    assert_eq!(admin.get(&path).ok(), json!({"locked": true}));
    assert_eq!(alice.get("/sync").refused(401, "M_USER_LOCKED")["soft_logout"], true);
    daemon.anonymous().post("/login", alice.password("secret")).refused(401, "M_USER_LOCKED");
    other.post("/logout", json!({})).ok();
    admin.put(&path, json!({"locked": false})).ok();
    alice.get(WHOAMI).ok();
}

#[test]
fn a_suspended_account_reads_leaves_and_takes_back_its_own_words_but_no_more() {
    let daemon = Daemon::with(SHARED_SECRET);
    let (admin, alice) = (daemon.register_admin("root"), daemon.register("alice"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    admin.join(&room, &alice);
    let (own, others) = (alice.say(&room, "mine"), admin.say(&room, "theirs"));
    admin.put(&admin_path("suspend", &alice.id), json!({"suspended": true})).ok();
    assert_eq!(admin.get(&admin_path("suspend", &alice.id)).ok(), json!({"suspended": true}));

    let alice = daemon.log_in("alice");
    for refused in [
        alice.send(&room, "m.room.message", json!({"body": "no"})),
        alice.put(&format!("/rooms/{room}/redact/{others}/1"), json!({})),
        alice
            .put(&format!("/rooms/{room}/state/m.room.member/@new:elsewhere.invalid"), json!({"membership": "invite"})),
        alice.put(&format!("/profile/{}/displayname", alice.id), json!({"displayname": "New"})),
        alice.post("/createRoom", json!({})),
        alice.post(&format!("/join/{room}"), json!({})),
    ] {
        refused.refused(403, "M_USER_SUSPENDED");
    }
    alice.await_message(&room, "theirs");
    alice.put(&format!("/rooms/{room}/redact/{own}/2"), json!({})).ok();
    alice.post(&format!("/rooms/{room}/leave"), json!({})).ok();
}

#[test]
fn only_admins_moderate_and_never_each_other() {
    let daemon = Daemon::with(SHARED_SECRET);
    let (admin, second, alice) =
        (daemon.register_admin("root"), daemon.register_admin("second"), daemon.register("alice"));
    let nobody = format!("@nobody:{}", daemon.name);
    for (asker, target, status, code) in [
        (&alice, &*nobody, 403, "M_FORBIDDEN"),
        (&admin, &second.id, 403, "M_FORBIDDEN"),
        (&admin, &nobody, 404, "M_NOT_FOUND"),
        (&admin, "@alice:elsewhere.invalid", 400, "M_INVALID_PARAM"),
    ] {
        asker.get(&admin_path("suspend", target)).refused(status, code);
        asker.put(&admin_path("lock", target), json!({"locked": true})).refused(status, code);
    }
    admin.put(&admin_path("lock", &admin.id), json!({"locked": true})).refused(403, "M_FORBIDDEN");

    alice.get(&format!("/admin/whois/{}", admin.id)).refused(403, "M_FORBIDDEN");
    for asker in [&alice, &admin] {
        let look = || asker.get(&format!("/admin/whois/{}", alice.id)).ok();
        eventually("alice is seen", look, |who| {
            who["devices"][&alice.device]["sessions"][0]["connections"][0]["ip"] == "127.0.0.1"
        });
    }
    let moderation = |user: &User| user.get("/capabilities").ok()["capabilities"]["m.account_moderation"].take();
    assert_eq!((moderation(&admin), moderation(&alice)), (json!({"lock": true, "suspend": true}), Value::Null));
}

fn guest(daemon: &Daemon) -> User {
    daemon.anonymous().with_session(&daemon.anonymous().post("/register?kind=guest", json!({})).ok())
}

#[test]
fn a_guest_is_in_a_room_only_while_it_admits_guests() {
    let daemon = Daemon::with("registration.guests = true");
    let (alice, guest) = (daemon.register("alice"), guest(&daemon));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let set = |access: &str| {
        alice.put(&format!("/rooms/{room}/state/m.room.guest_access"), json!({"guest_access": access})).ok()
    };
    let member = |user: &User| format!("/rooms/{room}/state/m.room.member/{}", user.id);
    guest.post(&format!("/rooms/{room}/join"), json!({})).refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    guest.put(&member(&guest), json!({"membership": "join"})).refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    set("can_join");
    guest.join(&room, &alice);
    guest.say(&room, "hello");
    assert!(guest.sync(&Value::Null)["rooms"]["join"][&room].is_object());
    set("forbidden");
    eventually("the guest is out", || alice.get(&member(&guest)).ok(), |member| member["membership"] == "leave");
    assert_eq!(alice.get(&member(&alice)).ok()["membership"], "join");
}

#[test]
fn a_guest_has_few_endpoints_and_no_password_until_they_upgrade() {
    let daemon = Daemon::with("registration.guests = true");
    let (guest, other) = (guest(&daemon), guest(&daemon));
    assert_eq!(guest.get(WHOAMI).ok()["is_guest"], true);
    guest.put(&format!("/profile/{}/displayname", guest.id), json!({"displayname": "Visitor"})).ok();
    guest
        .put(&format!("/profile/{}/avatar_url", guest.id), json!({"avatar_url": "mxc://a/b"}))
        .refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    guest.post("/createRoom", json!({})).refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    daemon.anonymous().post("/login", guest.password("")).refused(403, "M_FORBIDDEN");
    guest
        .call("DELETE", &format!("/devices/{}", guest.device), json!({"auth": guest.password("")}))
        .refused(401, "M_FORBIDDEN");

    let name = guest.id[1..].split(':').next().unwrap();
    let upgrade = |token: &str| {
        let body = json!({"username": name, "password": "secret", "guest_access_token": token, "auth": {"type": "m.login.dummy"}});
        daemon.anonymous().post("/register", body)
    };
    upgrade(&other.token).refused(403, "M_FORBIDDEN");
    assert_eq!(upgrade(&guest.token).ok()["user_id"], guest.id);
    daemon.log_in(name).create_room(json!({}));
    upgrade(&guest.token).refused(403, "M_FORBIDDEN");
}

#[test]
fn few_routes_are_open_to_locked_accounts_and_none_that_reaches_others_to_suspended_ones() {
    let routes = weft_server::routes().iter().filter(|(_, path, _)| path.starts_with("/_matrix/client/v3/"));
    let routes = Vec::from_iter(routes.map(|(method, path, callers)| (format!("{method} {}", &path[18..]), *callers)));
    let open_to_locked = Vec::from_iter(routes.iter().filter(|(_, callers)| callers.locked).map(|(route, _)| route));
    assert_eq!(open_to_locked, ["POST /logout", "POST /logout/all"]);
    for start in ["POST /createRoom", "POST /join/", "POST /knock/", "PUT /profile/", "PUT /directory/"] {
        let mut found = routes.iter().filter(|(route, _)| route.starts_with(start)).peekable();
        assert!(found.peek().is_some() && found.all(|(_, callers)| !callers.suspended), "{start}");
    }
}
