//! The daemon's runtime: tokio, actix arbiters, rustls and RocksDB.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this is where the real world is reached")]

mod archive;
mod backup;
mod blobs;
mod bucket;
mod bucket_notes;
mod data_dir;
mod directory;
mod import;
mod live;
mod log;
mod media_link;
mod moving;
mod network;
mod postgres;
mod restore;
mod rocks;
mod shelf;
mod system;
mod threads;
mod tiers;
mod tls;
mod wal;

use std::{path::Path, sync::Arc};

pub use archive::{Manifest, Progress};
pub use backup::{Backup, Taken};
pub use blobs::FileBlobs;
pub use bucket::Bucket;
pub use data_dir::{Lock, OpenError, format, lock};
pub use import::Importing;
pub use log::PostgresLog;
pub use moving::{Claim, Move};
pub use network::TcpNetwork;
pub use restore::Restored;
pub use rocks::RocksStore;
pub use shelf::Shelf;
pub use system::{OsEntropy, SystemClock};
pub use threads::Threads;
pub use tiers::Tiers;

use crate::{BucketSettings, Runtime};

pub struct Options<'a> {
    pub data_dir: &'a Path,
    /// The version of the records that the caller keeps in the store.
    pub format: u32,
    /// Roots to trust beside the system's.
    pub ca_file: Option<&'a Path>,
    pub cache_bytes: usize,
    /// Whether the store is a node's copy of a cluster's log.
    pub is_replica: bool,
    pub bucket: Option<&'a BucketSettings>,
    /// Where blobs are kept, if not inside `data_dir`.
    pub media_dir: Option<&'a Path>,
}

/// Opens the store and assembles a runtime on `threads`.
pub fn open(options: &Options<'_>, threads: Arc<Threads>) -> Result<Runtime, OpenError> {
    let network = Arc::new(TcpNetwork::new(options.ca_file)?);
    let open_store = if options.is_replica { RocksStore::open_replica } else { RocksStore::open };
    let store = Arc::new(open_store(options.data_dir, options.format, options.cache_bytes)?);
    match options.media_dir {
        Some(media_dir) => media_link::point(options.data_dir, media_dir)?,
        None => media_link::require_mounted(options.data_dir)?,
    }
    Ok(Runtime {
        clock: Arc::new(SystemClock::default()),
        entropy: Arc::new(OsEntropy),
        network,
        store,
        // The blobs are opened after the store, which takes the folder's lock.
        blobs: match options.bucket {
            Some(settings) => Arc::new(Tiers::open(options.data_dir, settings)?),
            None => {
                bucket_notes::require_same(options.data_dir, None)?;
                Arc::new(FileBlobs::open(&options.data_dir.join(data_dir::MEDIA))?)
            }
        },
        tasks: threads,
    })
}
