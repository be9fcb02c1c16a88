//! Rooms.

use http::Method;
use ruma::{
    OwnedRoomAliasId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId,
    events::{
        StaticEventContent,
        room::{avatar::RoomAvatarEventContent, topic::RoomTopicEventContent},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::user;
use weft_actors::admin::deletion::{Deletion, NewRoom, Stage};
use weft_room::AdminView;
use weft_services::directory::alias;
use weft_store::{Error, Result};

use super::{
    AdminRequest, Routes,
    page::{Dir, Paging, holds, whole},
};
use crate::http::Json;

/// Synapse lists the largest of these first.
const DESCENDING: [&str; 4] = ["joined_members", "joined_local_members", "version", "state_events"];

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/rooms", list);
    routes.get("v1/rooms/{room}", details);
    routes.get("v1/rooms/{room}/members", members);
    routes.get("v1/rooms/{room}/block", block_status);
    routes.add(Method::PUT, "v1/rooms/{room}/block", block);
    routes.add(Method::POST, "v1/rooms/{room}/make_room_admin", make_admin);
    routes.add(Method::POST, "v1/join/{room}", join);
    routes.add(Method::DELETE, "v1/rooms/{room}", delete_and_wait);
    routes.add(Method::DELETE, "v2/rooms/{room}", |ask| async move { Json::field("delete_id", delete(&ask).await?) });
    routes.get("v2/rooms/{room}/delete_status", status_by_room);
    routes.get("v2/rooms/delete_status/{id}", |ask| Json::of(status(ask, |_, deletion| deletion.id == ask.args[0])?));
}

impl AdminRequest {
    /// The room that the path starts with.
    pub(super) fn room(&self) -> Result<OwnedRoomId> {
        self.arg(0)
    }

    pub(super) fn view(&self) -> Result<AdminView<'_>> {
        AdminView::open(&self.admin, &self.room()?)
    }
}

fn list(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        search_term: Option<String>,
        public_rooms: Option<bool>,
        empty_rooms: Option<bool>,
    }
    #[derive(Serialize)]
    struct Page {
        rooms: Vec<Value>,
        offset: usize,
        total_rooms: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        next_batch: Option<usize>,
        #[serde(skip_serializing_if = "Option::is_none")]
        prev_batch: Option<usize>,
    }
    let (filter, mut paging) = (ask.query::<Filter>()?, ask.query::<Paging>()?);
    let mut rows = AdminView::all(&ask.admin)?.iter().map(AdminView::summary).collect::<Result<Vec<_>>>()?;
    let term = filter.search_term.as_deref();
    rows.retain(|row| {
        let alias = row["canonical_alias"].as_str().and_then(|alias| Some(alias.split_once(':')?.0));
        (holds(row["name"].as_str(), term) || holds(alias, term) || row["room_id"].as_str() == term)
            && filter.public_rooms.is_none_or(|public| row["public"] == public)
            && filter.empty_rooms.is_none_or(|empty| (row["joined_members"] == 0) == empty)
    });
    if paging.order_by.as_deref().is_some_and(|field| DESCENDING.contains(&field)) {
        paging.dir = Some(if paging.dir == Some(Dir::Backward) { Dir::Forward } else { Dir::Backward });
    }
    let (total_rooms, (rooms, next_batch)) = (rows.len(), paging.cut(paging.sorted(rows, "name")?));
    let prev_batch = (paging.from > 0).then(|| paging.from.saturating_sub(paging.limit()));
    Json::of(Page { rooms, offset: paging.from, total_rooms, next_batch, prev_batch })
}

fn details(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Details {
        #[serde(flatten)]
        summary: Value,
        topic: Option<String>,
        avatar: Option<String>,
        joined_local_devices: usize,
        forgotten: bool,
        tombstoned: bool,
        replacement_room: Option<String>,
    }
    let (view, hs, mut devices) = (ask.view()?, &ask.admin.hs, 0);
    for member in view.members()?.iter().filter(|member| hs.is_local(member)) {
        devices += user::list_devices(&hs.reader(), member)?.len();
    }
    let replacement_room = view.text("m.room.tombstone", "replacement_room")?;
    Json::of(Details {
        forgotten: view.is_forgotten()?,
        tombstoned: replacement_room.is_some(),
        replacement_room,
        summary: view.summary()?,
        topic: view.text(RoomTopicEventContent::TYPE, "topic")?,
        avatar: view.text(RoomAvatarEventContent::TYPE, "url")?,
        joined_local_devices: devices,
    })
}

