//! What an app asks for.

use ruma::{OwnedDeviceId, UserId};
use serde::{Deserialize, Serialize};
use weft_accounts::user::{account, delegation::ADMIN_SCOPE};
use weft_store::{Result, db::Snapshot};

use super::refusal;

/// The spec's, and that of apps from before the spec had one.
const PREFIXES: [&str; 2] = ["urn:matrix:client:", "urn:matrix:org.matrix.msc2967.client:"];
const MAX_DEVICE_BYTES: usize = 255;

#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    /// The tokens that are granted. Those that mean nothing here are left out.
    pub(super) text: String,
    pub device: OwnedDeviceId,
}

impl Scope {
    pub(super) fn parse(asked: &str) -> Result<Self> {
        let (mut granted, mut devices, mut has_api) = (Vec::new(), Vec::new(), false);
        for token in asked.split(' ') {
            let own = PREFIXES.iter().find_map(|prefix| token.strip_prefix(prefix));
            let device = own.and_then(|own| own.strip_prefix("device:"));
            devices.extend(device.filter(|device| !devices.contains(device)));
            has_api |= own == Some("api:*");
            let is_known = device.is_some() || own == Some("api:*") || token == "openid" || token == ADMIN_SCOPE;
            granted.extend((is_known && !granted.contains(&token)).then_some(token));
        }
        let is_fit = |id: &str| {
            !matches!(id, "" | "*")
                && id.len() <= MAX_DEVICE_BYTES
                && id.bytes().all(|it| it.is_ascii_graphic() && !b"\"\\".contains(&it))
        };
        match devices[..] {
            [device] if has_api && is_fit(device) => Ok(Self { text: granted.join(" "), device: device.into() }),
            _ => Err(refusal(
                "invalid_scope",
                "The scope must have urn:matrix:client:api:* and one urn:matrix:client:device:ID.",
            )),
        }
    }

    /// What `user` can grant of it. An app must not become an admin's when its user does.
    pub(super) fn granted_by(mut self, read: &dyn Snapshot, user: &UserId) -> Result<Self> {
        if !account(read, user)?.is_some_and(|account| account.admin) {
            self.text = Vec::from_iter(self.text.split(' ').filter(|token| *token != ADMIN_SCOPE)).join(" ");
        }
        Ok(self)
    }

    pub(super) fn has(&self, token: &str) -> bool {
        self.text.split(' ').any(|own| own == token)
    }

    pub fn administers(&self) -> bool {
        self.has(ADMIN_SCOPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_needs_the_api_and_exactly_one_device() {
        let scope = Scope::parse("email urn:matrix:client:api:* urn:matrix:client:device:A.b openid openid").unwrap();
        assert_eq!(scope.text, "urn:matrix:client:api:* urn:matrix:client:device:A.b openid");
        let old =
            Scope::parse("urn:matrix:org.matrix.msc2967.client:api:* urn:matrix:org.matrix.msc2967.client:device:B");
        assert_eq!((scope.device.as_str(), old.unwrap().device.as_str()), ("A.b", "B"));
        for rest in ["", "device:", "device:*", "device:a\u{0}", "device:A urn:matrix:client:device:B"] {
            assert!(Scope::parse(&format!("urn:matrix:client:api:* urn:matrix:client:{rest}")).is_err(), "{rest}");
        }
        assert!(Scope::parse("urn:matrix:client:device:A").is_err());
    }
}
