//! Asking an outside checker, in the protocol of synapse-http-antispam.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use serde_json::Value;
use weft_store::{
    Error, Result,
    config::{Callback, Checker, WhenDown},
    outbound::Limits,
};

use crate::ServiceLayer;

const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 1000;

async fn post(
    hs: &ServiceLayer,
    checker: &Checker,
    callback: Callback,
    body: Value,
) -> Result<Response<Bytes>, String> {
    let mut url = checker.url.clone();
    url.path_segments_mut().map_err(|()| "its URL takes no path")?.pop_if_empty().push(&callback.to_string());
    let mut request = Request::post(url.as_str()).header(header::CONTENT_TYPE, "application/json");
    if let Some(secret) = &checker.shared_secret {
        request = request.header(header::AUTHORIZATION, format!("Bearer {secret}"));
    }
    let request = request.body(body.to_string().into()).map_err(|error| error.to_string())?;
    let limits = Limits { time: Duration::from_millis(checker.timeout_ms.get().into()), bytes: MAX_ANSWER_BYTES };
    hs.screening.outbound.fetch(request, limits).await
}

/// The checker's verdict, or why the answer is none. A checker that fails, or does not know us, has refused nobody.
fn verdict(answer: &Response<Bytes>) -> Result<Result<()>, String> {
    let status = answer.status();
    if status.is_success() {
        return Ok(Ok(()));
    }
    let is_refusal = status.is_client_error() && status != StatusCode::UNAUTHORIZED;
    let body = serde_json::from_slice::<Value>(answer.body()).ok().filter(|body| body.is_object() && is_refusal);
    let body = body.ok_or_else(|| format!("it answered {status}"))?;
    let message = body["error"].as_str().unwrap_or("This server's spam checker has refused that.");
    Ok(Err(Error::forbidden(String::from_iter(message.chars().take(MAX_MESSAGE_CHARS)))))
}

/// Does nothing unless the config has a checker that takes `callback`.
pub(super) async fn ask(hs: &ServiceLayer, callback: Callback, body: impl FnOnce() -> Value) -> Result<()> {
    let settings = hs.config.moderation.get();
    let Some(checker) = settings.checker.as_ref().filter(|checker| checker.callbacks.contains(&callback)) else {
        return Ok(());
    };
    post(hs, checker, callback, body()).await.and_then(|answer| verdict(&answer)).unwrap_or_else(|cause| {
        tracing::warn!(%callback, cause, "the spam checker gave no verdict");
        let message = "This server's spam checker gives no answer just now. Try again later.";
        match checker.when_down {
            WhenDown::Allow => Ok(()),
            WhenDown::Refuse => Err(Error::unavailable(message)),
        }
    })
}
