//! Moves a room's log on after a backup is restored.

use ruma::RoomId;
use weft_store::{Error, Result, db::Txn, lost_future::CounterJump};

use super::record::tables::{HEAD, MARKS};

/// Moves the end of the log past every place that was used after the backup was made. A pagination token from there then lies
/// between the restored events and the new ones.
pub fn jump_log_end(txn: &mut Txn, room: &RoomId, jump: CounterJump) -> Result<()> {
    let (Some(mut head), Some((last, _))) = (HEAD.of(room).get(txn, ())?, MARKS.of(room).last(txn, ..)?) else {
        return Ok(());
    };
    let end = &mut head.value.mark.end;
    end.offset = jump.fast(end.offset.unsigned_abs()).try_into().map_err(Error::invariant)?;
    // In place, because a new mark would count as activity and shuffle everyone's list of rooms.
    MARKS.of(room).put(txn, last, &head.value.mark);
    HEAD.of(room).put(txn, (), &head);
    Ok(())
}
