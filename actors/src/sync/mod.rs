//! Sync: what changed for a user since a position. It reads one snapshot, and never enters a mailbox.

mod classic;
mod feed;
mod token;

pub use self::{classic::sync, feed::Feeds, token::SyncToken};
