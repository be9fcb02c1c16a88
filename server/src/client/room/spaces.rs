//! Looking at rooms before joining them: the published directory, spaces and summaries.

use ruma::{
    UInt,
    api::{
        IncomingRequest, Metadata,
        auth_scheme::AccessTokenOptional,
        client::{
            directory::{
                get_public_rooms::v3 as public_rooms, get_public_rooms_filtered::v3 as search_rooms,
                get_room_visibility::v3 as visibility, set_room_visibility::v3 as set_visibility,
            },
            room::{Visibility, get_summary::v1 as summary},
            space::get_hierarchy::v1 as hierarchy,
        },
        error::{DeserializationError, ErrorCode},
        federation::directory::get_public_rooms_filtered::v1 as listing,
    },
    directory::PublicRoomsChunk,
    metadata,
};
use serde::Serialize;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::directory::{self, public};
use weft_store::{Error, Result};

use crate::client::untyped::AnyAnswer;
use crate::http::{Class, Json, Router};

pub fn routes(router: &mut Router) {
    router.add(visibility).add(set_visibility);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(public_rooms).add(hierarchy).add(summary);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).classed(Class::Read, |router| router.add(search_rooms));
    router.open_to(Callers::SUSPENDED).add(|hs, viewer, NhekoSummary(request)| summary(hs, viewer, request));
}

/// ruma leaves out a join rule of `public`, but clients show a Join button only when they see it.
#[derive(Serialize)]
struct WithJoinRule<T> {
    #[serde(flatten)]
    room: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    join_rule: Option<&'static str>,
}

fn with_join_rule<T>(rule: &str, room: T) -> WithJoinRule<T> {
    WithJoinRule { room, join_rule: (rule == "public").then_some("public") }
}

/// A page of the directory. ruma's responses give a missing token as null, which the spec does not allow.
#[derive(Serialize)]
pub(crate) struct RoomsPage<'a, T> {
    chunk: Vec<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_batch: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_batch: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total_room_count_estimate: Option<UInt>,
}

impl<'a, T> RoomsPage<'a, T> {
    pub fn new(page: &'a listing::Response, render: impl Fn(&'a PublicRoomsChunk) -> T) -> Self {
        Self {
            chunk: page.chunk.iter().map(render).collect(),
            next_batch: page.next_batch.as_deref(),
            prev_batch: page.prev_batch.as_deref(),
            total_room_count_estimate: page.total_room_count_estimate,
        }
    }
}

fn page(page: listing::Response) -> Result<Json> {
    Json::of(RoomsPage::new(&page, |room| with_join_rule(room.join_rule.as_str(), room)))
}

async fn public_rooms(hs: Hs, viewer: Option<Viewer>, PublicRooms(AnyAnswer(request)): PublicRooms) -> Result<Json> {
    // A stranger must not have this server ask another.
    let own = request.server.as_ref().is_none_or(|server| server == hs.name());
    if viewer.is_none() && !(own && hs.config.rooms.directory_without_token) {
        return Err(Error::unauthorized(ErrorCode::MissingToken, "The room directory needs an access token."));
    }
    let mut ask = listing::Request::new();
    (ask.limit, ask.since) = (request.limit, request.since);
    page(public::list(&hs, request.server.as_deref(), ask).await?)
}

async fn search_rooms(hs: Hs, _: Viewer, AnyAnswer(request): AnyAnswer<search_rooms::Request>) -> Result<Json> {
    let mut ask = listing::Request::new();
    (ask.limit, ask.since, ask.filter, ask.room_network) =
        (request.limit, request.since, request.filter, request.room_network);
    page(public::list(&hs, request.server.as_deref(), ask).await?)
}

async fn visibility(hs: Hs, (): (), request: visibility::Request) -> Result<visibility::Response> {
    let published = public::is_published(&hs, &request.room_id)?;
    Ok(visibility::Response::new(if published { Visibility::Public } else { Visibility::Private }))
}

async fn set_visibility(hs: Hs, viewer: Viewer, request: set_visibility::Request) -> Result<set_visibility::Response> {
    if !matches!(request.visibility, Visibility::Public | Visibility::Private) {
        return Err(Error::invalid_param("`visibility` is either public or private."));
    }
    public::set_published(&hs, &viewer.user, &request.room_id, request.visibility == Visibility::Public).await?;
    Ok(set_visibility::Response::new())
}

async fn hierarchy(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<hierarchy::Request>) -> Result<Json> {
    tree_page(directory::hierarchy::hierarchy(&hs, &viewer.user, request).await?)
}

pub(crate) fn tree_page(page: hierarchy::Response) -> Result<Json> {
    #[derive(Serialize)]
    struct Page<T> {
        rooms: Vec<T>,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_batch: Option<String>,
    }
    let rooms = page.rooms.iter().map(|room| with_join_rule(room.summary.join_rule.as_str(), room)).collect();
    Json::of(Page { rooms, next_batch: page.next_batch })
}

async fn summary(hs: Hs, viewer: Option<Viewer>, AnyAnswer(request): AnyAnswer<summary::Request>) -> Result<Json> {
    #[derive(Serialize)]
    struct Summary<T, M> {
        #[serde(flatten)]
        room: T,
        #[serde(skip_serializing_if = "Option::is_none")]
        membership: Option<M>,
    }
    let user = viewer.as_ref().map(|viewer| &*viewer.user);
    let (summary, membership) = directory::summary::summary(&hs, user, request.room_id_or_alias, request.via).await?;
    Json::of(Summary { room: with_join_rule(summary.join_rule.as_str(), &summary), membership })
}

/// A request for the directory, whose token the spec does not look at.
struct PublicRooms(AnyAnswer<public_rooms::Request>);

impl Metadata for PublicRooms {
    const METHOD: http::Method = http::Method::GET;
    const RATE_LIMITED: bool = public_rooms::Request::RATE_LIMITED;
    type Authentication = AccessTokenOptional;
    type PathBuilder = <public_rooms::Request as Metadata>::PathBuilder;
    const PATH_BUILDER: Self::PathBuilder = public_rooms::Request::PATH_BUILDER;
}

impl IncomingRequest for PublicRooms {
    type EndpointError = <public_rooms::Request as IncomingRequest>::EndpointError;
    type OutgoingResponse = Json;

    fn try_from_http_request_inner(request: http::Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        AnyAnswer::try_from_http_request_inner(request, args).map(Self)
    }
}

/// A summary, at the path that matrix-js-sdk tries first.
struct NhekoSummary(AnyAnswer<summary::Request>);

metadata! {
    @for NhekoSummary,
    method: GET,
    rate_limited: false,
    authentication: AccessTokenOptional,
    history: {
        unstable => "/_matrix/client/unstable/im.nheko.summary/summary/{room_id_or_alias}",
    }
}

impl IncomingRequest for NhekoSummary {
    type EndpointError = <summary::Request as IncomingRequest>::EndpointError;
    type OutgoingResponse = Json;

    fn try_from_http_request_inner(request: http::Request<&[u8]>, args: &[&str]) -> Result<Self, DeserializationError> {
        AnyAnswer::try_from_http_request_inner(request, args).map(Self)
    }
}
