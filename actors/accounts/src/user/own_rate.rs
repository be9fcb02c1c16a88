//! The rate of writes that an admin has given one user, such as a moderation bot.

use std::time::Duration;

use ruma::UserId;
use serde::{Deserialize, Serialize};
use weft_store::{
    Result,
    config::Rate,
    db::{Snapshot, Table, Txn},
};

const OWN_RATE: Table<UserId, (), OwnRate> = Table::new("own_rate");

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnRate {
    pub messages_per_second: u32,
    pub burst_count: u32,
}

impl OwnRate {
    /// `None` for a user who is free of rates.
    pub fn rate(self) -> Option<Rate> {
        let interval = Duration::from_secs(1).checked_div(self.messages_per_second)?;
        Some(Rate { interval, burst: self.burst_count.max(1) })
    }
}

pub fn get(read: &dyn Snapshot, user: &UserId) -> Result<Option<OwnRate>> {
    OWN_RATE.of(user).get(read, ())
}

/// For the user's turn.
pub fn set(txn: &mut Txn, user: &UserId, rate: Option<OwnRate>) {
    OWN_RATE.of(user).set(txn, (), rate.as_ref());
}

weft_store::catalog!(OWN_RATE);
