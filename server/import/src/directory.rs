//! What is kept about rooms: receipts, aliases, the directory, blocks and reports.

use anyhow::Result;
use ruma::{OwnedEventId, OwnedRoomAliasId, OwnedRoomId, OwnedUserId};
use serde_json::Value;
use weft_accounts::user::account::NOTICES_LOCALPART;
use weft_actors::reports::{Report, Subject};
use weft_services::{
    directory::{alias, public},
    ephemeral::receipts::{self, PRIVATE, PUBLIC},
};
use weft_store::db::Position;

use crate::{
    Job,
    accounts::local_user,
    rooms::Core,
    run::{Run, Stage},
    source::{Db, Json},
};

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let mut core = Core::new(job)?;
    let sql = format!(
        "SELECT room_id, user_id, receipt_type, COALESCE(thread_id, ''), event_id, data, event_stream_ordering
        FROM receipts_linearized WHERE receipt_type IN ('{PUBLIC}', '{PRIVATE}') ORDER BY stream_id, 1, 2, 3, 4"
    );
    type Receipt = (OwnedRoomId, OwnedUserId, String, String, OwnedEventId, Json<Value>, Option<i64>);
    run.rows(db, Stage { what: "receipts", named_by: 3, sql: &sql }, |run, row: Receipt| {
        let (room, user, kind, thread, event, Json(data), stream) = row;
        let (ts, covers) = (data["ts"].as_u64().unwrap_or(0), stream.and_then(|it| it.try_into().ok()).map(Position));
        // Nobody can be shown the receipts of a room that is not here, and its loss is listed.
        let read =
            |room: &mut weft_room::Room<'_>| Ok(receipts::import(room, &(user, (kind, thread)), event, ts, covers)?);
        core.turn(&mut run.txn, (&room, None), read).map(drop)
    })?;

    let server = local_user(job, NOTICES_LOCALPART)?;
    let sql = "SELECT room_alias, room_id, creator FROM room_aliases ORDER BY 1";
    type Alias = (OwnedRoomAliasId, OwnedRoomId, Option<OwnedUserId>);
    run.rows(db, Stage { what: "aliases", named_by: 1, sql }, |run, (name, room, creator): Alias| {
        alias::import(&mut run.txn, &name, room, creator.unwrap_or_else(|| server.clone()));
        Ok(())
    })?;

    let sql = "SELECT room_id, NULL, NULL FROM rooms WHERE is_public UNION ALL
        SELECT room_id, appservice_id, network_id FROM appservice_room_list ORDER BY 1, 2, 3";
    type Listing = (OwnedRoomId, Option<String>, Option<String>);
    run.rows(db, Stage { what: "published rooms", named_by: 3, sql }, |run, (room, service, network): Listing| {
        public::import(&mut run.txn, &room, service.as_deref().zip(network.as_deref()));
        Ok(())
    })?;

    let sql = "SELECT room_id, user_id FROM blocked_rooms ORDER BY 1";
    run.rows(db, Stage { what: "blocked rooms", named_by: 1, sql }, |run, (room, admin): (OwnedRoomId, String)| {
        weft_actors::import::block(&mut run.txn, &room, &admin.try_into().unwrap_or_else(|_| server.clone()));
        Ok(())
    })?;
    reports(run, db)
}

/// Reports of events keep their IDs. Weft numbers all reports in one row, so those of rooms and users follow.
fn reports(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    let (mut queries, mut last) = (Vec::new(), 0);
    for (table, subject) in [
        ("event_reports", "room_id, event_id, NULL"),
        ("room_reports", "room_id, NULL, NULL"),
        ("user_reports", "NULL, NULL, target_user_id"),
    ] {
        if db.has(table, "id")? {
            let subject = subject.replace("NULL", "CAST(NULL AS TEXT)");
            queries.push(format!("SELECT id + {last}, user_id, reason, received_ts, {subject} FROM {table}"));
            last += db.number(&format!("SELECT MAX(id) FROM {table}"), &[])?;
        }
    }
    let sql = queries.join(" UNION ALL ") + " ORDER BY 1";
    type Row = (u64, OwnedUserId, Option<String>, u64, Option<OwnedRoomId>, Option<OwnedEventId>, Option<OwnedUserId>);
    run.rows(db, Stage { what: "reports", named_by: 2, sql: &sql }, |run, row: Row| {
        let (id, reporter, reason, ts, room, event, user) = row;
        let subject = match (room, event, user) {
            (Some(room), Some(event), _) => Subject::Event(room, event),
            (Some(room), None, _) => Subject::Room(room),
            (None, _, user) => Subject::User(user.ok_or_else(|| crate::source::refusal("it is about nothing"))?),
        };
        weft_actors::import::report(
            &mut run.txn,
            id,
            &Report { reporter, subject, reason: reason.unwrap_or_default(), ts },
        );
        Ok(())
    })
}
