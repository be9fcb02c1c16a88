//! The requests that a follower answers itself. Each reads only the store, and writes only by an errand.

use std::time::Duration;

use http::{Method, header::AUTHORIZATION, request::Parts};
use weft_store::token::SyncToken;
use weft_sync::sliding;

const LONG_WAIT: Duration = Duration::from_secs(5);

fn client_path(request: &Parts) -> Vec<&str> {
    Vec::from_iter(request.uri.path().strip_prefix("/_matrix/client/").unwrap_or_default().split('/').take(8))
}

fn is_sliding_sync(request: &Parts) -> bool {
    request.method == Method::POST
        && request.uri.path() == "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync"
}

/// Whether the answer is the same whatever the store holds. A browser sends `OPTIONS` before nearly every request.
pub fn is_timeless(request: &Parts) -> bool {
    let is_anonymous = || !request.headers.contains_key(AUTHORIZATION) && request.uri.query().is_none();
    request.method == Method::OPTIONS
        || request.method == Method::GET && request.uri.path() == "/_matrix/client/versions" && is_anonymous()
}

pub fn is_served_by_followers(request: &Parts) -> bool {
    is_sliding_sync(request)
        || is_timeless(request)
        || request.method == Method::GET
            && matches!(
                client_path(request)[..],
                ["v3" | "r0", "sync" | "joined_rooms"]
                    | ["v3" | "r0", "account", "whoami"]
                    | ["v3" | "r0", "pushrules", ..]
                    | ["v3" | "r0", "user", _, "filter" | "account_data", _]
                    | ["v3" | "r0", "rooms", _, "event" | "state" | "members" | "joined_members", ..]
                    | ["v1", "rooms", _, "relations" | "threads", ..]
            )
}

fn parameter<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// How long a sync asks to wait for news.
pub fn wait(request: &Parts) -> Duration {
    weft_sync::poll::timeout(parameter(request, "timeout").and_then(|timeout| timeout.parse().ok()))
}

/// Whether the request says that it is in no hurry.
pub fn is_long_poll(request: &Parts) -> bool {
    request.uri.path().ends_with("/sync") && parameter(request, "timeout").is_some_and(|timeout| timeout != "0")
}

/// The access token and the position of a sync that asks only for news, and would wait long for it.
pub fn listener(request: &Parts) -> Option<(&str, SyncToken)> {
    let since = if is_sliding_sync(request) {
        parameter(request, "pos")
    } else {
        // A token with a suffix says that more is owed.
        parameter(request, "since").filter(|it| !it.contains('_') && parameter(request, "full_state") != Some("true"))
    };
    let bearer = request.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
    let token = bearer.or_else(|| parameter(request, "access_token")).filter(|_| wait(request) >= LONG_WAIT)?;
    Some((token, since?.parse().ok()?))
}

/// The tag of the node that remembers what a sliding sync's connection has been sent. Any other would send its rooms again.
pub fn holder(request: &Parts) -> Option<&str> {
    sliding::holder(parameter(request, "pos").filter(|_| is_sliding_sync(request))?)
}
