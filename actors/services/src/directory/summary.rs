//! One room's summary and children, from this server or from one that is in the room.

use std::time::Duration;

use ruma::{
    OwnedRoomId, OwnedRoomOrAliasId, OwnedServerName, RoomId, ServerName, UserId,
    api::federation::space::{SpaceHierarchyParentSummary, get_hierarchy::v1 as hierarchy},
    events::space::child::HierarchySpaceChildEvent,
    room::{RoomSummary, RoomType},
    serde::Raw,
};
use weft_event::Membership;
use weft_federation::{FederationLayer, Fields, request_fields};
use weft_room::{Asker, Lookup, Outline, RoomLayer, SPACE_CHILD, standing};
use weft_store::{Error, Result};

use super::{alias, remote};
use crate::ServiceLayer;

const SERVERS_ASKED: usize = 3;
const PATIENCE: Duration = Duration::from_secs(10);
/// How many children's summaries another server gets at once. It can ask for the rest one by one.
const CHILDREN_DESCRIBED: usize = 100;

/// A valid link from a space to a room.
pub(super) struct ChildLink {
    pub room: OwnedRoomId,
    pub via: Vec<OwnedServerName>,
    order: Option<String>,
    ts: u64,
}

impl ChildLink {
    fn parse(event: &Raw<HierarchySpaceChildEvent>, suggested_only: bool) -> Option<Self> {
        let event: Fields = serde_json::from_str(event.json().get()).ok()?;
        let content: Fields = event.get("content")?;
        let via = content.get::<Vec<String>>("via").filter(|via| !via.is_empty())?;
        let via = via.iter().filter_map(|server| server.as_str().try_into().ok()).take(SERVERS_ASKED + 1).collect();
        let is_valid = |order: &String| order.len() <= 50 && order.bytes().all(|byte| (0x20..=0x7e).contains(&byte));
        let order = content.get("order").filter(is_valid);
        let wanted =
            event.get::<String>("type")? == SPACE_CHILD && (!suggested_only || content.get("suggested") == Some(true));
        let ts = event.get("origin_server_ts").unwrap_or_default();
        wanted.then_some(Self { room: event.get("state_key")?, via, order, ts })
    }
}

/// Drops the children of `space` that are not valid or not wanted, and gives the rest in the spec's order.
pub(super) fn links(space: &mut SpaceHierarchyParentSummary, suggested_only: bool) -> Vec<ChildLink> {
    let is_space = space.summary.room_type == Some(RoomType::Space);
    let events = std::mem::take(&mut space.children_state).into_iter().filter(|_| is_space);
    let mut children: Vec<_> =
        events.filter_map(|event| Some((ChildLink::parse(&event, suggested_only)?, event))).collect();
    children.sort_by_cached_key(|(link, _)| (link.order.is_none(), link.order.clone(), link.ts, link.room.clone()));
    let links;
    (links, space.children_state) = children.into_iter().unzip();
    links
}

fn describe(outline: Outline<'_>) -> Result<hierarchy::Response> {
    let children = outline.children()?;
    Ok(hierarchy::Response::new(SpaceHierarchyParentSummary::new(outline.summary, children)))
}

/// Our answer to another server.
pub fn for_server(
    hs: &RoomLayer,
    server: &ServerName,
    room: &RoomId,
    suggested_only: bool,
) -> Result<hierarchy::Response> {
    let Lookup::Shown(outline) = Outline::open(hs, Asker::Server(server), room)? else { return Err(hidden()) };
    let mut answer = describe(*outline)?;
    for link in links(&mut answer.room, suggested_only).into_iter().take(CHILDREN_DESCRIBED) {
        match Outline::open(hs, Asker::Server(server), &link.room)? {
            Lookup::Shown(child) => answer.children.push(child.summary),
            Lookup::Hidden => answer.inaccessible_children.push(link.room),
            Lookup::Unknown => {}
        }
    }
    Ok(answer)
}

fn hidden() -> Error {
    Error::not_found("There is no such room, or you may not see it.")
}

/// `None` if the asker may not see the room, or nobody will describe it. `hint` is its summary, if a peer gave one.
pub(super) async fn look_up(
    hs: &FederationLayer,
    asker: Asker<'_>,
    (room, via): (&RoomId, &[OwnedServerName]),
    hint: Option<RoomSummary>,
    suggested_only: bool,
) -> Result<Option<hierarchy::Response>> {
    match Outline::open(hs, asker, room)? {
        Lookup::Shown(outline) => return describe(*outline).map(Some),
        Lookup::Hidden => return Ok(None),
        Lookup::Unknown if matches!(asker, Asker::Admin) => return Ok(None),
        Lookup::Unknown => {}
    }
    let plain_room = hint.filter(|hint| hint.room_type != Some(RoomType::Space));
    let mut answer =
        plain_room.map(|hint| hierarchy::Response::new(SpaceHierarchyParentSummary::new(hint, Vec::new())));
    let mut asked = Vec::new();
    for server in via.iter().cloned().chain(Outline::likely_servers(hs, asker, room)?) {
        if answer.is_some() || asked.len() == SERVERS_ASKED {
            break;
        }
        if server != hs.name() && !asked.contains(&server) && weft_federation::contact::require_due(hs, &server).is_ok()
        {
            let mut ask = hierarchy::Request::new(room.to_owned());
            ask.suggested_only = suggested_only;
            let given = hs.rt.clock.timeout(PATIENCE, request_fields(hs, &server, ask)).await;
            answer = given
                .ok()
                .and_then(|given| remote::hierarchy(&given.ok()?))
                .filter(|given| given.room.summary.room_id == room);
            asked.push(server);
        }
    }
    let Some(answer) = answer else { return Ok(None) };
    Ok(asker.may_see(&hs.reader(), &answer.room.summary)?.then_some(answer))
}

/// A room's summary, and the user's membership of it.
pub async fn summary(
    hs: &ServiceLayer,
    user: Option<&UserId>,
    name: OwnedRoomOrAliasId,
    via: Vec<OwnedServerName>,
) -> Result<(RoomSummary, Option<Membership>)> {
    let alias::Address { room, servers } = alias::locate(hs, name, via).await?;
    let found = look_up(hs, user.map_or(Asker::Anyone, Asker::User), (&room, &servers), None, false).await?;
    let summary = found.ok_or_else(hidden)?.room.summary;
    let Some(user) = user else { return Ok((summary, None)) };
    let membership = standing(&hs.reader(), user, &room)?.map(|standing| standing.value.membership);
    Ok((summary, membership.or(Some(Membership::Leave))))
}
