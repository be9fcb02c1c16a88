//! Events as they travel between servers: their form, hashes and signatures, and the authorization rules.
//!
//! Nothing here reads a room. Each function is given the events and the state that it needs.

pub mod memo;
mod order;
pub mod pdu;
pub mod rules;
pub mod signer;
mod unverified;

use serde::{Deserialize, Serialize};

pub use self::{
    order::sort_topologically,
    pdu::{
        MAX_EVENT_BYTES, Pdu,
        citation::Citation,
        seal::{bytes_without, is_signature, unbase64},
    },
    signer::Signer,
    unverified::Unverified,
};

pub const CANONICAL_ALIAS: &str = "m.room.canonical_alias";
pub const CREATE: &str = "m.room.create";
pub const HISTORY_VISIBILITY: &str = "m.room.history_visibility";
pub const JOIN_RULES: &str = "m.room.join_rules";
pub const MEMBER: &str = "m.room.member";
pub const POWER_LEVELS: &str = "m.room.power_levels";
pub const REDACTION: &str = "m.room.redaction";
/// The kinds of state that the authorization rules read.
pub const AUTHORIZING: [&str; 5] = [CREATE, JOIN_RULES, MEMBER, POWER_LEVELS, "m.room.third_party_invite"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Membership {
    Join,
    Invite,
    Knock,
    Leave,
    Ban,
}

/// An event type and a state key.
pub type Slot = (String, String);
