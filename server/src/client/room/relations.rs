//! Events that relate to others, and threads.

use ruma::{
    UInt,
    api::{
        Direction,
        client::{
            relations::{
                get_relating_events::v1 as all, get_relating_events_with_rel_type::v1 as by_relation,
                get_relating_events_with_rel_type_and_event_type::v1 as by_type,
            },
            threads::get_threads::v1::{self as threads, IncludeThreads},
        },
    },
};
use serde::Deserialize;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::{RECURSION_DEPTH, RelationQuery, RoomView, Viewer};
use weft_store::{Error, Result, db};

use crate::{
    client::untyped::{AsSent, WithQuery},
    http::Router,
};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(all).add(by_relation).add(by_type);
    router.open_to(Callers::SUSPENDED).add(threads);
}

fn size(limit: Option<UInt>) -> Option<usize> {
    limit.map(|limit| usize::try_from(limit).unwrap_or(usize::MAX))
}

/// matrix-js-sdk uses this name with a server that lists the proposal.
#[derive(Deserialize)]
struct Unstable {
    #[serde(default, rename = "org.matrix.msc3981.recurse")]
    recurse: bool,
}

/// ruma has three types with the same fields.
macro_rules! relations {
    ($name:ident, |$request:ident, $event_type:pat_param| $rel_type:expr, $kind:expr) => {
        async fn $name(
            hs: Hs,
            viewer: Viewer,
            WithQuery(sent, unstable): WithQuery<AsSent<$name::Request>, Unstable>,
        ) -> Result<$name::Response> {
            let AsSent { parsed: $request, event_type: $event_type, .. } = sent;
            let forward = $request.dir == Direction::Forward;
            let query = RelationQuery {
                rel_type: $rel_type,
                kind: $kind,
                from: $request.from,
                to: $request.to,
                direction: if forward { db::Direction::Forward } else { db::Direction::Backward },
                limit: size($request.limit),
                recurse: $request.recurse || unstable.recurse,
            };
            let view = || RoomView::open_for_event(&hs, &viewer, &$request.room_id);
            let (chunk, next) = hs.read(|| view()?.relations(&$request.event_id, &query)).await?;
            let mut response = $name::Response::new(chunk);
            (response.prev_batch, response.next_batch) = (query.from, next);
            response.recursion_depth = query.recurse.then_some(RECURSION_DEPTH.into());
            Ok(response)
        }
    };
}
relations!(all, |request, _| None, None);
relations!(by_relation, |request, _| Some(request.rel_type.to_string()), None);
relations!(by_type, |request, event_type| Some(request.rel_type.to_string()), Some(event_type));

async fn threads(hs: Hs, viewer: Viewer, request: threads::Request) -> Result<threads::Response> {
    if !matches!(request.include, IncludeThreads::All | IncludeThreads::Participated) {
        return Err(Error::invalid_param("`include` is either all or participated."));
    }
    let only_own = request.include == IncludeThreads::Participated;
    let view = || RoomView::open(&hs, &viewer, &request.room_id);
    let (chunk, next) = hs.read(|| view()?.threads(request.from.as_deref(), size(request.limit), only_own)).await?;
    let mut response = threads::Response::new(chunk);
    response.next_batch = next;
    Ok(response)
}
