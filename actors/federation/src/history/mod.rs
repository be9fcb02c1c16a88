//! Fetching the events that a room needs from other servers: at a join, at a gap, and as a client pages back.

pub(crate) mod backfill;
mod blanks;
pub(crate) mod bundle;
pub(crate) mod fetch;
mod give_way;
pub(crate) mod policy;
