//! The published room directory.

use std::{cmp::Reverse, collections::BTreeSet};

use ruma::{
    OwnedRoomId, RoomId, ServerName, UInt, UserId,
    api::federation::directory::{get_public_rooms, get_public_rooms_filtered::v1 as listing},
    directory::{Filter, RoomNetwork},
    room::RoomSummary,
};
use weft_federation::{FederationLayer, request_fields};
use weft_room::{Asker, Lookup, Outline, OwnView, Room, RoomLayer};
use weft_store::{
    Error, Result,
    db::{Global, Snapshot, Table, Txn},
    text::fold,
};

use super::{alias::may_advertise, remote};

/// Each room's actor writes its own row.
const PUBLISHED: Table<Global, OwnedRoomId, ()> = Table::new("published");
/// The directories of application services' networks, by instance ID.
const BRIDGED: Table<Global, (String, OwnedRoomId), ()> = Table::new("published_by_network");

const MAX_PAGE: usize = 500;

fn require_known(hs: &RoomLayer, room: &RoomId) -> Result<()> {
    OwnView::open(hs, room)?.map(drop).ok_or_else(|| Error::not_found("There is no such room."))
}

pub fn is_published(hs: &RoomLayer, room: &RoomId) -> Result<bool> {
    require_known(hs, room)?;
    is_listed(&hs.reader(), room)
}

pub fn is_listed(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(PUBLISHED.of(&Global).get(read, room)?.is_some())
}

/// Takes a room off the list, if it is there.
pub async fn withdraw(hs: &RoomLayer, room: &RoomId) -> Result<()> {
    if is_listed(&hs.reader(), room)? { record(hs, room, false).await } else { Ok(()) }
}

/// Takes a room off every application service's list.
pub fn forget_room(txn: &mut Txn, room: &RoomId) -> Result<()> {
    let rows = BRIDGED.of(&Global);
    rows.all(txn)?.iter().filter(|((_, of), ())| of == room).for_each(|(key, ())| rows.delete(txn, key));
    Ok(())
}

pub async fn set_published(hs: &crate::ServiceLayer, user: &UserId, room: &RoomId, published: bool) -> Result<()> {
    require_known(hs, room)?;
    if published && !crate::screening::is_publisher(hs, user)? {
        return Err(Error::forbidden("On this server only an admin may publish a room."));
    }
    if weft_accounts::user::require_admin(&hs.reader(), user).is_err() && !may_advertise(hs, user, room).await? {
        return Err(Error::forbidden(
            "Only an admin, or a member who may set the room's canonical alias, may publish or withdraw it.",
        ));
    }
    record(hs, room, published).await
}

pub(crate) async fn record(hs: &RoomLayer, room: &RoomId, published: bool) -> Result<()> {
    let turn = hs.room(room, move |room| {
        put(room, published);
        Ok(())
    });
    turn.await
}

pub(crate) fn put(room: &mut Room<'_>, published: bool) {
    let rows = PUBLISHED.of(&Global);
    if published { rows.put(room.txn, room.id, &()) } else { rows.delete(room.txn, room.id) }
}

/// Lists a room in the server's directory, or in that of an application service's network, by their IDs.
pub fn import(txn: &mut Txn, room: &RoomId, network: Option<(&str, &str)>) {
    match network {
        Some((service, network)) => {
            BRIDGED.of(&Global).put(txn, (crate::appservice::instance_id(service, network), room), &())
        }
        None => PUBLISHED.of(&Global).put(txn, room, &()),
    }
}

pub(crate) async fn set_bridged(hs: &RoomLayer, network: String, room: &RoomId, published: bool) -> Result<()> {
    require_known(hs, room)?;
    let turn = hs.room(room, move |room| {
        let rows = BRIDGED.of(&Global).within(network);
        if published {
            rows.put(room.txn, room.id, &())
        } else {
            rows.delete(room.txn, room.id)
        }
        Ok(())
    });
    turn.await
}

