//! Dehydrated devices (MSC3814).

use http::{Method, Response};
use ruma::{events::AnyToDeviceEvent, serde::Raw};
use serde::{Deserialize, Serialize};
use weft_accounts::user::{Callers, dehydrated};
use weft_room::Viewer;
use weft_store::Result;

use crate::http::{Body, Call, Class, Json, Router, json, respond};

const PATH: &str = "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device";

pub fn routes(router: &mut Router) {
    let (mut router, events) = (router.open_to(Callers::SUSPENDED), format!("{PATH}/{{device_id}}/events"));
    router.raw(Method::GET, PATH, get).raw(Method::PUT, PATH, put).raw(Method::DELETE, PATH, delete);
    router
        .raw(Method::GET, &events, messages)
        .classed(Class::Read, |router| router.raw(Method::POST, &events, messages));
}

async fn get(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    json(dehydrated::get(&call.hs.reader(), &viewer.user)?)
}

async fn put(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let upload = call.json().await?;
    respond(Json::field("device_id", dehydrated::put(&call.hs, &viewer.user, upload).await?)?)
}

async fn delete(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    respond(Json::field("device_id", dehydrated::delete(&call.hs, &viewer.user).await?)?)
}

/// A client that gets them stops at a page with no token. One that posts is older, and stops at an empty page.
async fn messages(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Query {
        from: Option<String>,
        limit: Option<usize>,
    }
    #[derive(Deserialize)]
    struct Posted {
        next_batch: Option<String>,
    }
    #[derive(Serialize)]
    struct Answer {
        events: Vec<Raw<AnyToDeviceEvent>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_batch: Option<String>,
    }
    let (Query { from, limit }, is_posted) = (call.query()?, call.request.method() == Method::POST);
    let from = if is_posted { call.json::<Posted>().await?.next_batch } else { from };
    let (hs, id) = (&call.hs, call.args[0].as_str().into());
    let page = hs.read(|| dehydrated::messages(&hs.reader(), &viewer.user, id, from.as_deref(), limit)).await?;
    json(Answer { events: page.events, next_batch: (page.has_more || is_posted).then(|| page.next.to_string()) })
}
