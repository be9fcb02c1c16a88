//! Subscriptions to threads: their routes, what they notify of, and how other devices hear of them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{pair, sliding::Slider, sync_with, woken_by};
use crate::support::{Daemon, User, encoded};

const EXTENSION: &str = "io.element.msc4308.thread_subscriptions";
const CHANGES: &str = "/_matrix/client/unstable/io.element.msc4308/thread_subscriptions";
const RULES: &str = "/pushrules/global/postcontent";

fn path(room: &str, root: &str) -> String {
    format!("/_matrix/client/unstable/io.element.msc4306/rooms/{room}/thread/{}/subscription", encoded(root))
}

fn reply(user: &User, room: &str, root: &str, body: &str) -> Value {
    let content =
        json!({"msgtype": "m.text", "body": body, "m.relates_to": {"rel_type": "m.thread", "event_id": root}});
    user.send(room, "m.room.message", content).ok()["event_id"].take()
}

#[test]
fn only_a_reply_since_an_unsubscription_subscribes_automatically() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let (root, other) = (alice.say(&room, "root"), alice.say(&room, "other"));
    let (thread, early) = (path(&room, &root), reply(&alice, &room, &root, "early"));
    bob.get(&thread).refused(404, "M_NOT_FOUND");
    bob.put(&path(&room, "$none"), json!({})).refused(404, "M_NOT_FOUND");
    daemon.register("outsider").put(&thread, json!({})).refused(404, "M_NOT_FOUND");
    for cause in [json!(root), reply(&alice, &room, &other, "elsewhere")] {
        bob.put(&thread, json!({"automatic": cause})).refused(400, "IO.ELEMENT.MSC4306.M_NOT_IN_THREAD");
    }
    bob.put(&thread, json!({"automatic": early})).ok();
    assert_eq!(bob.get(&thread).ok(), json!({"automatic": true}));
    bob.call("DELETE", &thread, Value::Null).ok();
    daemon.restart();
    bob.put(&thread, json!({"automatic": early})).refused(409, "IO.ELEMENT.MSC4306.M_CONFLICTING_UNSUBSCRIPTION");
    bob.get(&thread).refused(404, "M_NOT_FOUND");
    let late = reply(&alice, &room, &root, "late");
    for body in [json!({"automatic": late}), json!({}), json!({"automatic": late})] {
        bob.put(&thread, body).ok();
    }
    assert_eq!(bob.get(&thread).ok(), json!({"automatic": false}));
}

#[test]
fn replies_notify_by_subscription_once_the_user_has_had_one() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let (followed, other) = (bob.say(&room, "followed"), bob.say(&room, "other"));
    let count = |sync: &Value| sync["rooms"]["join"][&room]["unread_notifications"]["notification_count"].clone();
    for (root, body) in [(&followed, "one"), (&other, "two"), (&other, "three"), (&other, "for bob")] {
        reply(&alice, &room, root, body);
    }
    let first = bob.sync(&Value::Null);
    assert_eq!(count(&first), 4);
    bob.put(&path(&room, &followed), json!({})).ok();
    bob.put(&format!("/pushrules/global/room/{room}"), json!({"actions": []})).ok();
    let second = bob.sync(&first);
    assert_eq!(count(&second), 2, "the subscription and the mention outrank the muting");
    let unsubscribe = || drop(bob.call("DELETE", &path(&room, &followed), Value::Null).ok());
    assert_eq!(count(&woken_by(|| sync_with(&bob, &second, "timeout=60000"), unsubscribe)), 1);

    let rule = format!("{RULES}/.io.element.msc4306.rule.unsubscribed_thread");
    bob.put(&format!("{rule}/enabled"), json!({"enabled": false})).ok();
    bob.call("DELETE", &format!("/pushrules/global/room/{room}"), Value::Null).ok();
    assert_eq!((count(&bob.sync(&Value::Null)), &bob.get(&rule).ok()["enabled"]), (json!(4), &json!(false)));
    bob.call("DELETE", &rule, Value::Null).refused(400, "M_INVALID_PARAM");
    assert_eq!(bob.put(&format!("{RULES}/own"), json!({"actions": [], "conditions": []})).status, 400);
}

#[test]
fn changes_wake_a_sliding_sync_and_those_past_its_limit_are_paged_back_to() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let roots = [0, 1, 2, 3, 4, 5].map(|number| alice.say(&room, &format!("root {number}")));
    let (request, mut slider) =
        (json!({"extensions": {EXTENSION: {"enabled": true, "limit": 2}}}), Slider::new(&alice, "a"));
    assert_eq!(slider.next(request.clone())["extensions"], json!({}));
    let subscribe = |root: &String| drop(alice.put(&path(&room, root), json!({})).ok());
    let first =
        woken_by(|| slider.poll(request.clone(), 60_000), || subscribe(&roots[0]))["extensions"][EXTENSION].take();
    assert_eq!(
        (&first["subscribed"][&room][&roots[0]]["automatic"], &first["prev_batch"]),
        (&json!(false), &Value::Null)
    );

    let to = slider.pos.clone();
    roots[1..].iter().for_each(subscribe);
    alice.call("DELETE", &path(&room, &roots[1]), Value::Null).ok();
    let latest = slider.next(request)["extensions"][EXTENSION].take();
    let subscribed = |page: &Value| BTreeSet::from_iter(page["subscribed"][&room].as_object().unwrap().keys().cloned());
    assert_eq!(subscribed(&latest), [roots[5].clone()].into());
    assert!(
        latest["unsubscribed"][&room][&roots[1]]["bump_stamp"].as_u64()
            > latest["subscribed"][&room][&roots[5]]["bump_stamp"].as_u64()
    );
    let back =
        |from: &Value| alice.get(&format!("{CHANGES}?dir=b&limit=2&to={to}&from={}", from.as_str().unwrap())).ok();
    let page = back(&latest["prev_batch"]);
    assert_eq!(subscribed(&page), roots[3..5].iter().cloned().collect());
    let last = back(&page["end"]);
    assert_eq!((subscribed(&last), &last["end"]), ([roots[2].clone()].into(), &Value::Null));
    for query in ["dir=f", "dir=b&limit=0", "dir=b&from=x", "dir=b&to=x"] {
        alice.get(&format!("{CHANGES}?{query}")).refused(400, "M_INVALID_PARAM");
    }
}

#[test]
fn subscriptions_go_with_their_room_and_with_their_account() {
    let mut daemon = Daemon::with("registration.shared_secret = 'shared'");
    let (admin, (alice, bob, room)) = (daemon.register_admin("root"), pair(&daemon, &daemon));
    let kept = alice.create_room(json!({}));
    for (user, room) in [(&alice, &room), (&alice, &kept), (&bob, &room)] {
        user.put(&path(room, &alice.say(room, "root")), json!({})).ok();
    }
    admin.post(&format!("/_synapse/admin/v1/deactivate/{}", bob.id), json!({})).ok();
    admin
        .put(&format!("/_synapse/admin/v2/users/{}", bob.id), json!({"deactivated": false, "password": "secret"}))
        .ok();
    assert_eq!(daemon.log_in("bob").get(&format!("{CHANGES}?dir=b")).ok(), json!({}));
    admin.call("DELETE", &format!("/_synapse/admin/v1/rooms/{room}"), json!({})).ok();
    let left = alice.get(&format!("{CHANGES}?dir=b")).ok()["subscribed"].take();
    assert_eq!(Vec::from_iter(left.as_object().unwrap().keys()), [&kept]);
    daemon.stop();
    daemon.outcome("check");
}
