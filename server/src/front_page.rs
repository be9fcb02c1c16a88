//! `/`, for someone who has typed the server's address into a browser.

use html_escape::encode_text;
use http::{Method, Response, header};
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Router, full};

const TEMPLATE: &str = include_str!("front_page.html");

pub fn routes(router: &mut Router) {
    router.raw(Method::GET, "/", page);
}

async fn page(call: Call, _: Anyone) -> Result<Response<Body>> {
    let config = &call.hs.config;
    let address = config.discovery.base_url.as_deref().unwrap_or("the address of this page");
    let joining = match config.registration.open {
        true => "You can make an account in the app.",
        false => "To make an account, you need a registration token from the server's admin.",
    };
    let (name, address) = (encode_text(config.server_name.as_str()), encode_text(address));
    let values = [&*name, &name, &address, joining, ""];
    let text: String = TEMPLATE.split("{}").zip(values).flat_map(|(text, value)| [text, value]).collect();
    let response = Response::builder()
        .header(header::CONTENT_TYPE, "text/html; charset=utf-8")
        .header(header::CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'");
    response.body(full(text)).map_err(Error::invariant)
}
