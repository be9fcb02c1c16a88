//! Sync: what changed for a user since a position. It reads one snapshot, and enters a mailbox only to store what the
//! request itself changes, such as the user's presence.

pub mod classic;
mod feed;
mod fields;
pub mod legacy;
mod poll;
pub mod sliding;
mod token;

pub use self::{feed::Feeds, token::SyncToken};
