//! The requests that a follower answers itself.
//!
//! Each reads only the store, and writes only by an errand. Sliding sync is not among them: what a connection has been
//! sent is in one node's memory, and any other would send its rooms again.

use http::{Method, request::Parts};

pub fn is_served_by_followers(request: &Parts) -> bool {
    let Some(path) = request.uri.path().strip_prefix("/_matrix/client/") else { return false };
    let parts = Vec::from_iter(path.split('/').take(8));
    request.method == Method::GET
        && matches!(
            parts[..],
            ["v3" | "r0", "sync" | "joined_rooms"]
                | ["v3" | "r0", "account", "whoami"]
                | ["v3" | "r0", "pushrules", ..]
                | ["v3" | "r0", "user", _, "filter" | "account_data", _]
                | ["v3" | "r0", "rooms", _, "event" | "state" | "members" | "joined_members", ..]
                | ["v1", "rooms", _, "relations" | "threads", ..]
        )
}
