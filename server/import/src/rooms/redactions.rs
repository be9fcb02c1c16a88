//! What Synapse hides and the room core would not: it keeps an event's content for a while, and redacts it as it is read.

use anyhow::Result;
use ruma::{OwnedEventId, OwnedRoomId};
use serde_json::Value;

use super::Core;
use crate::{
    run::{Run, Stage},
    source::{Db, Json},
};

pub fn import(run: &mut Run<'_>, db: &mut Db, core: &mut Core) -> Result<()> {
    let mut redact = |run: &mut Run<'_>, (room, target, cause): (OwnedRoomId, OwnedEventId, OwnedEventId)| {
        core.turn(&mut run.txn, (&room, None), |room| Ok(room.import_redaction(&target, &cause)?)).map(drop)
    };

    // An outlier has no state to judge it by. Synapse marks one to be checked again unless its sender may redact anything.
    let sql = "SELECT e.room_id, r.redacts, r.event_id, j.internal_metadata FROM redactions r
        JOIN events e ON e.event_id = r.event_id JOIN event_json j ON j.event_id = r.event_id
        WHERE e.outlier AND EXISTS (SELECT 1 FROM events t WHERE t.event_id = r.redacts)
            AND NOT EXISTS (SELECT 1 FROM rejections x WHERE x.event_id = r.event_id) ORDER BY r.event_id";
    type Row = (OwnedRoomId, OwnedEventId, OwnedEventId, Json<Value>);
    run.rows(
        db,
        Stage { what: "redactions in purged history", named_by: 3, sql },
        |run, (room, target, cause, metadata): Row| {
            if metadata.0["recheck_redaction"] == true { Ok(()) } else { redact(run, (room, target, cause)) }
        },
    )?;

    if !db.has("room_ban_redactions", "room_id")? {
        return run.skip(1);
    }
    let sql = "SELECT b.room_id, e.event_id, b.redacting_event_id FROM room_ban_redactions b
        JOIN events e ON e.room_id = b.room_id AND e.sender = b.user_id
        WHERE b.redact_end_ordering IS NULL OR e.stream_ordering < b.redact_end_ordering ORDER BY 1, 2";
    run.rows(db, Stage { what: "events redacted by a ban", named_by: 2, sql }, redact)
}
