//! The endpoints that came before `/sync`: `/events` and `/initialSync`. Their tokens are those of `/sync`.

mod beside;

use std::collections::BTreeSet;

use ruma::{
    OwnedRoomId, RoomId,
    api::client::{filter::RoomEventFilter, room::Visibility},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::account_data::{self, ignores};
use weft_event::Membership;
use weft_room::{RoomLayer, RoomView, Roster, Shown, Standing, Viewer, show, standing, standings};
use weft_services::{
    directory::public::is_listed,
    ephemeral::presence::{self, Status},
};
use weft_store::{
    Result,
    db::{Direction, Position, Reader, Stamped},
    token::SyncToken,
};

use self::beside::{Beside, in_room};
use crate::{
    SyncLayer,
    poll::{self, Attempt, poll},
};

const DEFAULT_LIMIT: usize = 10;
/// How many of a room's batches one answer covers, which keeps them within one page.
const STRIDE: usize = 20;

#[derive(Deserialize)]
pub struct EventsRequest {
    from: Option<String>,
    timeout: Option<u64>,
    room_id: Option<OwnedRoomId>,
}

#[derive(Serialize)]
pub struct EventsResponse {
    start: String,
    end: String,
    chunk: Vec<Shown>,
}

#[derive(Deserialize)]
pub struct InitialRequest {
    limit: Option<usize>,
    #[serde(default)]
    archived: bool,
}

/// The user's own membership event, naming its room.
fn own_event(hs: &RoomLayer, reader: &Reader, viewer: &Viewer, room: &RoomId, standing: &Standing) -> Result<Value> {
    let mut event =
        weft_store::json::loosely(weft_room::own_event::<Value>(standing, hs, reader, viewer, room)?.json().get());
    event["room_id"] = room.as_str().into();
    Ok(event)
}

/// The events of `rooms` after `from`, as far as one answer can go, and what else is new in them.
fn stream(
    hs: &SyncLayer,
    reader: &Reader,
    viewer: &Viewer,
    rooms: Vec<OwnedRoomId>,
    from: Position,
) -> Result<EventsResponse> {
    let (mut end, mut sources) = (reader.position, Vec::new());
    for room in rooms {
        let standing = standing(reader, &viewer.user, &room)?;
        let view = RoomView::at(hs, reader.clone(), viewer, &room, standing.as_ref().map(|standing| &standing.value))?;
        if let Some(view) = &view {
            end = view.position_after(from, STRIDE)?.map_or(end, |limit| limit.min(end));
        }
        sources.push((room, standing, view));
    }
    let [start, stop] = [from, end].map(|position| SyncToken(position).to_string());
    let (mut chunk, mut near, beside) = (Vec::new(), Vec::new(), Beside::new(hs, reader, viewer, Some(from))?);
    for (room, standing, view) in sources {
        let mut told = false;
        if let Some(view) = view {
            let page = view.page(
                Some(&start),
                Some(&stop),
                Direction::Forward,
                usize::MAX,
                &RoomEventFilter::default(),
                &Default::default(),
            )?;
            told = standing.as_ref().map_or(Ok(true), |standing| view.ends_with(&standing.value))?;
            chunk.extend(page.events.into_iter().map(|event| event.cast_unchecked()));
            chunk.extend(beside.receipts(&view)?.into_iter().chain(beside.typing(&view)?));
            near.extend(beside.company(&view)?);
        }
        for item in account_data::changed(reader, &viewer.user, Some(&room), Some(from), false)? {
            chunk.push(in_room(&room, &item)?);
        }
        if let Some(Stamped { at, value }) = standing
            && !told
            && (from < at && at <= end)
            && !ignores(reader, &viewer.user, &value.sender)?
            && !(value.membership == Membership::Invite
                && account_data::InviteFilter::of(hs, reader, &viewer.user)?.hides(&value.sender)?)
        {
            chunk.push(show(&own_event(hs, reader, viewer, &room, &value)?)?);
        }
    }
    chunk.extend(beside.presence(near)?);
    Ok(EventsResponse { start, end: stop, chunk })
}

/// What is new for the user, or in one room that they may look into.
pub async fn events(hs: &SyncLayer, viewer: &Viewer, request: EventsRequest) -> Result<EventsResponse> {
    let from = SyncToken::since(&hs.reader(), request.from.as_deref())?;
    let timeout = poll::timeout(request.timeout);
    // A preview runs beside the device's sync, which says how present the user is.
    if request.room_id.is_none() {
        presence::syncing(hs, viewer, Status::Online, timeout).await?;
    }
    let from = from.unwrap_or_else(|| hs.reader().position);
    let answer = poll(hs, timeout, |is_last| {
        let (reader, rooms, wake) = if let Some(room) = &request.room_id {
            RoomView::open(hs, viewer, room)?;
            let (reader, wake) = hs.trackers().peek(room);
            (reader, vec![room.clone()], wake)
        } else {
            let changes = hs.changes(&viewer.user, Some(from))?;
            let rooms = match changes.rooms {
                Some(rooms) => Vec::from_iter(BTreeSet::from_iter(rooms.into_iter().chain(changes.near))),
                None => standings(&changes.reader, &viewer.user)?.into_iter().map(|(room, _)| room).collect(),
            };
            (changes.reader, rooms, changes.wake)
        };
        let mut answer = stream(hs, &reader, viewer, rooms, from)?;
        if request.room_id.is_none() {
            for item in account_data::changed(&reader, &viewer.user, None, Some(from), false)? {
                answer.chunk.push(show(&item)?);
            }
        }
        let news = !answer.chunk.is_empty() || answer.end != SyncToken(reader.position).to_string();
        Ok(if news || is_last { Attempt::Answer(answer) } else { Attempt::Wait(wake) })
    });
    answer.await
}

#[derive(Serialize)]
pub struct RoomInfo {
    room_id: OwnedRoomId,
    #[serde(skip_serializing_if = "Option::is_none")]
    membership: Option<Membership>,
    #[serde(skip_serializing_if = "Option::is_none")]
    invite: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<EventsResponse>,
    state: Vec<Shown>,
    visibility: Visibility,
    account_data: Vec<account_data::Item>,
}

#[derive(Serialize)]
pub struct RoomResponse {
    #[serde(flatten)]
    info: RoomInfo,
    presence: Vec<Shown>,
    receipts: Vec<Shown>,
}

fn room_info(
    hs: &RoomLayer,
    reader: &Reader,
    viewer: &Viewer,
    room: &RoomId,
    standing: Option<&Standing>,
    limit: Option<usize>,
) -> Result<RoomInfo> {
    let invite = standing.filter(|standing| standing.membership == Membership::Invite);
    let mut info = RoomInfo {
        room_id: room.to_owned(),
        membership: standing.map(|standing| standing.membership).filter(|membership| *membership != Membership::Knock),
        invite: invite.map(|standing| own_event(hs, reader, viewer, room, standing)).transpose()?,
        messages: None,
        state: Vec::new(),
        visibility: if is_listed(reader, room)? { Visibility::Public } else { Visibility::Private },
        account_data: account_data::changed(reader, &viewer.user, Some(room), None, true)?,
    };
    if let Some(view) = RoomView::at(hs, reader.clone(), viewer, room, standing)? {
        let page = view.page(
            None,
            None,
            Direction::Backward,
            limit.unwrap_or(DEFAULT_LIMIT),
            &RoomEventFilter::default(),
            &Default::default(),
        )?;
        info.messages = Some(EventsResponse {
            start: page.end.unwrap_or(page.start).to_string(),
            end: SyncToken(reader.position).to_string(),
            chunk: page.events.into_iter().rev().map(|event| event.cast_unchecked()).collect(),
        });
        info.state = view.state()?;
    }
    Ok(info)
}

pub fn room_initial_sync(
    hs: &SyncLayer,
    viewer: &Viewer,
    room: &RoomId,
    request: &InitialRequest,
) -> Result<RoomResponse> {
    let view = RoomView::open(hs, viewer, room)?;
    let reader = hs.reader();
    let standing = standing(&reader, &viewer.user, room)?.map(|standing| standing.value);
    let beside = Beside::new(hs, &reader, viewer, None)?;
    Ok(RoomResponse {
        info: room_info(hs, &reader, viewer, room, standing.as_ref(), request.limit)?,
        presence: beside.presence(beside.company(&view)?)?,
        receipts: beside.receipts(&view)?,
    })
}

#[derive(Serialize)]
pub struct InitialResponse {
    end: String,
    rooms: Vec<RoomInfo>,
    presence: Vec<Shown>,
    receipts: Vec<Shown>,
    account_data: Vec<account_data::Item>,
}

pub fn initial_sync(hs: &SyncLayer, viewer: &Viewer, request: &InitialRequest) -> Result<InitialResponse> {
    let (reader, mut rooms, mut near) = (hs.reader(), Vec::new(), vec![viewer.user.clone()]);
    let (mut receipts, beside) = (Vec::new(), Beside::new(hs, &reader, viewer, None)?);
    for (room, Stamped { value: standing, .. }) in standings(&reader, &viewer.user)? {
        let listed = match standing.membership {
            Membership::Join => true,
            Membership::Invite => {
                !ignores(&reader, &viewer.user, &standing.sender)?
                    && !account_data::InviteFilter::of(hs, &reader, &viewer.user)?.hides(&standing.sender)?
            }
            Membership::Knock => false,
            Membership::Leave | Membership::Ban => request.archived && !standing.forgotten,
        };
        if listed {
            rooms.push(room_info(hs, &reader, viewer, &room, Some(&standing), request.limit)?);
        }
        if standing.membership == Membership::Join
            && let Some(view) = RoomView::at(hs, reader.clone(), viewer, &room, Some(&standing))?
        {
            near.extend(Roster(&reader).members(&room)?);
            receipts.extend(beside.receipts(&view)?);
        }
    }
    Ok(InitialResponse {
        end: SyncToken(reader.position).to_string(),
        rooms,
        presence: beside.presence(near)?,
        receipts,
        account_data: account_data::changed(&reader, &viewer.user, None, None, true)?,
    })
}
