//! What the end of a request says of its server: that it is up, that it is down, or that it wants a pause.

use std::time::{Duration, UNIX_EPOCH};

use http::{HeaderMap, StatusCode, header};
use ruma::ServerName;
use serde_json::{Map, Value};
use weft_store::{Error, PeerFault, Refusal};

use crate::{
    FederationLayer,
    contact::{self, Traffic},
};

/// A longer body of an error is not read.
pub(crate) const MAX_ERROR_BYTES: usize = 1 << 16;
const MAX_MESSAGE_CHARS: usize = 1000;
/// The fields of an error that the spec gives a meaning, beside its code and message.
const DETAILS: [&str; 2] = ["retry_after_ms", "room_version"];

/// Records that no answer came to a request that `began` at that uptime.
pub(crate) async fn unanswered(hs: &FederationLayer, server: &ServerName, began: Duration, cause: String) -> Error {
    hs.routes.doubt(server);
    contact::note_failure(hs, server, began, &cause).await;
    PeerFault::Unreachable(cause).of(server)
}

/// Records an answer that is no success.
pub(crate) async fn refused(
    hs: &FederationLayer,
    server: &ServerName,
    (began, traffic): (Duration, Option<Traffic>),
    head: &http::response::Parts,
    body: &[u8],
) -> Error {
    let (status, body) = (head.status, body.get(..MAX_ERROR_BYTES).unwrap_or(body));
    let mut details = serde_json::from_slice::<Map<String, Value>>(body).unwrap_or_default();
    let text = |name: &str| Some(details.get(name)?.as_str()?.chars().take(MAX_MESSAGE_CHARS).collect::<String>());
    let (code, message) = (text("errcode"), text("error").unwrap_or_default());
    details.retain(|name, value| {
        DETAILS.contains(&name.as_str()) && (value.is_number() || value.as_str().is_some_and(|text| text.len() < 256))
    });
    // A homeserver's own errors have a code. These statuses without one come from a proxy whose homeserver is down.
    if code.is_none() && matches!(status.as_u16(), 502..=504 | 520..=530) {
        hs.routes.doubt(server);
        contact::note_failure(hs, server, began, &format!("its proxy answered {status}")).await;
    } else {
        contact::note_answer(hs, server, false);
    }
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
        && let Some(wait) = retry_after(&head.headers, &details, hs.now_ms())
    {
        details.insert("retry_after_ms".to_owned(), u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).into());
        if let Some(traffic) = traffic {
            contact::note_pause(hs, server, traffic, wait).await;
        }
    }
    let code = code.as_deref().unwrap_or("M_UNKNOWN").into();
    PeerFault::Refused(Refusal { status, code, message, details }).of(server)
}

/// The header gives seconds or a date. The body's field is the older way to say it.
fn retry_after(headers: &HeaderMap, details: &Map<String, Value>, now_ms: u64) -> Option<Duration> {
    let header = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()).map(str::trim);
    let seconds = header.and_then(|text| text.parse().ok()).map(Duration::from_secs);
    let date =
        || httpdate::parse_http_date(header?).ok()?.duration_since(UNIX_EPOCH + Duration::from_millis(now_ms)).ok();
    seconds.or_else(date).or_else(|| details.get("retry_after_ms")?.as_u64().map(Duration::from_millis))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pause_is_read_from_seconds_a_date_or_the_body() {
        for (header, field, wanted_ms) in [
            (" 60", json!(5), Some(60_000)),
            ("Thu, 01 Jan 1970 00:01:00 GMT", json!(null), Some(59_000)),
            ("Thu, 01 Jan 1970 00:00:00 GMT", json!(null), None),
            ("soon", json!(1500), Some(1500)),
            ("-1", json!(-1), None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, header.parse().unwrap())]);
            let details = Map::from_iter([("retry_after_ms".to_owned(), field)]);
            assert_eq!(retry_after(&headers, &details, 1000), wanted_ms.map(Duration::from_millis), "{header}");
        }
    }
}
