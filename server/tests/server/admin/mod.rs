//! Synapse's admin API. `server/external/synadm` drives the same routes with the real `synadm`.

mod abuse;
mod checker;
mod deletion;
mod history;
mod media;
mod rooms;
mod shell;
mod users;

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, User};

fn start() -> (Daemon, User) {
    start_with("")
}

fn start_with(settings: &str) -> (Daemon, User) {
    let daemon = Daemon::with(&format!("registration.shared_secret = 'shared'\n{settings}"));
    let admin = daemon.register_admin("admin");
    (daemon, admin)
}

impl User {
    #[track_caller]
    fn admin(&self, method: &str, path: &str, body: Value) -> Reply {
        self.call(method, &format!("/_synapse/admin/{path}"), body)
    }

    #[track_caller]
    fn look(&self, path: &str) -> Value {
        self.admin("GET", path, Value::Null).ok()
    }
}

/// One field of each of `rows`.
fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn only_admins_get_in_and_a_demoted_one_is_out_at_once() {
    let (daemon, admin) = start();
    let (alice, demoted) = (daemon.register("alice"), daemon.register_admin("demoted"));
    let room = alice.create_room(json!({}));
    demoted.look("v2/users");
    admin.admin("PUT", &format!("v1/users/{}/admin", demoted.id), json!({"admin": false})).ok();
    let body = json!({"admin": true, "block": true, "new_password": "mine", "user_id": alice.id});
    for route in [
        format!("GET v1/rooms/{room}/messages"),
        format!("POST v1/purge_history/{room}"),
        "GET v2/users".to_owned(),
        format!("PUT v2/users/{}", alice.id),
        format!("POST v1/reset_password/{}", admin.id),
        format!("POST v1/users/{}/login", admin.id),
        format!("GET v2/users/{}/devices", alice.id),
        "GET v1/registration_tokens".to_owned(),
        format!("GET v1/rooms/{room}/state"),
        format!("DELETE v2/rooms/{room}"),
        "GET v1/event_reports".to_owned(),
        "GET v1/federation/destinations".to_owned(),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        let body = if method == "GET" { Value::Null } else { body.clone() };
        daemon.anonymous().admin(method, path, body.clone()).refused(401, "M_MISSING_TOKEN");
        alice.admin(method, path, body.clone()).refused(403, "M_FORBIDDEN");
        demoted.admin(method, path, body).refused(403, "M_FORBIDDEN");
    }
    alice.say(&room, "nothing happened");
}
