//! Requests to other servers whose answers are streamed.

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Request, Response, header};
use ruma::{ServerName, api::federation::authentication::ServerSignatures};
use weft_runtime::Chunks;
use weft_store::{Error, Result};

use super::{client::Credentials, discovery::discover, outcome};
use crate::{FederationLayer, contact};

/// A signed `GET` of `path`, which fails at once while `server` is in back-off.
///
/// The caller bounds the answer's body, in bytes and in time.
pub async fn download(hs: &FederationLayer, server: &ServerName, path: &str) -> Result<Response<Chunks<'static>>> {
    crate::bans::require_admitted(hs, server)?;
    contact::require_due(hs, server)?;
    contact::require_welcome(hs, server, contact::Traffic::Media)?;
    let began = hs.rt.clock.uptime();
    let route = discover(hs, server).await;
    let request = Request::get(path).header(header::HOST, &route.authority).body(Vec::new());
    let mut request = request.map_err(Error::invalid_param)?;
    ServerSignatures::add(hs, server, &mut request)?;
    let (request, mut response) = (request.map(Bytes::from), Err(String::new()));
    for target in &route.targets {
        response = hs.outbound.open(target, request.clone()).await;
        if response.is_ok() {
            break;
        }
    }
    let response = match response {
        Ok(response) => response,
        Err(cause) => return Err(outcome::unanswered(hs, server, began, cause).await),
    };
    if response.status().is_success() {
        contact::note_answer(hs, server, true);
        return Ok(response);
    }
    let ((head, mut content), mut body) = (response.into_parts(), Vec::new());
    while body.len() < outcome::MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = content.try_next().await
    {
        body.extend_from_slice(&chunk);
    }
    Err(outcome::refused(hs, server, (began, Some(contact::Traffic::Media)), &head, &body).await)
}
