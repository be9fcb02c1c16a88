//! A store that was imported from Synapse, and the tokens that its clients still hold.
//!
//! An import files each room's marks, and each standing, under Synapse's own stream ordering, and each to-device message
//! under its stream ID. All else comes at later positions. So the numbers in an old token are positions here.

use crate::{
    db::{Global, Position, Seq, Snapshot, Table, Txn},
    error::Result,
};

/// A position after all of Synapse's, and before all of this store's own.
const BOUNDARY: Table<Global, (), Position> = Table::new("imported");

/// How far the import has got, and what it could not bring. Both are written in the batches that they tell of.
pub const PROGRESS: Table<Global, (), String> = Table::new("import_progress");
pub const LOSSES: Table<Global, Seq, String> = Table::new("import_losses");

pub fn boundary(read: &dyn Snapshot) -> Result<Option<Position>> {
    BOUNDARY.of(&Global).get(read, ())
}

pub fn set_boundary(txn: &mut Txn, position: Position) {
    BOUNDARY.of(&Global).put(txn, (), &position);
}

/// The streams of one of Synapse's tokens that Weft goes on from. A client gets the others' latest values again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SynapseToken {
    /// Only a pagination token has one.
    pub depth: Option<i64>,
    /// It is negative in backfilled history.
    pub events: i64,
    pub to_device: Position,
    pub device_lists: u64,
}

/// A stream that has several writers is `m`, the position that they have all reached, and then each one's own.
fn least<T: std::str::FromStr>(stream: &str) -> Option<T> {
    stream.strip_prefix('m').unwrap_or(stream).split('~').next()?.parse().ok()
}

impl SynapseToken {
    /// `None` for any other text, and so for each token of Weft's.
    pub fn parse(token: &str) -> Option<Self> {
        let streams = Vec::from_iter(token.split('_'));
        let (depth, events) = match streams[0].strip_prefix('t') {
            Some(key) => key.split_once('-').and_then(|(depth, events)| Some((Some(depth.parse().ok()?), events)))?,
            None if streams.len() >= 8 && token.starts_with(['s', 'm']) => (None, &streams[0][1..]),
            None => return None,
        };
        let stream = |index: usize| streams.get(index).map_or(Some(0), |stream| least(stream));
        Some(Self { depth, events: least(events)?, to_device: Position(stream(6)?), device_lists: stream(7)? })
    }

    /// As [`Self::parse`], if the store came from Synapse. In any other, the numbers mean nothing.
    pub fn held(read: &dyn Snapshot, token: &str) -> Result<Option<Self>> {
        let Some(token) = Self::parse(token) else { return Ok(None) };
        Ok(boundary(read)?.map(|boundary| Self { to_device: token.to_device.min(boundary), ..token }))
    }

    pub fn position(self) -> Position {
        Position(self.events.try_into().unwrap_or(0))
    }
}

crate::catalog!(BOUNDARY, PROGRESS, LOSSES);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_none_of_wefts() {
        let token = |depth, events, to_device, device_lists| {
            Some(SynapseToken { depth, events, to_device: Position(to_device), device_lists })
        };
        assert_eq!(SynapseToken::parse("s123_4_0_5_6_7_8_9_0_1"), token(None, 123, 8, 9));
        assert_eq!(SynapseToken::parse("m56~2.58~3.59_4_0_m5~1.6_6_7_8_m9~1.11_0_1_0"), token(None, 56, 8, 9));
        assert_eq!(SynapseToken::parse("t7--12_0_0_0_0_0_0_0_0_0"), token(Some(7), -12, 0, 0));
        assert_eq!(SynapseToken::parse("t7-12"), token(Some(7), 12, 0, 0));
        for ours in ["", "s123", "s123_d45", "s123_00ff_abcd", "t0_5", "t1_-5", "é_1_2_3_4_5_6_7", "s_______"] {
            assert_eq!(SynapseToken::parse(ours), None, "{ours}");
        }
    }
}
