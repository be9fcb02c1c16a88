//! The homeserver: wires the layers together, and holds what spans them, such as admin tasks, checks and restores.
//!
//! No layer serves HTTP, or knows RocksDB, turmoil or the real clock. `docs/internals/architecture.md` is the map.

pub mod admin;
pub mod catalog;
pub mod check;
mod dispatch;
mod duties;
mod features;
mod follower;
mod health;
mod housekeeping;
pub mod import;
pub mod migrations;
pub mod reports;
pub mod restore;
mod start;
mod subscribers;

use std::sync::Arc;

use weft_signin::SignInLayer;

use self::{
    admin::{deletion::Deleters, history::Purgers},
    duties::Duties,
    housekeeping::Housekeeper,
};

pub type Hs = Arc<Homeserver>;

pub struct Homeserver {
    below: Arc<SignInLayer>,
    deleters: Deleters,
    /// The uptime at which a probe last succeeded. It is locked while one runs.
    last_healthy: tokio::sync::Mutex<Option<std::time::Duration>>,
    duties: Duties,
    purgers: Purgers,
    housekeeper: Housekeeper,
}

weft_store::layer!(Homeserver, SignInLayer);

weft_store::catalog!(
    admin::TABLES,
    reports::TABLES,
    weft_store::TABLES,
    weft_room::TABLES,
    weft_federation::TABLES,
    weft_accounts::TABLES,
    weft_media::TABLES,
    weft_services::TABLES,
    weft_sync::TABLES,
    weft_signin::TABLES
);
