//! Identity servers, played by a peer.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::digest;
use serde_json::{Value, json};

use crate::support::{Daemon, Peer, eventually};

const API: &str = "/_matrix/identity/v2/";

fn start() -> (Daemon, Peer) {
    (Daemon::with("identity.servers = ['127.0.0.1']"), Peer::start())
}

fn script(server: &Peer, path: &str, status: u16, answer: Value) {
    server.answer(&format!("{API}{path}"), move |_| (status, answer.clone()));
}

#[test]
fn an_invite_by_address_reaches_its_user_or_is_stored_and_only_those_who_may_invite_cause_a_mail() {
    let (daemon, server) = start();
    let (alice, bob, eve) = (daemon.register("alice"), daemon.register("bob"), daemon.register("eve"));
    let hash = URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, b"bob@mail.test email salt"));
    script(&server, "hash_details", 200, json!({"algorithms": ["none", "sha256"], "lookup_pepper": "salt"}));
    script(&server, "lookup", 200, json!({"mappings": {hash: bob.id}}));
    let key = json!({"public_key": "a2V5", "key_validity_url": "https://id.test/valid"});
    script(&server, "store-invite", 200, json!({"token": "t", "display_name": "c…@m…", "public_keys": [key]}));
    let invitee =
        |address| json!({"id_server": server.name, "id_access_token": "theirs", "medium": "email", "address": address});
    let room = alice.create_room(json!({"name": "Lunch", "invite_3pid": [invitee("Bob@mail.test")]}));
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok()["membership"], "invite");
    assert!(!server.heard(&format!("{API}lookup"))[0].json.to_string().contains("mail.test"));

    script(&server, "lookup", 200, json!({"mappings": {"another": null}}));
    let path = format!("/rooms/{room}/invite");
    eve.post(&path, invitee("carol@mail.test")).refused(403, "M_FORBIDDEN");
    alice.post(&path, invitee("carol@mail.test")).ok();
    let [stored] = &server.heard(&format!("{API}store-invite"))[..] else { panic!("not one invite is stored") };
    assert_eq!(
        (&stored.json["room_name"], stored.headers["authorization"].to_str().unwrap()),
        (&json!("Lunch"), "Bearer theirs")
    );
    assert_eq!(
        alice.get(&format!("/rooms/{room}/state/m.room.third_party_invite/t")).ok()["public_keys"],
        json!([key])
    );
    let mut untrusted = invitee("carol@mail.test");
    untrusted["id_server"] = json!(format!("localhost:{}", server.port));
    alice.post(&path, untrusted).refused(400, "M_SERVER_NOT_TRUSTED");
}

#[test]
fn an_address_is_bound_and_is_unbound_when_its_account_closes_even_if_that_must_wait() {
    let (mut daemon, server) = start();
    let (alice, address) = (daemon.register("alice"), json!({"medium": "email", "address": "alice@mail.test"}));
    script(&server, "3pid/bind", 200, address.clone());
    script(&server, "3pid/unbind", 200, json!({}));
    let bind = || {
        alice
            .post(
                "/account/3pid/bind",
                json!({"id_server": server.name, "id_access_token": "t", "sid": "1", "client_secret": "s"}),
            )
            .ok()
    };
    let unbind = || alice.post("/account/3pid/unbind", address.clone()).ok()["id_server_unbind_result"].take();
    bind();
    assert_eq!([unbind(), unbind()], ["success", "no-support"]);
    let unbinds = || server.heard(&format!("{API}3pid/unbind"));
    assert_eq!(unbinds()[0].json, json!({"mxid": alice.id, "threepid": address}));
    assert!(unbinds()[0].headers["authorization"].to_str().unwrap().starts_with("X-Matrix origin="));
    bind();
    script(&server, "3pid/unbind", 503, json!({}));
    assert_eq!(
        alice.post("/account/deactivate", json!({"auth": alice.password("secret")})).ok()["id_server_unbind_result"],
        "no-support"
    );
    daemon.kill();
    let before = unbinds().len();
    script(&server, "3pid/unbind", 200, json!({}));
    daemon.restart();
    eventually("the address is unbound", || unbinds().len(), |count| *count > before);
}
