//! The servers that this one sends to.

use http::Method;
use ruma::OwnedServerName;
use serde::Deserialize;
use serde_json::{Value, json};
use weft_federation::link::Destination;
use weft_room::AdminView;
use weft_store::Result;

use super::{
    Ask, Routes, blocking,
    page::{Paging, holds},
};

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/federation/destinations", list);
    routes.get("v1/federation/destinations/{server}", |ask| Ok(row(destination(ask)?)));
    routes.get("v1/federation/destinations/{server}/rooms", rooms);
    routes.add(Method::POST, "v1/federation/destinations/{server}/reset_connection", |ask| {
        blocking(ask, |ask| ask.admin.links().retry_now(&ask.arg::<OwnedServerName>(0)?))
    });
}

fn destination(ask: &Ask) -> Result<Destination> {
    ask.admin.links().destination(&ask.arg::<OwnedServerName>(0)?)
}

fn row(Destination { server, queued, outage }: Destination) -> Value {
    let outage = outage.as_ref();
    json!({
        "destination": server,
        "failure_ts": outage.map(|outage| outage.since_ms),
        "retry_last_ts": outage.map_or(0, |outage| outage.pause.from_ms),
        "retry_interval": outage.map_or(0, |outage| outage.pause.length_ms),
        "last_error": outage.map(|outage| &outage.cause),
        "queued": queued,
    })
}

fn list(ask: &Ask) -> Result<Value> {
    #[derive(Deserialize)]
    struct Filter {
        destination: Option<String>,
    }
    let (filter, paging) = (ask.query::<Filter>()?, ask.query::<Paging>()?);
    let mut rows: Vec<_> = ask.admin.links().destinations()?.into_iter().map(row).collect();
    rows.retain(|row| holds(&row["destination"], filter.destination.as_deref()));
    paging.sort(&mut rows, "destination")?;
    Ok(paging.answer("destinations", rows, |next| next.to_string()))
}

fn rooms(ask: &Ask) -> Result<Value> {
    let (server, paging, mut rows) = (destination(ask)?.server, ask.query::<Paging>()?, Vec::new());
    for view in AdminView::all(&ask.admin)? {
        rows.extend(view.servers()?.contains(&server).then(|| json!({"room_id": view.id()})));
    }
    paging.sort(&mut rows, "room_id")?;
    Ok(paging.answer("rooms", rows, |next| next.to_string()))
}
