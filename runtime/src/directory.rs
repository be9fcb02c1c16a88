//! An LDAP directory, as far as it is asked about passwords.

use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectorySettings {
    #[serde(deserialize_with = "address")]
    pub url: Url,
    /// Whether an `ldap://` connection must turn to TLS before anything is sent.
    #[serde(default = "yes")]
    pub starttls: bool,
    /// Who searches. Without it, the search is anonymous.
    pub bind_dn: Option<String>,
    #[serde(default)]
    pub bind_password: String,
    pub base_dn: String,
    /// What an entry must also match, such as `(memberOf=…)`.
    #[serde(default)]
    pub filter: String,
    #[serde(default)]
    pub attributes: Attributes,
    /// Whether a person gets the account of their name, if that has no other way in.
    #[serde(default)]
    pub adopt_accounts: bool,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attributes {
    /// What never changes, and is never given to anyone else.
    pub id: String,
    pub user_name: String,
    pub display_name: String,
    pub email: String,
}

impl Default for Attributes {
    fn default() -> Self {
        Self { id: "entryUUID".into(), user_name: "uid".into(), display_name: "cn".into(), email: "mail".into() }
    }
}

fn yes() -> bool {
    true
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Url, D::Error> {
    let url = Url::parse(&String::deserialize(from)?).ok();
    let url = url.filter(|url| matches!(url.scheme(), "ldap" | "ldaps") && url.has_host());
    url.ok_or_else(|| Error::custom("the URL must be like ldaps://ldap.example.org or ldap://ldap.example.org"))
}

/// Whom to look for.
pub enum Sought {
    /// A user name or an email address.
    Name(String),
    /// The `id` of a [`Person`].
    Id(String),
}

pub struct Person {
    /// As it is written in a filter, since it may be binary.
    pub id: String,
    pub user_name: String,
    pub display_name: Option<String>,
    pub email: Option<String>,
}
