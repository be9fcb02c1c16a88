//! The routes that monitoring asks for.

use http::{Method, Response, header::CONTENT_TYPE};
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Router, full};

pub const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(router: &mut Router) {
    router.raw(Method::GET, "/metrics", metrics);
}

pub fn health_route(router: &mut Router) {
    router.raw(Method::GET, "/health", health);
}

async fn metrics(call: Call, _: Anyone) -> Result<Response<Body>> {
    let response = Response::builder().header(CONTENT_TYPE, FORMAT);
    response.body(full(call.hs.render_metrics())).map_err(Error::invariant)
}

async fn health(call: Call, _: Anyone) -> Result<Response<Body>> {
    call.admission.gate.check_room()?;
    call.hs.check_health().await.map(|()| Response::new(full("OK\n")))
}
