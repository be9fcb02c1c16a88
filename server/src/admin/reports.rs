//! What users have reported: events, rooms and other users.

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use weft_actors::reports::{Report, Subject};
use weft_event::CANONICAL_ALIAS;
use weft_room::AdminView;
use weft_store::{Error, Result};

use super::{
    Ask, Routes,
    page::{Dir, Paging, holds},
};

pub(super) fn routes(routes: &mut Routes<'_>) {
    for listing in ["event_reports", "room_reports", "user_reports"] {
        let one = format!("v1/{listing}/{{id}}");
        routes
            .add(Method::GET, &format!("v1/{listing}"), move |ask| super::blocking(ask, move |ask| list(ask, listing)));
        routes.add(Method::GET, &one, move |ask| async move { row(&ask, ask.arg(0)?, &find(&ask, listing)?, true) });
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

fn find(ask: &Ask, listing: &str) -> Result<Report> {
    let report = ask.admin.report(ask.arg(0)?)?.filter(|report| listing_of(report) == listing);
    report.ok_or_else(|| Error::not_found("There is no such report."))
}

fn row(ask: &Ask, id: u64, report: &Report, with_event: bool) -> Result<Value> {
    let mut row = json!({"id": id, "received_ts": report.ts, "user_id": report.reporter, "reason": report.reason});
    let (room, event) = match &report.subject {
        Subject::Event(room, event) => (room, Some(event)),
        Subject::Room(room) => (room, None),
        Subject::User(user) => {
            row["target_user_id"] = json!(user);
            return Ok(row);
        }
    };
    row["room_id"] = json!(room);
    event.iter().for_each(|event| row["event_id"] = json!(event));
    let view = match AdminView::open(&ask.admin, room) {
        // A report outlives its room.
        Err(Error::Refused(_)) => return Ok(row),
        view => view?,
    };
    row["name"] = view.text("m.room.name", "name")?.into();
    row["canonical_alias"] = view.text(CANONICAL_ALIAS, "alias")?.into();
    if let Some(event) = event.map(|event| view.event(event)).transpose()?.flatten() {
        row["sender"] = event["sender"].clone();
        if with_event {
            row["event_json"] = event;
        }
    }
    Ok(row)
}

fn list(ask: &Ask, listing: &str) -> Result<Value> {
    #[derive(Deserialize)]
    struct Filter {
        user_id: Option<String>,
        room_id: Option<String>,
        event_sender_user_id: Option<String>,
    }
    let (filter, paging, mut rows) = (ask.query::<Filter>()?, ask.query::<Paging>()?, Vec::new());
    for (id, report) in ask.admin.reports()?.iter().filter(|(_, report)| listing_of(report) == listing) {
        let row = row(ask, *id, report, false)?;
        let terms =
            [("user_id", &filter.user_id), ("room_id", &filter.room_id), ("sender", &filter.event_sender_user_id)];
        rows.extend(terms.iter().all(|(field, term)| holds(&row[field], term.as_deref())).then_some(row));
    }
    if paging.dir != Some(Dir::Forward) {
        rows.reverse();
    }
    Ok(paging.answer(listing, rows, |next| next))
}
