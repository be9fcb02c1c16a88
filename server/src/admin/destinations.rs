//! The servers that this one sends to.

use http::Method;
use ruma::{OwnedRoomId, OwnedServerName};
use serde::{Deserialize, Serialize};
use weft_federation::link::Destination;
use weft_room::AdminView;
use weft_store::Result;

use super::{
    AdminRequest, Routes, blocking,
    page::{Paging, holds},
};
use crate::http::Json;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/federation/destinations", list);
    routes.get("v1/federation/destinations/{server}", |ask| Json::of(row(destination(ask)?)));
    routes.get("v1/federation/destinations/{server}/rooms", rooms);
    routes.add(Method::POST, "v1/federation/destinations/{server}/reset_connection", |ask| {
        blocking(ask, |ask| ask.admin.links().retry_now(&ask.arg::<OwnedServerName>(0)?))
    });
}

fn destination(ask: &AdminRequest) -> Result<Destination> {
    ask.admin.links().destination(&ask.arg::<OwnedServerName>(0)?)
}

#[derive(Serialize)]
struct Row {
    destination: OwnedServerName,
    failure_ts: Option<u64>,
    retry_last_ts: u64,
    retry_interval: u64,
    last_error: Option<String>,
    queued: usize,
}

fn row(Destination { server, queued, outage }: Destination) -> Row {
    Row {
        destination: server,
        failure_ts: outage.as_ref().map(|outage| outage.since_ms),
        retry_last_ts: outage.as_ref().map_or(0, |outage| outage.pause.from_ms),
        retry_interval: outage.as_ref().map_or(0, |outage| outage.pause.length_ms),
        last_error: outage.map(|outage| outage.cause),
        queued,
    }
}

fn list(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        destination: Option<String>,
    }
    let (filter, paging) = (ask.query::<Filter>()?, ask.query::<Paging>()?);
    let mut rows: Vec<_> = ask.admin.links().destinations()?.into_iter().map(row).collect();
    rows.retain(|row| holds(Some(row.destination.as_str()), filter.destination.as_deref()));
    paging.answer("destinations", paging.sorted(rows, "destination")?, |next| next.to_string())
}

fn rooms(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Shared {
        room_id: OwnedRoomId,
    }
    let (server, paging, mut rows) = (destination(ask)?.server, ask.query::<Paging>()?, Vec::new());
    for view in AdminView::all(&ask.admin)? {
        rows.extend(view.servers()?.contains(&server).then(|| Shared { room_id: view.id().to_owned() }));
    }
    paging.answer("rooms", paging.sorted(rows, "room_id")?, |next| next.to_string())
}
