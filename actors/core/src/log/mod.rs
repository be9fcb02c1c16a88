//! The room core: one turn of a room, from the checks on an event to its place in the log.
//!
//! `record` is what a room stores, `merge` resolves forks, `index` serves searches, and `incomplete` is what a room lacks.

pub mod actor;
mod append;
mod auth;
pub mod build;
pub mod counter_jump;
pub mod expiry;
pub mod features;
pub mod forget;
mod gap;
pub mod grant;
pub mod hole;
pub mod import;
pub mod incomplete;
pub mod index;
pub mod merge;
mod namesake;
pub mod ordering;
pub mod orphans;
pub mod policy;
pub mod purge;
pub mod receive;
pub mod record;
mod redact;
mod refill;
pub mod retold;
pub mod send;
pub mod sticky;
mod strict;
pub mod turn;

weft_store::catalog!(
    orphans::TABLES,
    expiry::TABLES,
    gap::TABLES,
    hole::TABLES,
    import::TABLES,
    incomplete::TABLES,
    index::TABLES,
    record::TABLES,
    retold::TABLES,
    sticky::TABLES
);
