//! The settings of a homeserver, as its TOML file spells them.

mod cluster;
mod limits;
mod live;
mod moderation;
pub mod services;
mod sign_in;
mod values;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use ipnet::IpNet;
use ruma::{OwnedServerName, ServerName};
use serde::{Deserialize, Serialize};
use weft_runtime::{BucketSettings, DirectorySettings, TlsFiles};

pub use self::{
    cluster::Cluster,
    limits::{Limits, Rate, RateLimits},
    live::Live,
    moderation::{Callback, Checker, Moderation, Publishers, Retention, RoomAddress, WhenDown},
    sign_in::{Email, Identity, MailTls, PAGES, Passwords, Provider, Registration, Sessions, Terms},
};
use crate::globs::Globs;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub server_name: OwnedServerName,
    #[serde(default = "default_data_dir")]
    pub data_dir: PathBuf,
    /// A key as Synapse writes one: `ed25519 VERSION SEED`. Without it, a key is made and kept in the store.
    pub signing_key: Option<String>,
    #[serde(default = "default_listeners")]
    pub listeners: Vec<Listener>,
    #[serde(default)]
    pub registration: Registration,
    #[serde(default)]
    pub sessions: Sessions,
    #[serde(default)]
    pub discovery: Discovery,
    #[serde(default)]
    pub passwords: Passwords,
    /// By ID.
    #[serde(default)]
    pub oidc: BTreeMap<String, Provider>,
    pub ldap: Option<DirectorySettings>,
    pub email: Option<Email>,
    #[serde(default)]
    pub identity: Identity,
    #[serde(default)]
    pub federation: Federation,
    #[serde(default)]
    pub proxy: crate::outbound::Proxy,
    #[serde(default)]
    pub well_known: WellKnown,
    #[serde(default)]
    pub rooms: Rooms,
    pub turn: Option<Turn>,
    /// The registration files of application services.
    #[serde(default)]
    pub appservices: Vec<PathBuf>,
    /// What those files say.
    #[serde(skip)]
    pub services: services::Services,
    #[serde(default)]
    pub calls: Calls,
    #[serde(default)]
    pub hub: Hub,
    #[serde(default)]
    pub presence: Presence,
    #[serde(default)]
    pub media: MediaSettings,
    #[serde(default)]
    pub cache: Cache,
    /// Proxies whose `X-Forwarded-For` is believed.
    #[serde(default, deserialize_with = "values::networks")]
    pub trusted_proxies: Vec<IpNet>,
    #[serde(default)]
    pub limits: Live<Limits>,
    #[serde(default)]
    pub log: Log,
    #[serde(default)]
    pub rate_limits: Live<RateLimits>,
    #[serde(default)]
    pub metrics: Metrics,
    #[serde(default)]
    pub moderation: Live<Moderation>,
    #[serde(default)]
    pub retention: Live<Retention>,
    #[serde(default)]
    pub user_directory: UserDirectory,
    pub cluster: Option<Cluster>,
    /// The server runs inside a command, and leaves all work in the background but purges to the daemon.
    #[serde(skip)]
    pub is_stand_in: bool,
}

impl Config {
    /// Takes from `new` all that can change while the server runs.
    pub fn follow(&self, new: &Self) {
        self.limits.follow(&new.limits);
        self.rate_limits.follow(&new.rate_limits);
        self.media.max_user_mib.follow(&new.media.max_user_mib);
        self.federation.enabled.follow(&new.federation.enabled);
        self.federation.allow_servers.follow(&new.federation.allow_servers);
        self.federation.deny_servers.follow(&new.federation.deny_servers);
        self.identity.servers.follow(&new.identity.servers);
        self.moderation.follow(&new.moderation);
        self.retention.follow(&new.retention);
        self.services.follow(&new.services);
    }

    pub fn admits_all(&self) -> bool {
        let Federation { enabled, allow_servers, deny_servers, .. } = &self.federation;
        *enabled.get() && allow_servers.get().is_none() && deny_servers.get().is_empty()
    }

    /// Whether the operator lets this server have dealings with `server`.
    pub fn admits(&self, server: &ServerName) -> bool {
        server == self.server_name || *self.federation.enabled.get() && !self.shuns(server)
    }