fn members(ask: &AdminRequest) -> Result<Json> {
    whole("members", ask.view()?.members()?)
}

fn block_status(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Blocked {
        block: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        user_id: Option<OwnedUserId>,
    }
    let user_id = ask.admin.blocked_by(&ask.room()?)?;
    Json::of(Blocked { block: user_id.is_some(), user_id })
}

async fn block(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        block: bool,
    }
    let Request { block } = ask.body()?;
    ask.admin.block(ask.room()?, block).await?;
    Json::field("block", block)
}

async fn make_admin(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        user_id: Option<OwnedUserId>,
    }
    let user = ask.body::<Request>()?.user_id.unwrap_or_else(|| ask.admin.user().to_owned());
    let room = alias::locate(&ask.admin.hs, ask.arg(0)?, Vec::new()).await?.room;
    ask.admin.make_room_admin(&room, user).await
}

async fn join(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        user_id: OwnedUserId,
    }
    #[derive(Deserialize)]
    struct Via {
        #[serde(default)]
        server_name: Vec<OwnedServerName>,
    }
    let (Request { user_id }, Via { server_name }) = (ask.body()?, ask.query()?);
    let address = alias::locate(&ask.admin.hs, ask.arg(0)?, server_name).await?;
    let answer = Json::field("room_id", &address.room)?;
    ask.admin.join(&user_id, address).await.map(|()| answer)
}

async fn delete(ask: &AdminRequest) -> Result<String> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(default)]
        block: bool,
        purge: Option<bool>,
        new_room_user_id: Option<OwnedUserId>,
        room_name: Option<String>,
        message: Option<String>,
    }
    let Request { block, purge, new_room_user_id, room_name, message } = ask.body()?;
    let room_to_make = new_room_user_id.map(|creator| NewRoom {
        creator,
        name: room_name.unwrap_or_else(|| "Room closed".to_owned()),
        message: message.unwrap_or_else(|| "An admin of this server has closed a room that you were in.".to_owned()),
    });
    ask.admin.delete_room(ask.room()?, block, purge.unwrap_or(true), room_to_make).await
}

#[derive(Serialize)]
pub(super) struct Outcome {
    kicked_users: Vec<OwnedUserId>,
    failed_to_kick_users: [OwnedUserId; 0],
    local_aliases: Vec<OwnedRoomAliasId>,
    new_room_id: Option<OwnedRoomId>,
}

#[derive(Serialize)]
struct Status {
    delete_id: String,
    room_id: OwnedRoomId,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    shutdown_room: Outcome,
}

pub(super) fn outcome(deletion: &Deletion) -> Outcome {
    let evicted = matches!(deletion.stage, Stage::Purging | Stage::Complete);
    Outcome {
        kicked_users: if evicted { deletion.members.clone() } else { Vec::new() },
        failed_to_kick_users: [],
        local_aliases: deletion.aliases.clone(),
        new_room_id: deletion.new_room.clone(),
    }
}

async fn delete_and_wait(ask: AdminRequest) -> Result<Json> {
    delete(&ask).await?;
    let deletion = ask.admin.await_deletion(&ask.room()?).await?;
    match &deletion.stage {
        Stage::Failed(cause) => Err(Error::invalid_param(format!("The room was not deleted: {cause}"))),
        _ => Json::of(outcome(&deletion)),
    }
}

pub(super) fn progress(deletion: &Deletion) -> (&'static str, Option<String>) {
    match &deletion.stage {
        Stage::Evicting | Stage::Purging => ("active", None),
        Stage::Complete => ("complete", None),
        Stage::Failed(cause) => ("failed", Some(cause.clone())),
    }
}

fn status(ask: &AdminRequest, wanted: impl Fn(&RoomId, &Deletion) -> bool) -> Result<Status> {
    let found = ask.admin.deletions()?.into_iter().find(|(room, deletion)| wanted(room, deletion));
    let (room, deletion) = found.ok_or_else(|| Error::not_found("There is no such deletion."))?;
    let (status, error) = progress(&deletion);
    Ok(Status { shutdown_room: outcome(&deletion), delete_id: deletion.id, room_id: room, status, error })
}

fn status_by_room(ask: &AdminRequest) -> Result<Json> {
    let wanted = ask.room()?;
    Json::field("results", [status(ask, |room, _| room == wanted)?])
}
