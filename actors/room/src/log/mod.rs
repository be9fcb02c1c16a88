//! The room core: one turn of a room, from the checks on an event to its place in the log.
//!
//! `record` is what a room stores, `merge` resolves forks, `index` serves searches, and `incomplete` is what a room lacks.

pub(crate) mod actor;
mod append;
mod auth;
pub(crate) mod build;
pub(crate) mod features;
pub(crate) mod forget;
mod gap;
pub(crate) mod hole;
pub(crate) mod incomplete;
pub(crate) mod index;
pub(crate) mod leap;
pub(crate) mod merge;
pub(crate) mod ordering;
pub(crate) mod pass;
pub(crate) mod policy;
pub mod purge;
pub(crate) mod receive;
pub(crate) mod record;
mod redact;
mod restore;
pub(crate) mod retold;
pub(crate) mod send;
mod strict;
pub(crate) mod turn;

weft_store::catalog!(gap::TABLES, hole::TABLES, incomplete::TABLES, index::TABLES, record::TABLES, retold::TABLES);
