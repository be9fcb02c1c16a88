//! What users have reported: events, rooms and other users.

use http::Method;
use ruma::{
    EventId, RoomId, UserId,
    events::{StaticEventContent, room::name::RoomNameEventContent},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_actors::reports::{Report, Subject};
use weft_event::CANONICAL_ALIAS;
use weft_room::AdminView;
use weft_store::{Error, Result};

use super::{
    AdminRequest, Routes,
    page::{Dir, Paging, holds},
};
use crate::http::Json;

pub(super) fn routes(routes: &mut Routes<'_>) {
    for listing in ["event_reports", "room_reports", "user_reports"] {
        let one = format!("v1/{listing}/{{id}}");
        routes
            .add(Method::GET, &format!("v1/{listing}"), move |ask| super::blocking(ask, move |ask| list(ask, listing)));
        routes.add(Method::GET, &one, move |ask| async move {
            Json::of(row(&ask, ask.arg(0)?, &find(&ask, listing)?, true)?)
        });
        routes.add(Method::DELETE, &one, move |ask| async move {
            find(&ask, listing)?;
            ask.admin.delete_report(ask.arg(0)?).await
        });
    }
}

fn listing_of(report: &Report) -> &'static str {
    match report.subject {
        Subject::Event(..) => "event_reports",
        Subject::Room(_) => "room_reports",
        Subject::User(_) => "user_reports",
    }
}

fn find(ask: &AdminRequest, listing: &str) -> Result<Report> {
    let report = ask.admin.report(ask.arg(0)?)?.filter(|report| listing_of(report) == listing);
    report.ok_or_else(|| Error::not_found("There is no such report."))
}

#[derive(Serialize)]
struct Row<'a> {
    id: u64,
    received_ts: u64,
    user_id: &'a UserId,
    reason: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_user_id: Option<&'a UserId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    room_id: Option<&'a RoomId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<&'a EventId>,
    #[serde(flatten)]
    room: Option<RoomNames>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event_json: Option<Value>,
}

#[derive(Serialize)]
struct RoomNames {
    name: Option<String>,
    canonical_alias: Option<String>,
}

fn row<'a>(ask: &AdminRequest, id: u64, report: &'a Report, with_event: bool) -> Result<Row<'a>> {
    let (room_id, event_id, target_user_id) = match &report.subject {
        Subject::Event(room, event) => (Some(&**room), Some(&**event), None),
        Subject::Room(room) => (Some(&**room), None, None),
        Subject::User(user) => (None, None, Some(&**user)),
    };
    let (mut room, mut event) = (None, ask.admin.evidence(id)?);
    match room_id.map(|id| AdminView::open(&ask.admin, id)) {
        // A report outlives its room, so a room that is gone is no error.
        None | Some(Err(Error::Refused(_))) => {}
        Some(view) => {
            let view = view?;
            let name = view.text(RoomNameEventContent::TYPE, "name")?;
            room = Some(RoomNames { name, canonical_alias: view.text(CANONICAL_ALIAS, "alias")? });
            if let (None, Some(id)) = (&event, event_id) {
                event = view.event(id)?;
            }
        }
    }
    if let Some(Value::Object(event)) = &mut event {
        event.entry("unsigned").or_insert_with(|| Value::Object(Default::default()));
    }
    Ok(Row {
        id,
        received_ts: report.ts,
        user_id: &report.reporter,
        reason: &report.reason,
        target_user_id,
        room_id,
        event_id,
        room,
        sender: event.as_ref().and_then(|event| event["sender"].as_str()).map(str::to_owned),
        event_json: event.filter(|_| with_event),
    })
}

fn list(ask: &AdminRequest, listing: &str) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        user_id: Option<String>,
        room_id: Option<String>,
        event_sender_user_id: Option<String>,
    }
    let (filter, paging) = (ask.query::<Filter>()?, ask.query::<Paging>()?);
    let (reports, mut rows) = (ask.admin.reports()?, Vec::new());
    for (id, report) in reports.iter().filter(|(_, report)| listing_of(report) == listing) {
        let row = row(ask, *id, report, false)?;
        let wanted = holds(Some(row.user_id.as_str()), filter.user_id.as_deref())
            && holds(row.room_id.map(RoomId::as_str), filter.room_id.as_deref())
            && holds(row.sender.as_deref(), filter.event_sender_user_id.as_deref());
        rows.extend(wanted.then_some(row));
    }
    if paging.dir != Some(Dir::Forward) {
        rows.reverse();
    }
    paging.answer(listing, rows, |next| next)
}
