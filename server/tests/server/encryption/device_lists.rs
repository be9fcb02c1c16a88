//! Whose devices a client is told to follow.

use serde_json::{Value, json};

use super::{await_listed, device_keys, query, upload};
use crate::support::{Daemon, Peer, User, eventually, strings};

fn public_room(creator: &User) -> String {
    creator.create_room(json!({"preset": "public_chat"}))
}

fn leave(user: &User, room: &str) {
    user.post(&format!("/rooms/{room}/leave"), json!({})).ok();
}

#[test]
fn a_user_is_followed_from_the_first_shared_room_to_the_last() {
    let daemon = Daemon::start();
    let [alice, bob, stranger] = ["alice", "bob", "stranger"].map(|name| daemon.register(name));
    let (first, second) = (public_room(&alice), public_room(&alice));
    public_room(&stranger);
    let start = alice.sync(&Value::Null);
    bob.join(&first, &alice);
    bob.join(&second, &alice);
    let joined = await_listed(&alice, &start, "changed", &bob.id);

    upload(&stranger, "key");
    upload(&bob, "key");
    let changed = await_listed(&alice, &joined, "changed", &bob.id);
    let [from, to] = [&joined, &changed].map(|sync| sync["next_batch"].as_str().unwrap());
    leave(&bob, &first);
    assert_eq!(alice.sync(&changed)["device_lists"], Value::Null);
    assert_eq!(alice.get(&format!("/keys/changes?from={from}&to={to}")).ok(), json!({"changed": [bob.id], "left": []}));

    leave(&bob, &second);
    assert_eq!(alice.sync(&joined)["device_lists"], json!({"left": [bob.id]}));
}

#[test]
fn keys_that_are_acknowledged_are_in_the_next_sync_of_others() {
    let daemon = Daemon::start();
    let [alice, bob] = ["alice", "bob"].map(|name| daemon.register(name));
    bob.join(&public_room(&alice), &alice);
    let before = alice.sync(&Value::Null);
    upload(&bob, "key");
    assert_eq!(alice.sync(&before)["device_lists"], json!({"changed": [bob.id]}));
}

#[test]
fn old_changes_are_pruned_and_a_token_from_before_them_misses_nobody() {
    let mut daemon = Daemon::start();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| daemon.register(name));
    let room = public_room(&alice);
    bob.join(&room, &alice);
    carol.join(&room, &alice);
    let before = [&alice, &bob].map(|user| user.sync(&Value::Null));
    upload(&carol, "key");
    (0..100).for_each(|number| upload(&bob, &format!("key{number}")));
    let records = |daemon: &mut Daemon| -> u32 {
        daemon.stop();
        daemon.outcome("check").split(' ').find_map(|word| word.parse().ok()).unwrap()
    };
    let unpruned = records(&mut daemon);

    let pruned = || {
        daemon.restart();
        // It starts the daily round, which otherwise comes an hour after a start.
        daemon.reload("");
        std::thread::sleep(std::time::Duration::from_millis(200));
        records(&mut daemon)
    };
    eventually("99 rows leave the room's log, and 99 leave bob's", pruned, |left| *left <= unpruned - 198);
    daemon.restart();
    for (user, before) in [&alice, &bob].into_iter().zip(before) {
        assert_eq!(user.sync(&before)["device_lists"], json!({"changed": [bob.id, carol.id]}));
    }
}

#[test]
fn a_user_who_comes_back_hears_of_an_invitee_who_changed_meanwhile() {
    let daemon = Daemon::start();
    let [alice, bob, guest] = ["alice", "bob", "guest"].map(|name| daemon.register(name));
    let room = public_room(&alice);
    bob.join(&room, &alice);
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": guest.id})).ok();
    let before = bob.sync(&Value::Null);
    leave(&bob, &room);
    upload(&guest, "key");
    bob.join(&room, &alice);
    assert!(bob.sync(&before)["device_lists"]["changed"].as_array().unwrap().contains(&json!(guest.id)));
}

#[test]
fn a_user_is_followed_while_invited_on_either_server() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let alice = one.register("alice");
    for guest in [one.register("bob"), two.register("carol")] {
        let room = alice.create_room(json!({}));
        let start = alice.sync(&Value::Null);
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": guest.id})).ok();
        let invited = await_listed(&alice, &start, "changed", &guest.id);
        upload(&guest, "key");
        let changed = await_listed(&alice, &invited, "changed", &guest.id);

        let outside = guest.sync(&Value::Null);
        leave(&guest, &room);
        await_listed(&alice, &changed, "left", &guest.id);
        assert_eq!(guest.sync(&outside)["device_lists"]["left"], Value::Null);
    }
}

