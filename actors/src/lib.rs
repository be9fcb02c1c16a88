//! The homeserver: actix actors around synchronous cores, and the read side.
//!
//! Nothing here serves HTTP, or knows RocksDB, turmoil or the real clock. `docs/architecture.md` is the map.

pub mod account_data;
pub mod admin;
pub mod appservice;
pub mod check;
mod claim;
pub mod config;
pub mod db;
pub mod delayed;
pub mod directory;
pub mod e2ee;
pub mod ephemeral;
mod error;
pub mod federation;
mod health;
mod homeserver;
pub mod hub;
mod json;
pub mod link;
pub mod media;
pub mod membership;
pub mod metrics;
pub mod nesting;
pub mod openid;
pub mod outbound;
pub mod plants;
pub mod profile;
pub mod push;
pub mod reports;
pub mod reserved_key;
pub mod restore;
pub mod room;
pub mod search;
pub mod server_notices;
mod shell;
pub mod sync;
pub mod turn;
pub mod user;

pub use error::{Error, PeerError, PeerFault, Refusal, Result};
pub use homeserver::{Homeserver, Hs};
pub use shell::Backlog;

catalog!(
    account_data::TABLES,
    admin::TABLES,
    appservice::TABLES,
    claim::TABLES,
    delayed::TABLES,
    directory::TABLES,
    e2ee::TABLES,
    ephemeral::TABLES,
    federation::TABLES,
    hub::TABLES,
    link::TABLES,
    media::TABLES,
    membership::TABLES,
    openid::TABLES,
    profile::TABLES,
    push::TABLES,
    reports::TABLES,
    restore::TABLES,
    room::TABLES,
    server_notices::TABLES,
    user::TABLES
);
