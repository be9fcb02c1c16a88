//! The settings of a homeserver, as its TOML file spells them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use ipnet::IpNet;
use ruma::OwnedServerName;
use serde::Deserialize;
use weft_runtime::TlsFiles;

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
    pub passwords: Passwords,
    #[serde(default)]
    pub federation: Federation,
    #[serde(default)]
    pub well_known: WellKnown,
    #[serde(default)]
    pub rooms: Rooms,
    #[serde(default)]
    pub presence: Presence,
    #[serde(default)]
    pub cache: Cache,
    #[serde(default)]
    pub rate_limits: RateLimits,
    #[serde(default)]
    pub metrics: Metrics,
}

fn default_data_dir() -> PathBuf {
    "./weft-data".into()
}

fn default_listeners() -> Vec<Listener> {
    vec![Listener { address: (Ipv4Addr::LOCALHOST, 8008).into(), tls: None }]
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: Option<TlsFiles>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Registration {
    pub open: bool,
    pub shared_secret: Option<String>,
}

/// The cost of argon2id for new passwords.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "PasswordCost")]
pub struct Passwords(pub argon2::Params);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PasswordCost {
    memory_kib: Option<u32>,
    iterations: Option<u32>,
}

impl TryFrom<PasswordCost> for Passwords {
    type Error = String;

    fn try_from(cost: PasswordCost) -> Result<Self, String> {
        let memory = cost.memory_kib.unwrap_or(argon2::Params::DEFAULT_M_COST);
        let params = argon2::Params::new(memory, cost.iterations.unwrap_or(argon2::Params::DEFAULT_T_COST), 1, None);
        params.map(Self).map_err(|error| format!("argon2 refuses this cost: {error}"))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Federation {
    pub ca_file: Option<PathBuf>,
    pub allow_networks: Vec<IpNet>,
    pub notaries: Vec<OwnedServerName>,
}

/// What the documents under `/.well-known/matrix/` say.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WellKnown {
    pub server: Option<OwnedServerName>,
    pub client: Option<url::Url>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rooms {
    pub max_fork_window: usize,
}

impl Default for Rooms {
    fn default() -> Self {
        Self { max_fork_window: 512 }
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
    /// Nodes of the state trie, over all rooms.
    pub state_nodes: usize,
    /// How long an actor with nothing to do keeps its memory.
    pub idle_seconds: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self { store_mib: 64, state_nodes: 32_768, idle_seconds: 300 }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimits {
    pub enabled: bool,
}

impl Default for RateLimits {
    fn default() -> Self {
        Self { enabled: true }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    pub address: Option<SocketAddr>,
}
