//! A room's events, whoever may see them, and purges of them.

use http::Method;
use ruma::{OwnedEventId, api::client::room::get_event_by_timestamp::v1 as by_timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weft_actors::admin::history::Until;
use weft_room::{AdminView, RoomView};
use weft_services::{
    ServiceLayer,
    directory::{alias, hierarchy},
};
use weft_store::{Error, Result};

use super::{AdminRequest, Routes, blocking};
use crate::{
    client::room::{context, read, spaces},
    http::Json,
    paging::direction,
};

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/fetch_event/{event}", event);
    routes.get("v1/rooms/{room}/state", state);
    routes.get("v1/rooms/{room}/context/{event}", |ask| context::around(&ask.log()?, &ask.as_client()?));
    routes.get("v1/rooms/{room}/messages", |ask| Json::from_ruma(read::page(&ask.log()?, &ask.as_client()?)?));
    routes.get("v1/rooms/{room}/timestamp_to_event", by_timestamp);
    routes.add(Method::GET, "v1/rooms/{room}/hierarchy", |ask| async move {
        spaces::tree_page(hierarchy::for_admin(&ask.admin.on::<ServiceLayer>(&ask.admin.hs), ask.as_client()?).await?)
    });
    routes.add(Method::GET, "v1/rooms/{room}/forward_extremities", extremities);
    routes.add(Method::POST, "v1/purge_history/{room}", purge);
    routes.add(Method::POST, "v1/purge_history/{room}/{event}", purge);
    routes.get("v1/purge_history_status/{id}", purge_status);
}

impl AdminRequest {
    fn log(&self) -> Result<RoomView<'_>> {
        RoomView::for_admin(&self.admin, &self.viewer, &self.room()?)
    }
}

fn event(ask: &AdminRequest) -> Result<Json> {
    let id: OwnedEventId = ask.arg(0)?;
    let view = AdminView::holding(&ask.admin, &id)?;
    let Some(Value::Object(mut event)) = view.event(&id)? else {
        return Err(Error::not_found("There is no such event."));
    };
    event.insert("event_id".to_owned(), json!(id));
    event.entry("unsigned").or_insert_with(|| json!({}));
    Json::field("event", event)
}

fn state(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        #[serde(rename = "type")]
        kind: Option<String>,
    }
    let (Filter { kind }, log) = (ask.query()?, ask.log()?);
    let mut events = log.state_events::<()>()?.collect::<Result<Vec<_>>>()?;
    events.retain(|event| kind.is_none() || event.get_field("type").ok().flatten() == kind);
    events.sort_by_cached_key(|event| ["type", "state_key"].map(|name| event.get_field::<String>(name).ok()));
    Json::field("state", events)
}

fn by_timestamp(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Query {
        ts: u64,
        #[serde(default = "forward")]
        dir: ruma::api::Direction,
    }
    fn forward() -> ruma::api::Direction {
        ruma::api::Direction::Forward
    }
    let Query { ts, dir } = ask.query()?;
    let (found, _) = ask.log()?.nearest(ts, direction(dir))?;
    let found = found.ok_or_else(|| Error::not_found("The room has no event on that side of that time."))?;
    let ts = ruma::MilliSecondsSinceUnixEpoch(ruma::UInt::new_saturating(found.ts));
    Json::from_ruma(by_timestamp::Response::new(found.id, ts))
}

async fn extremities(ask: AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Row {
        event_id: OwnedEventId,
        state_group: Option<u64>,
        depth: u64,
        received_ts: u64,
    }
    let room = alias::locate(&ask.admin.hs, ask.arg(0)?, Vec::new()).await?.room;
    let tips = AdminView::open(&ask.admin, &room)?.tips()?.into_iter();
    let rows = tips.map(|tip| Row { event_id: tip.id, state_group: None, depth: tip.depth, received_ts: tip.ts });
    let rows = Vec::from_iter(rows);
    Json::of(json!({"count": rows.len(), "results": rows}))
}

async fn purge(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        purge_up_to_event_id: Option<OwnedEventId>,
        purge_up_to_ts: Option<u64>,
        #[serde(default)]
        delete_local_events: bool,
        #[serde(default)]
        dry_run: bool,
    }
    let (request, in_path) = (ask.body::<Request>()?, (ask.args.len() > 1).then(|| ask.arg(1)).transpose()?);
    let until = in_path.or(request.purge_up_to_event_id).map(Until::Event).or(request.purge_up_to_ts.map(Until::Time));
    let until = until.ok_or_else(|| Error::bad_json("Give `purge_up_to_event_id` or `purge_up_to_ts`."))?;
    let room = alias::locate(&ask.admin.hs, ask.arg(0)?, Vec::new()).await?.room;
    let spares_local = !request.delete_local_events;
    if !request.dry_run {
        return Json::field("purge_id", ask.admin.purge_history(room, until, spares_local).await?);
    }
    let counted = blocking(ask, move |ask| {
        let view = AdminView::open(&ask.admin, &room)?;
        view.count_before(ask.admin.cut(&view, &until)?, spares_local)
    });
    Json::field("messages", counted.await?)
}

fn purge_status(ask: &AdminRequest) -> Result<Json> {
    Json::of(match ask.admin.purge(&ask.args[0])?.outcome {
        None => json!({"status": "active"}),
        Some(Ok(removed)) => json!({"status": "complete", "messages": removed}),
        Some(Err(error)) => json!({"status": "failed", "error": error}),
    })
}
