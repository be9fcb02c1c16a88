//! Registrations, and the namespaces that they claim.

use std::{fmt, sync::Arc};

use http::HeaderValue;
use regex::bytes::{Regex, RegexBuilder};
use ruma::{OwnedUserId, RoomAliasId, RoomId, ServerName, UserId};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::Live;

/// A registration file. Bridges add keys of their own, so unknown ones are passed over.
#[derive(Deserialize)]
#[serde(expecting = "a registration, with `id`, `url`, `as_token`, `hs_token`, `sender_localpart` and `namespaces`")]
pub struct Registration {
    id: String,
    #[serde(deserialize_with = "Option::deserialize")]
    url: Option<String>,
    as_token: String,
    hs_token: String,
    sender_localpart: String,
    namespaces: Option<Namespaces>,
    rate_limited: Option<bool>,
    protocols: Option<Vec<String>>,
    receive_ephemeral: Option<bool>,
    #[serde(rename = "de.sorunome.msc2409.push_ephemeral")]
    push_ephemeral: Option<bool>,
    #[serde(rename = "org.matrix.msc3202")]
    encrypts: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `users`, `aliases` and `rooms`")]
struct Namespaces {
    users: Option<Vec<Namespace>>,
    aliases: Option<Vec<Namespace>>,
    rooms: Option<Vec<Namespace>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map with `regex` and `exclusive`")]
struct Namespace {
    regex: Pattern,
    exclusive: bool,
}

/// As in Synapse, a pattern is anchored at its start only.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let build = |text: &str| RegexBuilder::new(text).unicode(false).build();
        // The pattern is first compiled alone, because the group that anchors it could balance a stray bracket and hide
        // the mistake.
        build(&text).and_then(|_| build(&format!("^(?:{text})"))).map(Self).map_err(|error| error.to_string())
    }
}

/// `Some` if `name` is in one of `namespaces`, and `Some(true)` if that one is exclusive.
fn claim(namespaces: &Option<Vec<Namespace>>, name: &str) -> Option<bool> {
    let matching = namespaces.iter().flatten().filter(|namespace| namespace.regex.0.is_match(name.as_bytes()));
    matching.map(|namespace| namespace.exclusive).max()
}

pub struct Service {
    pub id: String,
    pub sender: OwnedUserId,
    pub url: Option<Url>,
    pub authorization: HeaderValue,
    pub protocols: Vec<String>,
    /// Whether it is sent typing, receipts, presence and to-device messages.
    pub ephemeral: bool,
    /// Whether it is sent device lists and counts of one-time keys.
    pub encrypts: bool,
    /// The same for two services only if they have the same users.
    pub users_key: String,
    token_hash: [u8; 32],
    namespaces: Namespaces,
    rate_limited: bool,
}

impl fmt::Debug for Service {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.id)
    }
}

impl Service {
    fn new(file: Registration, server: &ServerName) -> Result<Self, String> {
        if file.id.is_empty() {
            return Err("`id` is empty".to_owned());
        }
        for (name, token) in [("as_token", &file.as_token), ("hs_token", &file.hs_token)] {
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!("`{name}` must be printable ASCII, with no spaces, and not empty"));
            }
        }
        let sender = UserId::parse(format!("@{}:{server}", file.sender_localpart)).ok();
        let sender = sender.filter(|user| user.validate_historical().is_ok() && user.server_name() == server);
        let sender = sender
            .filter(|_| !file.sender_localpart.starts_with('@'))
            .ok_or("`sender_localpart` must be the part of a user ID between the @ and the colon")?;
        let url = file.url.filter(|url| !url.is_empty()).map(|url| {
            let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or("`url` must be null, or an address that starts with http:// or https://")
        });
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", file.hs_token)).map_err(|error| error.to_string())?;
        authorization.set_sensitive(true);
        let users = file.namespaces.iter().flat_map(|namespaces| namespaces.users.iter().flatten());
        Ok(Self {
            users_key: format!("{sender} {:?}", Vec::from_iter(users.map(|namespace| namespace.regex.0.as_str()))),
            id: file.id,
            sender,
            url: url.transpose()?,
            authorization,
            protocols: file.protocols.unwrap_or_default(),
            ephemeral: file.receive_ephemeral.or(file.push_ephemeral).unwrap_or(false),
            encrypts: file.encrypts.unwrap_or(false),
            token_hash: Sha256::digest(&file.as_token).into(),
            namespaces: file.namespaces.unwrap_or_default(),
            rate_limited: file.rate_limited.unwrap_or(true),
        })
    }

    fn claim_on(&self, user: &UserId) -> Option<bool> {
        if user.server_name() != self.sender.server_name() {
            return None;
        }
        if user == self.sender { Some(true) } else { claim(&self.namespaces.users, user.as_str()) }
    }

    pub fn has_user(&self, user: &UserId) -> bool {
        self.claim_on(user).is_some()
    }

    pub fn reserves_user(&self, user: &UserId) -> bool {
        self.claim_on(user) == Some(true)
    }

    pub fn has_alias(&self, alias: &RoomAliasId) -> bool {
        claim(&self.namespaces.aliases, alias.as_str()).is_some()
    }

    pub fn reserves_alias(&self, alias: &RoomAliasId) -> bool {
        claim(&self.namespaces.aliases, alias.as_str()) == Some(true)
    }

    pub fn has_aliases(&self) -> bool {
        self.namespaces.aliases.as_ref().is_some_and(|aliases| !aliases.is_empty())
    }

    pub fn has_room(&self, room: &RoomId) -> bool {
        claim(&self.namespaces.rooms, room.as_str()).is_some()
    }

    /// Whether what the service does as `user` counts against that user's rate limit.
    pub fn is_limited_as(&self, user: &UserId) -> bool {
        self.rate_limited && user != self.sender
    }
}

/// The services of one server. Clones share them.
#[derive(Clone, Default)]
pub struct Services(Live<Vec<Arc<Service>>>);

impl Services {
    /// Adds a registration, or says what is wrong with it.
    pub fn add(&mut self, registration: Registration, server: &ServerName) -> Result<(), String> {
        let new = Service::new(registration, server)?;
        if self.named(&new.id).is_some() {
            return Err(format!("another registration has the `id` {:?}", new.id));
        }
        if let Some(other) = self.iter().find(|other| other.token_hash == new.token_hash) {
            return Err(format!("the registration {:?} has the same `as_token`", other.id));
        }
        self.0 = Vec::from_iter(self.iter().chain([Arc::new(new)])).into();
        Ok(())
    }

    pub(super) fn follow(&self, new: &Self) {
        self.0.follow(&new.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<Service>> + use<> {
        let all = self.0.get();
        (0..all.len()).map(move |index| all[index].clone())
    }

    /// The services that have a URL, and so can be sent something.
    pub fn listening(&self) -> impl Iterator<Item = Arc<Service>> + use<> {
        self.iter().filter(|service| service.url.is_some())
    }

    pub fn named(&self, id: &str) -> Option<Arc<Service>> {
        self.iter().find(|service| service.id == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.get().is_empty()
    }

    /// Hashes are compared, so that the time taken says nothing of a token.
    pub fn with_token(&self, token: &str) -> Option<Arc<Service>> {
        let hash: [u8; 32] = (!self.is_empty()).then(|| Sha256::digest(token))?.into();
        self.iter().find(|service| service.token_hash == hash)
    }

    pub fn reserves_user(&self, user: &UserId) -> bool {
        self.iter().any(|service| service.reserves_user(user))
    }
}
