//! The `auth` object of a request, as clients send it.

use ruma::api::client::uiaa::AuthType;
use serde::Deserialize;

use super::proof::Credentials;

/// ruma's type refuses an object that is empty, and a password that comes with no `identifier`.
#[derive(Default, Deserialize)]
pub struct Auth {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub(super) session: Option<String>,
    user: Option<String>,
    identifier: Option<Identifier>,
    pub(super) password: Option<String>,
    pub(super) token: Option<String>,
    pub(super) threepid_creds: Option<Credentials>,
}

#[derive(Deserialize)]
struct Identifier {
    /// A phone number has none.
    #[serde(default, alias = "address")]
    user: String,
}

impl Auth {
    /// The stage that it answers. With none, it asks how its session stands.
    pub(super) fn stage(&self) -> Option<AuthType> {
        self.kind.as_deref().filter(|kind| !kind.is_empty()).map(AuthType::from)
    }

    /// Whose password it brings, if it says. As in Synapse, the older field comes first.
    pub(super) fn user(&self) -> Option<&str> {
        let identified = self.identifier.as_ref().map(|identifier| &*identifier.user);
        self.user.as_deref().filter(|user| !user.is_empty()).or(identified)
    }
}