#[test]
fn a_user_who_left_and_was_invited_back_between_two_syncs_has_changed() {
    let daemon = Daemon::start();
    let [alice, bob] = ["alice", "bob"].map(|name| daemon.register(name));
    let room = public_room(&alice);
    bob.join(&room, &alice);
    let before = alice.sync(&Value::Null);
    leave(&bob, &room);
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
    assert_eq!(alice.sync(&before)["device_lists"], json!({"changed": [bob.id]}));
}

#[test]
fn someone_who_left_learns_nothing_of_those_who_came_later() {
    let daemon = Daemon::start();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| daemon.register(name));
    let room = public_room(&alice);
    let outside = bob.sync(&Value::Null);
    bob.join(&room, &alice);
    let inside = bob.sync(&outside);
    assert!(strings(&inside["device_lists"]["changed"]).contains(&alice.id));
    leave(&bob, &room);
    carol.join(&room, &alice);
    assert_eq!(bob.sync(&inside)["device_lists"], json!({"left": [alice.id]}));
}

#[test]
fn someone_who_left_stops_following_the_members_of_that_time_though_their_server_was_away() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let [alice, dave, erin] = ["alice", "dave", "erin"].map(|name| one.register(name));
    let [bob, carol] = ["bob", "carol"].map(|name| two.register(name));
    let room = public_room(&alice);
    dave.join(&room, &alice);
    bob.join(&room, &alice);
    bob.get(&format!("/rooms/{room}/members")).ok();
    let inside = bob.sync(&Value::Null);
    leave(&bob, &room);
    let members = || alice.get(&format!("/rooms/{room}/joined_members")).ok()["joined"].take();
    eventually("the leave arrives", members, |members| members[&bob.id].is_null());
    leave(&dave, &room);
    erin.join(&room, &alice);
    carol.join(&room, &alice);
    assert_eq!(bob.sync(&inside)["device_lists"]["left"], json!([alice.id, dave.id]));
}

#[test]
fn a_user_in_no_room_hears_of_their_own_new_device() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let start = alice.sync(&Value::Null);
    daemon.log_in("alice");
    assert_eq!(alice.sync(&start)["device_lists"], json!({"changed": [alice.id]}));
}

#[test]
fn a_change_made_during_an_outage_reaches_the_other_server() {
    let (mut one, mut two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = public_room(&alice);
    bob.join(&room, &alice);
    alice.say(&room, "settled");
    bob.await_message(&room, "settled");
    let before = bob.sync(&Value::Null);
    two.kill();
    upload(&alice, "new");
    one.restart();
    two.restart();
    await_listed(&bob, &before, "changed", &alice.id);
    assert_eq!(query(&bob, &alice.id)["device_keys"][&alice.id][&alice.device], device_keys(&alice, "new"));
}

#[test]
fn a_peer_gets_a_chain_of_updates_from_when_it_shares_a_room() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
    let room = public_room(&alice);
    upload(&alice, "before");
    let update = |fits: &dyn Fn(&Value) -> bool| {
        peer.await_received("edus", |edu| edu["edu_type"] == "m.device_list_update" && fits(&edu["content"]))["content"]
            .take()
    };
    peer.join(&daemon, &room, "bob");
    let first = update(&|update| update["keys"] == device_keys(&alice, "before"));
    alice.post("/logout", json!({})).ok();
    let second = update(&|update| update["deleted"] == true);
    assert_eq!((&second["prev_id"], &second["device_id"]), (&json!([first["stream_id"]]), &json!(alice.device)));

    carol.join(&room, &alice);
    assert_eq!(update(&|update| update["user_id"] == *carol.id)["device_id"], *carol.device);
}

#[test]
fn a_peer_is_believed_only_about_its_own_users() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
    let room = public_room(&alice);
    carol.join(&room, &alice);
    let bob = peer.join(&daemon, &room, "bob").user;
    for kind in ["m.device_list_update", "m.signing_key_update"] {
        let before = alice.sync(&Value::Null);
        let edu =
            |user: &String| json!({"edu_type": kind, "content": {"user_id": user, "device_id": "D", "stream_id": 1}});
        peer.push(&daemon, &[], &[&carol.id, &peer.user("outsider"), &bob].map(edu)).ok();
        assert_eq!(alice.sync(&before)["device_lists"], json!({"changed": [bob]}));
    }
}

#[test]
fn the_first_word_of_a_device_is_news_only_if_it_has_keys() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let bob = peer.join(&daemon, &public_room(&alice), "bob").user;
    for (field, value, news) in [
        ("device_display_name", json!("Phone"), false),
        ("keys", json!({}), true),
        ("deleted", json!(true), true),
        ("prev_id", json!([1]), true),
    ] {
        let before = alice.sync(&Value::Null);
        let mut content = json!({"user_id": bob, "device_id": "D", "stream_id": 2, "prev_id": []});
        content[field] = value;
        peer.push(&daemon, &[], &[json!({"edu_type": "m.device_list_update", "content": content})]).ok();
        assert_eq!(alice.sync(&before)["device_lists"]["changed"] == json!([bob]), news, "{field}");
    }
}
