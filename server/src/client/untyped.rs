//! For the endpoints whose ruma types can't carry what clients send or expect.

use http::Request;
use ruma::api::auth_scheme::AccessToken;
use weft_actors::{Result, room::Viewer};

use crate::http::{Call, Scheme};

/// The client that made `call`.
pub(super) async fn caller(call: &mut Call) -> Result<Viewer> {
    let mut head = Request::new(&[][..]);
    *head.method_mut() = call.request.method().clone();
    *head.uri_mut() = call.request.uri().clone();
    *head.headers_mut() = call.request.headers().clone();
    AccessToken::identify(&call.hs, &head).await
}
