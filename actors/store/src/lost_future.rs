//! What clients and peers may remember from after the backup that this store was restored from.

use crate::{
    db::{self, Global, Position, Table},
    error::Result,
};

/// For each restore, the position at which the store went on, and the last position of its backup.
pub const JUMPS: Table<Global, Position, Position> = Table::new("restores");

/// Moves counters forward by an amount that the clock gives, so that two restores of one backup don't reuse each
/// other's values either.
#[derive(Clone, Copy)]
pub struct CounterJump {
    pub now_ms: u64,
}

impl CounterJump {
    /// For a counter that moves under a million times a second. The result is still exact as a JSON number.
    pub fn fast(self, counter: u64) -> u64 {
        (counter + (1 << 32)).max(self.now_ms * 1000)
    }

    /// For one that moves under once a second.
    pub fn slow(self, counter: u64) -> u64 {
        (counter + 1000).max(self.now_ms / 1000)
    }
}

/// Whether `position` is not part of this store's history.
pub fn is_lost(reader: &db::Reader, position: Position) -> Result<bool> {
    if position >= reader.position {
        return Ok(position > reader.position);
    }
    let next = JUMPS.of(&Global).all(reader)?.into_iter().find(|(resumed, _)| *resumed > position);
    Ok(next.is_some_and(|(_, kept)| position > kept))
}

crate::catalog!(JUMPS);
