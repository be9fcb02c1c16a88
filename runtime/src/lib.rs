//! The outside world as traits: clock, entropy, network, store, blobs and tasks.
//!
//! The homeserver reaches the world only through one [`Runtime`], so the daemon and the simulator run the same code.
//! This crate knows nothing of Matrix.

mod blobs;
mod bucket_settings;
mod clock;
mod directory;
mod entropy;
mod log;
mod network;
#[cfg(feature = "production")]
pub mod production;
mod store;
mod tasks;

use std::sync::Arc;

pub use blobs::{BlobName, Blobs, Chunks};
pub use bucket_settings::BucketSettings;
pub use clock::{Clock, TimedOut};
pub use directory::{DirectorySettings, Person, Sought};
pub use entropy::Entropy;
pub use log::{Bid, Head, Log, LogError, Place, Sighting};
pub use network::{Duplex, Incoming, Listener, Network, Protocol, Side, SrvRecord, Stream, TlsFiles};
pub use store::{Batch, Decoded, Decoder, Direction, Op, Snapshot, Store, StoreError, Visitor};
pub use tasks::{Job, LIGHT_EFFORT, Tasks};

/// One handle to everything outside the process's own memory.
#[derive(Clone)]
pub struct Runtime {
    pub blobs: Arc<dyn Blobs>,
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub network: Arc<dyn Network>,
    pub store: Arc<dyn Store>,
    pub tasks: Arc<dyn Tasks>,
}
