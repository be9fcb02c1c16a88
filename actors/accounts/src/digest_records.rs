//! Email pushers as they are stored. One belongs to an address of its user, and is removed with that address.

use std::time::Duration;

use ruma::{OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    db::{Global, Position, Table, Txn},
    flow::Flows,
};

/// By user and address.
pub const DIGESTS: Table<Global, (OwnedUserId, String), Subscription> = Table::new("digests");

/// The links at the end of digests.
pub const UNSUBSCRIBE: Flows<(OwnedUserId, String)> = Flows::new("unsubscribe_links", Duration::from_secs(60 * 86_400));

#[derive(Serialize, Deserialize)]
pub struct Subscription {
    /// Nothing that arrived up to here is told of.
    pub since: Position,
    pub sent_ms: u64,
    /// How many digests have been sent since the user was last seen.
    pub unheeded: u32,
    /// The pusher's JSON, as the client API shows it.
    pub json: String,
}

/// For the user's turn.
pub fn unsubscribe(txn: &mut Txn, user: &UserId, address: &str) {
    DIGESTS.of(&Global).delete(txn, (user, address));
}

weft_store::catalog!(DIGESTS, UNSUBSCRIBE);
