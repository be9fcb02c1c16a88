//! What the operator tells a user.

use serde_json::{Value, json};

use crate::support::{Daemon, bodies};

const PATH: &str = "/_synapse/admin/v1/send_server_notice";

#[test]
fn notices_come_in_one_tagged_room_whose_invite_can_not_be_turned_down() {
    let daemon = Daemon::with("registration.shared_secret = 'shared'");
    let (admin, alice) = (daemon.register_admin("admin"), daemon.register("alice"));
    let notice = |user: &str, body: &str| json!({"user_id": user, "content": {"msgtype": "m.text", "body": body}});
    alice.post(PATH, notice(&alice.id, "forged")).refused(403, "M_FORBIDDEN");
    admin.post(PATH, notice("@alice:a.test", "astray")).refused(404, "M_NOT_FOUND");
    alice.get("/register/available?username=_server").refused(400, "M_USER_IN_USE");
    admin.post(PATH, notice(&alice.id, "one")).ok();
    let invites = || Vec::from_iter(alice.sync(&Value::Null)["rooms"]["invite"].as_object().unwrap().keys().cloned());
    let [room] = invites().try_into().unwrap();

    let leave = || alice.post(&format!("/rooms/{room}/leave"), json!({}));
    leave().refused(403, "M_CANNOT_LEAVE_SERVER_NOTICE_ROOM");
    alice.join(&room, &admin);
    assert_eq!(
        alice.get(&format!("/user/{}/rooms/{room}/tags", alice.id)).ok()["tags"],
        json!({"m.server_notice": {}})
    );
    alice.send(&room, "m.room.message", json!({"body": "nobody listens"})).refused(403, "M_FORBIDDEN");
    leave().ok();
    let [first, again] = [(); 2].map(|()| admin.put(&format!("{PATH}/txn"), notice(&alice.id, "two")).ok());
    assert_eq!((first, invites()), (again, vec![room.clone()]));
    alice.join(&room, &admin);
    assert_eq!(bodies(&alice.history(&room)), ["one", "two"]);
}
