//! What follows a room's events: redactions by a ban, the current state, and where each local user stands.

use anyhow::Result;
use ruma::OwnedEventId;
use weft_room::{Room, import::ImportedStanding};
use weft_store::db::Position;

use super::{
    fetch::{COLUMNS, Fetched, JOINS},
    filling::Filler,
};
use crate::{
    run::cause_of_loss,
    source::{Cell, refusal},
};

fn ids(filler: &mut Filler<'_>, sql: &str) -> Result<Vec<(OwnedEventId, Option<OwnedEventId>)>> {
    let rows = filler.dbs.0.all::<(String, Option<String>)>(sql, &[filler.plan.id.as_str()])?.into_iter();
    Ok(rows.filter_map(|(id, other)| Some((id.try_into().ok()?, other.and_then(|id| id.try_into().ok())))).collect())
}

pub fn end(room: &mut Room<'_>, filler: &mut Filler<'_>) -> Result<()> {
    if !room.is_empty() {
        if filler.dbs.0.has("room_ban_redactions", "room_id")? {
            let sql = "SELECT e.event_id, b.redacting_event_id FROM room_ban_redactions b
                JOIN events e ON e.room_id = b.room_id AND e.sender = b.user_id
                WHERE b.room_id = $1 AND (b.redact_end_ordering IS NULL OR e.stream_ordering < b.redact_end_ordering)";
            for (target, cause) in ids(filler, sql)? {
                cause.map_or(Ok(()), |cause| room.import_ban_redaction(&target, &cause))?;
            }
        }
        let tips = ids(filler, "SELECT event_id, NULL FROM event_forward_extremities WHERE room_id = $1")?;
        room.finish_import(&Vec::from_iter(tips.into_iter().map(|(id, _)| id)))?;
    }

    let sql = format!(
        "SELECT {COLUMNS}, (SELECT forgotten FROM room_memberships m WHERE m.event_id = e.event_id)
        FROM local_current_membership l JOIN events e ON e.event_id = l.event_id {JOINS} WHERE l.room_id = $1"
    );
    let (plan, mut losses) = (filler.plan, Vec::new());
    filler.dbs.0.each(&sql, &[plan.id.as_str()], &mut |mut row| {
        let forgotten = row.0.pop() == Some(Cell::Int(1));
        let Fetched { id, order: (_, stream), parsed, .. } = Fetched::new(plan, row)?;
        let stand = || {
            let parsed = parsed.map_err(refusal)?;
            let (at, preview) =
                (Position(stream.try_into().unwrap_or(0)), parsed.unsigned.invite_room_state.as_deref());
            Ok(room.import_standing(ImportedStanding { pdu: &parsed.pdu, at, preview, forgotten })?)
        };
        losses.extend(cause_of_loss(stand())?.map(|cause| (id, cause)));
        Ok(())
    })?;
    losses.into_iter().for_each(|(id, cause)| filler.lose("memberships", &id, cause));
    Ok(())
}
