//! What keeps abuse out of the whole server: lists of servers, policy lists, and an admin's exceptions.

use serde_json::{Value, json};

use super::{start, start_with};
use crate::support::{Daemon, Reply, User, bodies, eventually};

fn public_room(creator: &User) -> String {
    creator.create_room(json!({"preset": "public_chat"}))
}

fn invite(inviter: &User, invitee: &User) -> Reply {
    inviter.post(&format!("/rooms/{}/invite", inviter.create_room(json!({}))), json!({"user_id": invitee.id}))
}

fn invites(user: &User) -> usize {
    user.sync(&Value::Null)["rooms"]["invite"].as_object().map_or(0, |rooms| rooms.len())
}

fn join(user: &User, room: &str, via: &Daemon) -> Reply {
    user.post(&format!("/join/{room}?via={}", via.name), json!({}))
}

/// The path that downloads what `user` has uploaded.
fn upload(user: &User) -> String {
    let uri = user.post("/_matrix/media/v3/upload", json!("a file")).ok()["content_uri"].take();
    uri.as_str().unwrap().replace("mxc://", "/_matrix/client/v1/media/download/")
}

fn ban(keeper: &User, list: &str, subject: &str, entity: &str) -> String {
    let rule = json!({"entity": entity, "recommendation": "m.ban", "reason": "spam"});
    let sent = keeper.put(&format!("/rooms/{list}/state/m.policy.rule.{subject}/rule"), rule).ok();
    sent["event_id"].as_str().unwrap().to_owned()
}

/// Has `daemon` follow a new list of `keeper`, who is on `host`.
fn follow(daemon: &Daemon, keeper: &User, host: &Daemon) -> String {
    let list = keeper.create_room(json!({"preset": "public_chat", "room_alias_name": "bans"}));
    daemon.reload(&format!("moderation.policy_lists = ['#bans:{}']", host.name));
    let members = || keeper.get(&format!("/rooms/{list}/joined_members")).ok().to_string();
    eventually("the server joins the list", members, |members| members.contains("@_server:"));
    list
}

#[test]
fn a_server_that_is_shut_out_gets_and_gives_nothing_until_it_is_let_in_again() {
    let (home, other) = (Daemon::start(), Daemon::start());
    let (alice, mallory) = (home.register("alice"), other.register("mallory"));
    let (ours, theirs, file) = (public_room(&alice), public_room(&mallory), upload(&mallory));
    invite(&mallory, &alice).ok();
    alice.get(&file).ok();
    for (shut, open) in [
        ("federation.enabled = false".to_owned(), "federation.enabled = true"),
        (format!("federation.deny_servers = ['{}']", other.name), "federation.deny_servers = []"),
        ("federation.allow_servers = ['*.example.org']".to_owned(), "federation.allow_servers = ['*']"),
    ] {
        home.reload(&shut);
        assert_eq!(invites(&alice), 0, "{shut}");
        invite(&alice, &mallory).refused(403, "M_FORBIDDEN");
        alice.get(&file).refused(404, "M_NOT_FOUND");
        let statuses = [invite(&mallory, &alice), join(&mallory, &ours, &home), join(&alice, &theirs, &other)];
        assert!(statuses.iter().all(|reply| reply.status != 200), "{shut}");
        home.reload(open);
        assert_eq!(invites(&alice), 1, "{open}");
    }
    join(&alice, &theirs, &other).ok();
}

#[test]
fn a_denied_servers_messages_are_hidden_when_another_relays_them_and_its_state_stays() {
    let (mut home, host, denied) = (Daemon::start(), Daemon::start(), Daemon::start());
    let (alice, bob, mallory) = (home.register("alice"), host.register("bob"), denied.register("mallory"));
    let room = bob
        .create_room(json!({"preset": "public_chat", "power_level_content_override": {"events": {"m.room.topic": 0}}}));
    alice.join(&room, &bob);
    home.reload(&format!("federation.deny_servers = ['{}']", denied.name));
    mallory.join(&room, &bob);
    mallory.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "changed"})).ok();
    mallory.say(&room, "spam");
    bob.await_message(&room, "spam");
    bob.say(&room, "ham");
    alice.await_message(&room, "ham");
    let state = |user: &User| {
        let events = user.get(&format!("/rooms/{room}/state")).ok();
        crate::support::strings(&super::column(&events, "event_id"))
    };
    eventually("the states agree", || state(&alice), |ours| *ours == state(&bob));
    assert_eq!(bodies(&alice.history(&room)), ["ham"]);
    home.stop();
    home.outcome("check");
}

