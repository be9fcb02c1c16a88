//! The metrics listener.

use http::{Method, Response, header::CONTENT_TYPE};
use weft_actors::{Error, Result};

use crate::http::{Body, Call, Router, full};

pub fn routes(router: &mut Router) {
    router.raw(Method::GET, "/metrics", metrics);
}

async fn metrics(call: Call) -> Result<Response<Body>> {
    let response =
        Response::builder().header(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8");
    response.body(full(call.hs.metrics.render())).map_err(Error::invariant)
}
