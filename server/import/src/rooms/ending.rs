//! What follows a room's events: the current state, and where each local user stands.

use anyhow::Result;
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

pub fn end(room: &mut Room<'_>, filler: &mut Filler<'_>) -> Result<()> {
    if !room.is_empty() {
        let sql = "SELECT event_id FROM event_forward_extremities WHERE room_id = $1";
        let tips = filler.dbs.0.all::<(String,)>(sql, &[room.id.as_str()])?.into_iter();
        room.finish_import(&Vec::from_iter(tips.filter_map(|(id,)| id.try_into().ok())))?;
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