fn listed(read: &dyn Snapshot, network: &RoomNetwork) -> Result<BTreeSet<OwnedRoomId>> {
    let own = match network {
        RoomNetwork::ThirdParty(id) => BRIDGED.of(&Global).within(id).all(read)?,
        _ => PUBLISHED.of(&Global).all(read)?,
    };
    let others = if *network == RoomNetwork::All { BRIDGED.of(&Global).all(read)? } else { Vec::new() };
    Ok(own.into_iter().map(|(room, ())| room).chain(others.into_iter().map(|((_, room), ())| room)).collect())
}

fn matches(filter: &Filter, summary: &RoomSummary) -> bool {
    let kind = summary.room_type.as_ref().map(|kind| kind.as_str());
    let alias = summary.canonical_alias.as_ref().map(|alias| alias.as_str());
    let mut texts = [summary.name.as_deref(), summary.topic.as_deref(), alias].into_iter().flatten();
    let term = filter.generic_search_term.as_deref().map(str::trim).filter(|term| !term.is_empty()).map(fold);
    (filter.room_types.is_empty() || filter.room_types.iter().any(|wanted| wanted.as_str() == kind))
        && term.is_none_or(|term| texts.any(|text| fold(text).contains(&term)))
}

/// A page of this server's directory, largest room first. A room that outsiders may not see is left out.
pub fn list_local(hs: &RoomLayer, ask: &listing::Request) -> Result<listing::Response> {
    let mut page = listing::Response::new();
    let (reader, mut rooms) = (hs.reader(), Vec::new());
    for room in listed(&reader, &ask.room_network)? {
        rooms.extend(Outline::size(hs, &reader, &room)?.map(|size| (Reverse(size), room)));
    }
    rooms.sort();
    page.total_room_count_estimate = UInt::try_from(rooms.len()).ok();

    // A token is a direction, and a boundary between two rooms of the list.
    let since = ask.since.as_deref().filter(|since| !since.is_empty()).unwrap_or("n0");
    let token = since.split_at_checked(1).filter(|(way, _)| ["n", "p"].contains(way));
    let token = token.and_then(|(way, at)| Some((way == "n", at.parse::<usize>().ok()?.min(rooms.len()))));
    let (forward, at) = token.ok_or_else(|| Error::invalid_param("Unknown token."))?;
    let limit = ask.limit.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
    let limit = limit.unwrap_or(MAX_PAGE).min(MAX_PAGE);
    let mut onward = None;
    for index in if forward { Vec::from_iter(at..rooms.len()) } else { Vec::from_iter((0..at).rev()) } {
        if let Lookup::Shown(outline) = Outline::as_known(hs, Asker::Anyone, &rooms[index].1)?
            && matches(&ask.filter, &outline.summary)
        {
            if page.chunk.len() == limit {
                onward = Some(if forward { index } else { index + 1 });
                break;
            }
            page.chunk.push(outline.summary.into());
        }
    }
    let (previous, next) = if forward { ((at > 0).then_some(at), onward) } else { (onward, Some(at)) };
    if !forward {
        page.chunk.reverse();
    }
    (page.prev_batch, page.next_batch) = (previous.map(|at| format!("p{at}")), next.map(|at| format!("n{at}")));
    Ok(page)
}

/// A page of any server's directory.
pub async fn list(
    hs: &FederationLayer,
    server: Option<&ServerName>,
    ask: listing::Request,
) -> Result<listing::Response> {
    let Some(server) = server.filter(|server| *server != hs.name()) else {
        return hs.read(|| list_local(hs, &ask)).await;
    };
    if !ask.filter.is_empty() {
        return Ok(remote::listing(&request_fields(hs, server, ask).await?));
    }
    let mut plain = get_public_rooms::v1::Request::new();
    (plain.limit, plain.since, plain.room_network) = (ask.limit, ask.since, ask.room_network);
    Ok(remote::listing(&request_fields(hs, server, plain).await?))
}

weft_store::catalog!(PUBLISHED, BRIDGED);

/// Lists a room in the directory of one of the service's networks, or takes it out.
pub async fn publish_bridged(
    hs: &RoomLayer,
    service: &weft_store::config::services::Service,
    network: &str,
    room: &RoomId,
    published: bool,
) -> Result<()> {
    set_bridged(hs, crate::appservice::instance_id(&service.id, network), room, published).await
}
