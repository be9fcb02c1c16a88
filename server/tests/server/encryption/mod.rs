//! Keys, to-device messages, backups and device lists.

mod backup;
mod copies;
mod cross_signing;
mod dehydrated;
mod device_lists;
mod keys;
mod partial_state;
mod to_device;

use serde_json::{Value, json};

use crate::support::User;

fn device_keys(user: &User, public: &str) -> Value {
    json!({
        "user_id": user.id,
        "device_id": user.device,
        "algorithms": ["m.megolm.v1.aes-sha2"],
        "keys": {format!("ed25519:{}", user.device): public},
        "signatures": {},
    })
}

#[track_caller]
fn upload(user: &User, public: &str) {
    user.post("/keys/upload", json!({"device_keys": device_keys(user, public)})).ok();
}

#[track_caller]
fn query(viewer: &User, target: &str) -> Value {
    viewer.post("/keys/query", json!({"device_keys": {target: []}})).ok()
}

/// Long-polls from `since` until a response lists `user` under `section`, and gives that response.
#[track_caller]
fn await_listed(viewer: &User, since: &Value, section: &str, user: &str) -> Value {
    let mut sync = since.clone();
    for _ in 0..10 {
        sync = viewer.get(&format!("/sync?timeout=5000&since={}", sync["next_batch"].as_str().unwrap())).ok();
        if sync["device_lists"][section].as_array().is_some_and(|users| users.contains(&json!(user))) {
            return sync;
        }
    }
    panic!("{user} never came under {section}; last saw {sync}");
}
