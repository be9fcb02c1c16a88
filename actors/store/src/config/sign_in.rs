//! The settings for who may make an account, and how people sign in.

use std::{collections::BTreeMap, num::NonZeroU32};

use lettre::message::Mailbox;
use serde::Deserialize;
use url::Url;

use super::{Config, Live, RoomAddress, values};
use crate::globs::Globs;

/// Where the pages and the OAuth 2.0 endpoints are. A proxy that passes on the client API passes these on too.
pub const PAGES: &str = "/_matrix/client/weft/";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registration {
    pub open: bool,
    pub shared_secret: Option<String>,
    pub guests: bool,
    /// The rooms that a new account joins.
    pub auto_join: Vec<RoomAddress>,
    pub require_email: bool,
    /// If there are any, a new account's address must be at one of them.
    pub email_domains: Vec<String>,
    pub terms: Vec<Terms>,
}

/// A document that a newcomer must accept.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    pub name: String,
    #[serde(deserialize_with = "values::web_url")]
    pub url: Url,
    #[serde(default = "first_version")]
    pub version: String,
}

fn first_version() -> String {
    "1".to_owned()
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sessions {
    /// How long an access token lasts if its client can refresh it.
    pub refresh_seconds: NonZeroU32,
    /// The apps that get an `m.login.sso` login with no question to the user.
    pub trusted_clients: Vec<Url>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { refresh_seconds: const { NonZeroU32::new(300).unwrap() }, trusted_clients: Vec::new() }
    }
}

/// The passwords that this server keeps itself.
#[derive(Clone, Deserialize)]
#[serde(try_from = "WrittenPasswords")]
pub struct Passwords {
    pub enabled: bool,
    /// The cost of argon2id for new ones.
    pub cost: argon2::Params,
}

impl Default for Passwords {
    fn default() -> Self {
        Self { enabled: true, cost: argon2::Params::default() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPasswords {
    enabled: Option<bool>,
    memory_kib: Option<u32>,
    iterations: Option<u32>,
}

impl TryFrom<WrittenPasswords> for Passwords {
    type Error = String;

    fn try_from(WrittenPasswords { enabled, memory_kib, iterations }: WrittenPasswords) -> Result<Self, String> {
        let memory = memory_kib.unwrap_or(argon2::Params::DEFAULT_M_COST);
        let cost = argon2::Params::new(memory, iterations.unwrap_or(argon2::Params::DEFAULT_T_COST), 1, None);
        let cost = cost.map_err(|error| format!("argon2 refuses this cost: {error}"))?;
        Ok(Self { enabled: enabled != Some(false), cost })
    }
}

/// An OpenID Connect provider.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// What its button says.
    pub name: String,
    #[serde(deserialize_with = "values::web_text")]
    pub issuer: String,
    /// What the issuer was before the provider moved.
    pub former_issuer: Option<String>,
    pub client_id: String,
    pub client_secret: Option<String>,
    #[serde(default = "usual_scopes")]
    pub scopes: Vec<String>,
    #[serde(default = "usual_claim")]
    pub user_name_claim: String,
    #[serde(default = "yes")]
    pub create_accounts: bool,
    /// Claims, and the value that each must be or hold.
    #[serde(default)]
    pub require: BTreeMap<String, serde_json::Value>,
}

fn usual_scopes() -> Vec<String> {
    ["openid", "profile", "email"].map(str::to_owned).into()
}

fn usual_claim() -> String {
    "preferred_username".to_owned()
}

fn yes() -> bool {
    true
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Email {
    pub from: Mailbox,
    pub host: String,
    port: Option<u16>,
    #[serde(default)]
    pub tls: MailTls,
    pub user: Option<String>,
    #[serde(default)]
    pub password: String,
    /// How long a notification is unread, at least, before a digest tells of it.
    #[serde(default = "ten_minutes")]
    pub digest_seconds: NonZeroU32,
}

fn ten_minutes() -> NonZeroU32 {
    const { NonZeroU32::new(600).unwrap() }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MailTls {
    #[default]
    Starttls,
    Implicit,
    None,
}

impl Email {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(match self.tls {
            MailTls::Starttls => 587,
            MailTls::Implicit => 465,
            MailTls::None => 25,
        })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Identity {
    /// The identity servers that may be asked.
    #[serde(deserialize_with = "values::listed_servers")]
    pub servers: Live<Globs>,
}

impl Config {
    /// The address of one of the pages, if the server has any.
    pub fn page(&self, name: &str) -> Option<String> {
        Some(format!("{}{PAGES}{name}", self.discovery.base_url.as_ref()?.trim_end_matches('/')))
    }

    /// Whether anyone can sign in with a password, be it one of ours or of the directory's.
    pub fn takes_passwords(&self) -> bool {
        self.passwords.enabled || self.ldap.is_some()
    }

    /// The first top-level key whose settings don't fit the others, and why.
    pub fn misfit(&self) -> Option<(&'static str, &'static str)> {
        let is_plain =
            |id: &String| !id.is_empty() && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"._~-".contains(&it));
        let (registration, has_pages) = (&self.registration, self.discovery.base_url.is_some());
        let filter = self.ldap.as_ref().map_or("", |ldap| &ldap.filter);
        let is_safe = |it: &Provider| {
            Url::parse(&it.issuer).is_ok_and(|url| {
                url.scheme() == "https" || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
            })
        };
        let faults = [
            (
                !self.oidc.values().all(is_safe),
                "oidc",
                "an issuer must start with https://, unless it is on this machine",
            ),
            (
                !self.oidc.is_empty() && !has_pages,
                "oidc",
                "a provider sends people back to discovery.base_url, so set that",
            ),
            (!self.oidc.keys().all(is_plain), "oidc", "a provider's ID may hold only letters, digits and ._~-"),
            (self.email.is_some() && !has_pages, "email", "the links in mail lead to discovery.base_url, so set that"),
            (
                registration.require_email && self.email.is_none(),
                "registration",
                "require_email needs an [email] section",
            ),
            (
                !registration.email_domains.is_empty() && !registration.require_email,
                "registration",
                "email_domains needs require_email = true",
            ),
            (
                !filter.is_empty() && !filter.starts_with('('),
                "ldap",
                "the filter must be in brackets, like (objectClass=person)",
            ),
            (
                !self.takes_passwords() && self.oidc.is_empty(),
                "passwords",
                "without passwords nobody could sign in, so add an [oidc.ID] or [ldap] section",
            ),
        ];
        faults.into_iter().find(|(holds, ..)| *holds).map(|(_, key, why)| (key, why))
    }
}
