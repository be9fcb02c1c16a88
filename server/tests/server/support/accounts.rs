//! Admins, and the answer to a password challenge.

use ring::hmac;
use serde_json::{Value, json};

use super::{Daemon, User};

impl Daemon {
    /// Registers the admin `name` with the password "secret". It takes `registration.shared_secret = 'shared'`.
    pub fn register_admin(&self, name: &str) -> User {
        let (client, path) = (self.anonymous(), "/_synapse/admin/v1/register");
        let nonce = client.get(path).ok()["nonce"].take();
        let signed = [nonce.as_str().unwrap(), name, "secret", "admin"].join("\0");
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"shared"), signed.as_bytes());
        let body =
            json!({"nonce": nonce, "username": name, "password": "secret", "admin": true, "mac": hex::encode(mac)});
        client.with_session(&client.post(path, body).ok())
    }
}

impl User {
    /// An `auth` object, which is also the body of a login.
    pub fn password(&self, password: &str) -> Value {
        json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}, "password": password})
    }
}