#[test]
fn a_rule_in_another_servers_list_stops_a_wave_and_its_redaction_lifts_the_ban() {
    let (mut home, host, spam) = (Daemon::start(), Daemon::start(), Daemon::start());
    let (alice, keeper) = (home.register("alice"), host.register("keeper"));
    let [first, second] = ["spam1", "spam2"].map(|name| spam.register(name));
    let (list, room) = (follow(&home, &keeper, &host), public_room(&alice));
    invite(&first, &alice).ok();
    invite(&keeper, &alice).ok();
    let rule = ban(&keeper, &list, "user", "@spam?:*");
    eventually("the open invite is hidden", || invites(&alice), |count| *count == 1);
    home.restart();
    invite(&second, &alice).refused(403, "M_FORBIDDEN");
    join(&second, &room, &home).refused(403, "M_FORBIDDEN");
    join(&spam.register("innocent"), &room, &home).ok();

    keeper.put(&format!("/rooms/{list}/redact/{rule}/1"), json!({})).ok();
    eventually("the invite is back", || invites(&alice), |count| *count == 2);
    join(&second, &room, &home).ok();
}

#[test]
fn a_list_bans_servers_rooms_and_local_users_at_once_but_no_admin() {
    let ((home, admin), other) = (start(), Daemon::start());
    let (alice, bob, mallory) = (home.register("alice"), home.register("bob"), other.register("mallory"));
    let (list, room, theirs, own) = (follow(&home, &admin, &home), public_room(&bob), upload(&mallory), upload(&bob));
    alice.get(&theirs).ok();

    ban(&admin, &list, "room", &room);
    join(&alice, &room, &home).refused(403, "M_FORBIDDEN");
    ban(&admin, &list, "server", "*");
    alice.get(&theirs).refused(404, "M_NOT_FOUND");
    invite(&mallory, &alice).refused(403, "M_FORBIDDEN");
    invite(&bob, &alice).ok();
    ban(&admin, &list, "user", "*");
    invite(&bob, &alice).refused(403, "M_FORBIDDEN");
    alice.get(&own).refused(404, "M_NOT_FOUND");
    bob.post("/_matrix/media/v3/upload", json!("more")).refused(403, "M_FORBIDDEN");
    invite(&admin, &alice).ok();
    assert_eq!(invites(&alice), 1);

    home.reload("moderation.policy_lists = []");
    alice.get(&own).ok();
    join(&alice, &room, &home).ok();
}

#[test]
fn publishing_can_be_kept_to_admins() {
    let (daemon, admin) = start_with("rooms.publishers = 'admins'");
    let alice = daemon.register("alice");
    let room = public_room(&alice);
    let path = format!("/directory/list/room/{room}");
    alice.put(&path, json!({"visibility": "public"})).refused(403, "M_FORBIDDEN");
    alice.post("/createRoom", json!({"visibility": "public"})).ok();
    assert_eq!(alice.get("/publicRooms").ok()["chunk"], json!([]));
    admin.create_room(json!({"visibility": "public"}));
    assert_eq!(alice.get("/publicRooms").ok()["chunk"].as_array().unwrap().len(), 1);
}

#[test]
fn deactivating_a_spammer_withdraws_their_invites_here_and_elsewhere() {
    let ((home, admin), other) = (start(), Daemon::start());
    let (spammer, alice, bob, carol) =
        (home.register("spammer"), home.register("alice"), home.register("bob"), other.register("carol"));
    invite(&spammer, &alice).ok();
    invite(&spammer, &carol).ok();
    // Here the spammer has no power to take an invite back.
    let room = bob.create_room(json!({"preset": "public_chat", "power_level_content_override": {"invite": 0}}));
    spammer.join(&room, &bob);
    spammer.post(&format!("/rooms/{room}/invite"), json!({"user_id": alice.id})).ok();
    invite(&bob, &alice).ok();
    assert_eq!([invites(&alice), invites(&carol)], [3, 1]);
    admin.admin("POST", &format!("v1/deactivate/{}", spammer.id), json!({})).ok();
    eventually("the invites end", || [invites(&alice), invites(&carol)], |counts| *counts == [1, 0]);
}

#[test]
fn a_bot_can_be_freed_from_rate_limits_and_limits_change_without_a_restart() {
    let (daemon, admin) = start();
    let (bot, alice) = (daemon.register("bot"), daemon.register("alice"));
    let (rooms, path) = ([&bot, &alice].map(public_room), format!("v1/users/{}/override_ratelimit", bot.id));
    let is_limited = |user: &User, room: &str| (0..400).any(|_| user.send(room, "x.note", json!({})).status == 429);
    assert_eq!(admin.look(&path), json!({}));
    assert_eq!(admin.admin("POST", &path, json!({})).ok(), json!({"messages_per_second": 0, "burst_count": 0}));
    admin.admin("POST", &path, json!({"burst_count": -1})).refused(400, "M_BAD_JSON");
    daemon.reload("rate_limits.enabled = true");
    assert!(!is_limited(&bot, &rooms[0]) && is_limited(&alice, &rooms[1]));
    admin.admin("DELETE", &path, Value::Null).ok();
    assert!(is_limited(&bot, &rooms[0]));
}
