//! The content repository: uploads, a cache of other servers' media, thumbnails and URL previews.
//!
//! Content is a blob under a random name, which is durable before the record that names it is written. One server-wide
//! writer writes every record.

pub mod admin;
mod animation;
mod audit;
mod file;
pub mod import;
mod markup;
mod picture;
mod preview;
mod quota;
mod records;
mod remote;
mod thumbnail;
mod upload;

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use ruma::{OwnedServerName, api::error::ErrorCode};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use weft_accounts::{AccountLayer, user::is_banned};
use weft_federation::bans::Bans;
use weft_runtime::Runtime;
use weft_store::{
    Error, Result, StoreLayer,
    config::MediaSettings,
    outbound::{Outbound, Proxy},
    shell::InFlight,
};

pub use self::{
    admin::StoredMedia,
    audit::{check_files, drop_missing, missing_files, named_files},
    file::{Label, too_large},
    picture::Size,
    preview::preview,
    records::{Flags, expire_forever, remove_blobs},
    thumbnail::thumbnail,
    upload::{fill, reserve, upload},
};
use self::{file::File, records::record};

/// The accounts, and media.
pub struct MediaLayer {
    below: Arc<AccountLayer>,
    media: Media,
}

weft_store::layer!(MediaLayer, AccountLayer);

impl MediaLayer {
    pub fn open(below: Arc<AccountLayer>) -> Arc<Self> {
        Arc::new(Self { media: Media::new(&below.rt, &below.config.media, &below.config.proxy), below })
    }
}

const LONGEST_WAIT: Duration = Duration::from_secs(60);
const DAY_MS: u64 = 86_400_000;
/// How many images are decoded at once. Each decoder holds a whole image in memory.
const DECODERS: usize = 2;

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

    fn fresh(hs: &StoreLayer) -> Self {
        Self { server: hs.name().to_owned(), id: hs.rt.entropy.token(28) }
    }

    pub fn uri(&self) -> String {
        format!("mxc://{}/{}", self.server, self.id)
    }
}

pub(crate) struct Media {
    /// Fires when a reserved ID gets its content.
    filled: watch::Sender<()>,
    /// Every reader of a message asks for the same things at the same time.
    fetches: InFlight<Mxc, Result<File>>,
    thumbnails: InFlight<(Mxc, Size), Result<(Label, bytes::Bytes)>>,
    decoders: Arc<Semaphore>,
    /// Any user can aim a preview, so previews do not get the private ranges that federation may reach.
    web: Outbound,
    previews: preview::Cache,
    quota: quota::Quota,
}

impl Media {
    pub fn new(rt: &Runtime, settings: &MediaSettings, proxy: &Proxy) -> Self {
        Self {
            filled: watch::Sender::new(()),
            fetches: InFlight::default(),
            thumbnails: InFlight::default(),
            decoders: Arc::new(Semaphore::new(DECODERS)),
            web: Outbound::new(rt, &settings.preview_networks).through(proxy),
            previews: preview::Cache::default(),
            quota: quota::Quota::default(),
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
pub async fn find(hs: &MediaLayer, mxc: &Mxc, wait: Duration, fetch: bool) -> Result<File> {
    admin::admit(hs, mxc)?;
    let (bans, uploader) = (Bans::now(hs)?, record(hs, mxc)?.and_then(|record| record.uploader));
    if bans.has_server(&mxc.server) || uploader.map_or(Ok(false), |user| is_banned(&bans, &hs.reader(), &user))? {
        return Err(missing());
    }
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

weft_store::catalog!(records::TABLES);
