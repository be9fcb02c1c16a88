//! The first versions of `/invite`, `/send_join` and `/send_leave`, in both directions.

use serde_json::{Value, json};
use weft_event::Unverified;
use weft_store::version;

use super::{
    VERSIONS,
    ancient::{Ancient, FIRST},
    check, public_room,
};
use crate::support::{Daemon, Peer, encoded};

#[test]
fn a_user_joins_the_oldest_kind_of_room_through_a_server_that_has_only_the_first_routes() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), Ancient::new(&peer));
    room.admit(&alice);

    let join = peer.heard(&format!("{FIRST}/send_join")).remove(0);
    let id = join.json["event_id"].as_str().unwrap();
    assert!(id.ends_with(&daemon.name) && join.path.ends_with(id), "{join:?}");
    assert_eq!(alice.get(&format!("/rooms/{}/state", room.id)).ok().as_array().unwrap().len(), 6);
    let said = alice.say(&room.id, "anyone?");
    assert_eq!(peer.await_received("pdus", |pdu| pdu["event_id"] == said)["prev_events"][0][0], id);
    alice.put(&format!("/rooms/{}/state/m.room.topic", room.id), json!({"topic": "mine"})).refused(403, "M_FORBIDDEN");
    check(daemon);
}

#[test]
fn an_invite_comes_and_is_declined_by_the_first_routes() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), Ancient::new(&peer));
    let invite = room.draft(&peer.user("admin"), "m.room.member", &alice.id, json!({"membership": "invite"}));
    let mut invite = peer.sign("1", invite);
    let name =
        json!({"type": "m.room.name", "state_key": "", "sender": peer.user("admin"), "content": {"name": "Old"}});
    invite.json["unsigned"] = json!({"invite_room_state": [name]});
    let path = format!("/v1/invite/{}/{}", encoded(&room.id), encoded(&invite.id));
    let answer = peer.call(&daemon, "PUT", &path, invite.json).ok();
    assert!(answer[0] == 200 && answer[1]["event"]["signatures"][&daemon.name].is_object(), "{answer}");
    assert_eq!(alice.sync(&Value::Null)["rooms"]["invite"][&room.id]["invite_state"]["events"][0], name);

    room.offer("leave", &alice);
    peer.answer(&format!("{FIRST}/send_leave"), |_| (200, json!([200, {}])));
    alice.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    assert_eq!(peer.heard(&format!("{FIRST}/send_leave"))[0].json["content"]["membership"], "leave");
}

#[test]
fn an_invite_is_declined_with_no_server_to_hear_it() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), Ancient::new(&peer));
    let invite = room.draft(&peer.user("admin"), "m.room.member", &alice.id, json!({"membership": "invite"}));
    let invite = peer.sign("1", invite);
    peer.call(&daemon, "PUT", &format!("/v1/invite/{}/{}", encoded(&room.id), encoded(&invite.id)), invite.json).ok();
    let invited = alice.sync(&Value::Null);
    alice.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    assert!(alice.sync(&invited)["rooms"]["leave"][&room.id].is_object());
}

#[test]
fn an_invite_goes_by_the_first_route_only_from_a_room_of_version_1_or_2() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, signer, route) = (daemon.register("alice"), peer.signer.clone(), format!("{FIRST}/invite"));
    peer.answer(&route, move |heard| {
        let rules = version::rules(&"1".parse().unwrap()).unwrap();
        let invite = Unverified::parse(&serde_json::value::to_raw_value(&heard.json).unwrap(), &rules).unwrap();
        (200, json!([200, {"event": signer.countersign(invite.claims(), &rules).unwrap().json}]))
    });
    let invite = |room: &str| alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": peer.user("bob")}));
    assert_ne!(invite(&public_room(&alice, "3")).status, 200);
    assert!(peer.heard(&route).is_empty());
    for version in VERSIONS {
        let room = public_room(&alice, version);
        invite(&room).ok();
        let preview = peer.heard(&route).pop().unwrap().json["unsigned"]["invite_room_state"].take();
        assert_eq!(preview[0]["content"]["room_version"], version);
        let member = alice.get(&format!("/rooms/{room}/state/m.room.member/{}", peer.user("bob"))).ok();
        assert_eq!(member["membership"], "invite");
    }
}

#[test]
fn a_server_that_names_no_versions_joins_and_leaves_a_room_of_version_1_only() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), peer.user("bob"));
    let make =
        |verb: &str, room: &str| peer.get(&daemon, &format!("/v1/make_{verb}/{}/{}", encoded(room), encoded(&bob)));
    make("join", &public_room(&alice, "2")).refused(400, "M_INCOMPATIBLE_ROOM_VERSION");
    let room = public_room(&alice, "1");
    for verb in ["join", "leave"] {
        let event = peer.sign("1", make(verb, &room).ok()["event"].take());
        let path = format!("/v1/send_{verb}/{}/{}", encoded(&room), encoded(&event.id));
        assert_eq!(peer.call(&daemon, "PUT", &path, event.json).ok()[0], 200);
        assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.member/{bob}")).ok()["membership"], verb);
    }
}
