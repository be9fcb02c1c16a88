//! The content repository: uploads, a cache of other servers' media, thumbnails and URL previews.
//!
//! Content is a blob under a random name, which is durable before the record that names it is written. One desk writes
//! every record.

mod admin;
mod audit;
mod file;
mod markup;
mod picture;
mod preview;
mod records;
mod remote;
mod thumbnail;
mod upload;

use std::time::Duration;

use http::StatusCode;
use ipnet::IpNet;
use ruma::{OwnedServerName, api::error::ErrorCode};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use weft_runtime::Runtime;

pub use self::audit::missing_files;
pub(crate) use self::audit::{check_files, drop_missing};
pub(crate) use self::records::expire_forever;
pub use self::{
    admin::{Held, Marks},
    file::{File, Label, too_large},
    picture::Size,
    preview::preview,
    records::{Record, record},
    thumbnail::thumbnail,
    upload::{fill, reserve, upload},
};
use crate::{
    Error, Hs, Result,
    outbound::{Outbound, Proxy},
    shell::KeyedLock,
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const DAY_MS: u64 = 86_400_000;
/// Each holds a whole image in memory, decoded.
const DECODERS: usize = 2;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_file_mib: u32,
    pub max_megapixels: u32,
    /// How long another server's media stays in the cache.
    pub remote_days: u32,
    /// Whether the deprecated download routes, which take no token, serve anything.
    pub unauthenticated: bool,
    pub url_previews: bool,
    /// Private ranges that URL previews may reach.
    #[serde(deserialize_with = "crate::config::values::networks")]
    pub preview_networks: Vec<IpNet>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_file_mib: 50,
            max_megapixels: 32,
            remote_days: 30,
            unauthenticated: false,
            url_previews: false,
            preview_networks: Vec::new(),
        }
    }
}

impl Settings {
    pub fn max_bytes(&self) -> u64 {
        u64::from(self.max_file_mib) << 20
    }
}

/// What an `mxc://` URI names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Mxc {
    pub server: OwnedServerName,
    pub id: String,
}

impl Mxc {
    pub fn new(server: &str, id: &str) -> Result<Self> {
        let sound = (1..=255).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let server = server.try_into().ok().filter(|_| sound).ok_or_else(missing)?;
        Ok(Self { server, id: id.to_owned() })
    }

    fn fresh(hs: &Hs) -> Self {
        Self { server: hs.name().to_owned(), id: hs.rt.entropy.token(28) }
    }

    pub fn uri(&self) -> String {
        format!("mxc://{}/{}", self.server, self.id)
    }
}

pub(crate) struct Media {
    /// Fires when a reserved ID gets its content.
    filled: watch::Sender<()>,
    fetches: KeyedLock<Mxc>,
    decoders: Semaphore,
    /// Any user can aim a preview, so previews do not get the private ranges that federation may reach.
    web: Outbound,
    previews: preview::Cache,
}

impl Media {
    pub fn new(rt: &Runtime, settings: &Settings, proxy: &Proxy) -> Self {
        Self {
            filled: watch::Sender::new(()),
            fetches: KeyedLock::default(),
            decoders: Semaphore::new(DECODERS),
            web: Outbound::new(rt, &settings.preview_networks).through(proxy),
            previews: preview::Cache::default(),
        }
    }
}

pub fn missing() -> Error {
    Error::not_found("There is no such media.")
}

fn not_yet_uploaded() -> Error {
    Error::refuse(StatusCode::GATEWAY_TIMEOUT, ErrorCode::NotYetUploaded, "The media has not been uploaded yet.")
}

/// The content of `mxc`, waiting up to `wait` for an upload that was promised. Another server is asked only if `fetch`.
pub async fn find(hs: &Hs, mxc: &Mxc, wait: Duration, fetch: bool) -> Result<File> {
    admin::admit(hs, mxc)?;
    let wait = wait.min(LONGEST_WAIT);
    if mxc.server != hs.name() {
        return if fetch { remote::cached(hs, mxc, wait).await } else { Err(missing()) };
    }
    let mut filled = hs.media.filled.subscribe();
    let arrival = async {
        loop {
            if let Some(file) = record(hs, mxc)?.ok_or_else(missing)?.file {
                return Ok(file);
            }
            filled.changed().await.map_err(Error::invariant)?;
        }
    };
    hs.rt.clock.timeout(wait, arrival).await.map_err(|_| not_yet_uploaded())?
}

crate::catalog!(admin::TABLES, records::TABLES);