    /// Whether the operator's lists shut `server` out. Switching federation off shuns nobody: what has come is kept.
    pub fn shuns(&self, server: &ServerName) -> bool {
        let Federation { allow_servers, deny_servers, .. } = &self.federation;
        let is_allowed = Option::as_ref(&allow_servers.get()).is_none_or(|allowed| allowed.has_server(server));
        server != self.server_name && (!is_allowed || deny_servers.get().has_server(server))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserDirectory {
    pub all_local_users: bool,
}

fn default_data_dir() -> PathBuf {
    "./weft-data".into()
}

fn default_listeners() -> Vec<Listener> {
    vec![Listener { address: (Ipv4Addr::LOCALHOST, 8008).into(), tls: None, apis: None }]
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: Option<TlsFiles>,
    /// `None` is the client and federation APIs, and the admin API for requests from this machine.
    pub apis: Option<Vec<Api>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Client,
    Federation,
    Admin,
}

/// What clients find under `/.well-known/matrix`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Discovery {
    #[serde(deserialize_with = "values::web_address")]
    pub base_url: Option<String>,
    #[serde(deserialize_with = "values::web_address")]
    pub support_page: Option<String>,
    pub admin_email: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Federation {
    pub enabled: Live<bool>,
    #[serde(deserialize_with = "values::allowed_servers")]
    allow_servers: Live<Option<Globs>>,
    #[serde(deserialize_with = "values::listed_servers")]
    deny_servers: Live<Globs>,
    pub ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::networks")]
    pub allow_networks: Vec<IpNet>,
    pub notaries: Vec<OwnedServerName>,
    pub join_key_wait_seconds: u32,
    pub device_names: bool,
}

impl Default for Federation {
    fn default() -> Self {
        let notaries = vec![ruma::server_name!("matrix.org").to_owned()];
        Self {
            enabled: true.into(),
            allow_servers: Live::default(),
            deny_servers: Live::default(),
            ca_file: None,
            allow_networks: Vec::new(),
            notaries,
            join_key_wait_seconds: 15,
            device_names: false,
        }
    }
}

/// What the documents under `/.well-known/matrix/` say.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WellKnown {
    pub server: Option<OwnedServerName>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rooms {
    pub max_fork_window: usize,
    /// With more listeners than this, a room's typing, receipts and presence are paced.
    pub crowd_size: usize,
    pub directory_over_federation: bool,
    pub directory_without_token: bool,
    pub publishers: Publishers,
    #[serde(deserialize_with = "crate::version::supported")]
    pub default_version: ruma::RoomVersionId,
}

impl Default for Rooms {
    fn default() -> Self {
        Self {
            max_fork_window: 512,
            crowd_size: 50,
            directory_over_federation: false,
            directory_without_token: false,
            publishers: Publishers::Anyone,
            default_version: crate::version::DEFAULT,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Calls {
    #[serde(deserialize_with = "values::web_addresses")]
    livekit_service_urls: Vec<url::Url>,
    max_delay_seconds: u32,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Transport<'a> {
    LiveKit { livekit_service_url: &'a str },
}

impl Calls {
    pub fn max_delay_ms(&self) -> u64 {
        u64::from(self.max_delay_seconds) * 1000
    }

    /// As MSC4143 lists them. Clients add a path to a URL as it stands, so it has no slash at its end.
    pub fn transports(&self) -> Vec<Transport<'_>> {
        let urls = self.livekit_service_urls.iter().map(|url| url.as_str().trim_end_matches('/'));
        urls.map(|livekit_service_url| Transport::LiveKit { livekit_service_url }).collect()
    }
}

impl Default for Calls {
    fn default() -> Self {
        Self { livekit_service_urls: Vec::new(), max_delay_seconds: 86_400 }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hub {
    pub enabled: bool,
}

impl Default for Hub {
    fn default() -> Self {
        Self { enabled: true }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Presence {
    pub enabled: bool,
}

impl Default for Presence {
    fn default() -> Self {
        Self { enabled: true }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub store_mib: usize,
    pub rows_mib: usize,
    /// Nodes of the state trie, over all rooms.
    pub state_nodes: usize,
    /// How long an actor with nothing to do keeps its memory.
    pub idle_seconds: u64,
}

impl Cache {
    pub fn idle(&self) -> Duration {
        Duration::from_secs(self.idle_seconds.max(1))
    }

    pub fn rows_bytes(&self) -> usize {
        self.rows_mib.saturating_mul(1 << 20)
    }

    /// For each of the caches of what is worked out from rows: unread counts, the gists of events, and receipts.
    pub fn derived_bytes(&self) -> usize {
        (self.rows_bytes() / 8).max(1 << 20)
    }

    pub fn store_bytes(&self) -> usize {
        self.store_mib.saturating_mul(1 << 20)
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self { store_mib: 64, rows_mib: 32, state_nodes: 32_768, idle_seconds: 300 }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// One JSON object to a line, instead of text.
    pub json: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    pub address: Option<SocketAddr>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MediaSettings {
    pub max_file_mib: u32,
    /// All uploads of one user.
    pub max_user_mib: Live<u32>,
    pub max_megapixels: u32,
    /// How long another server's media stays in the cache.
    pub remote_days: u32,
    /// Whether the deprecated download routes, which take no token, serve anything.
    pub unauthenticated: bool,
    pub url_previews: bool,
    /// Private ranges that URL previews may reach.
    #[serde(deserialize_with = "values::networks")]
    pub preview_networks: Vec<IpNet>,
    pub s3: Option<BucketSettings>,
    /// Where the files are, if not inside `data_dir`.
    pub directory: Option<PathBuf>,
}

impl Default for MediaSettings {
    fn default() -> Self {
        Self {
            max_file_mib: 50,
            max_user_mib: 20_480.into(),
            max_megapixels: 32,
            remote_days: 30,
            unauthenticated: false,
            url_previews: false,
            preview_networks: Vec::new(),
            s3: None,
            directory: None,
        }
    }
}

impl MediaSettings {
    pub fn max_bytes(&self) -> u64 {
        u64::from(self.max_file_mib) << 20
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Turn {
    #[serde(deserialize_with = "values::turn_uris")]
    pub uris: Vec<String>,
    /// coturn's `static-auth-secret`.
    pub shared_secret: String,
    #[serde(default = "default_lifetime")]
    pub lifetime_seconds: u32,
}

fn default_lifetime() -> u32 {
    86_400
}
