//! Rooms.

use http::Method;
use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId, RoomId};
use serde::Deserialize;
use serde_json::{Value, json};
use weft_accounts::user;
use weft_actors::admin::deletion::{Deletion, Refuge, Stage};
use weft_room::AdminView;
use weft_services::directory::alias;
use weft_store::{Error, Result};

use super::{
    Ask, Routes,
    page::{Dir, Paging, holds},
};

/// Synapse lists the largest of these first.
const DESCENDING: [&str; 4] = ["joined_members", "joined_local_members", "version", "state_events"];

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/rooms", list);
    routes.get("v1/rooms/{room}", details);
    routes.get("v1/rooms/{room}/members", members);
    routes.get("v1/rooms/{room}/state", |ask| Ok(json!({"state": ask.view()?.state()?})));
    routes.get("v1/rooms/{room}/block", block_status);
    routes.add(Method::PUT, "v1/rooms/{room}/block", block);
    routes.add(Method::POST, "v1/rooms/{room}/make_room_admin", make_admin);
    routes.add(Method::POST, "v1/join/{room}", join);
    routes.add(Method::DELETE, "v1/rooms/{room}", delete_and_wait);
    routes.add(Method::DELETE, "v2/rooms/{room}", |ask| async move { Ok(json!({"delete_id": delete(&ask).await?})) });
    routes.get("v2/rooms/{room}/delete_status", status_by_room);
    routes.get("v2/rooms/delete_status/{id}", |ask| status(ask, |_, deletion| deletion.id == ask.args[0]));
}

impl Ask {
    /// The room that the path starts with.
    fn room(&self) -> Result<OwnedRoomId> {
        self.arg(0)
    }

    pub(super) fn view(&self) -> Result<AdminView<'_>> {
        AdminView::open(&self.admin, &self.room()?)
    }
}

fn list(ask: &Ask) -> Result<Value> {
    #[derive(Deserialize)]
    struct Filter {
        search_term: Option<String>,
        public_rooms: Option<bool>,
        empty_rooms: Option<bool>,
    }
    let (filter, mut paging) = (ask.query::<Filter>()?, ask.query::<Paging>()?);
    let mut rows = AdminView::all(&ask.admin)?.iter().map(AdminView::summary).collect::<Result<Vec<_>>>()?;
    let term = filter.search_term.as_deref();
    rows.retain(|row| {
        let alias = row["canonical_alias"].as_str().and_then(|alias| Some(alias.split_once(':')?.0));
        (holds(&row["name"], term) || holds(&alias.into(), term) || row["room_id"].as_str() == term)
            && filter.public_rooms.is_none_or(|public| row["public"] == public)
            && filter.empty_rooms.is_none_or(|empty| (row["joined_members"] == 0) == empty)
    });
    if paging.order_by.as_deref().is_some_and(|field| DESCENDING.contains(&field)) {
        paging.dir = Some(if paging.dir == Some(Dir::Backward) { Dir::Forward } else { Dir::Backward });
    }
    paging.sort(&mut rows, "name")?;
    let (total, (rooms, next)) = (rows.len(), paging.cut(rows));
    let mut answer = json!({"rooms": rooms, "offset": paging.from, "total_rooms": total});
    let previous = (paging.from > 0).then(|| paging.from.saturating_sub(paging.limit()));
    for (name, offset) in [("next_batch", next), ("prev_batch", previous)] {
        offset.into_iter().for_each(|offset| answer[name] = offset.into());
    }
    Ok(answer)
}

fn details(ask: &Ask) -> Result<Value> {
    let (view, hs, mut devices) = (ask.view()?, &ask.admin.hs, 0);
    for member in view.members()?.iter().filter(|member| hs.is_local(member)) {
        devices += user::list_devices(hs, member)?.len();
    }
    let mut details = view.summary()?;
    details["topic"] = view.text("m.room.topic", "topic")?.into();
    details["avatar"] = view.text("m.room.avatar", "url")?.into();
    details["joined_local_devices"] = devices.into();
    Ok(details)
}

fn members(ask: &Ask) -> Result<Value> {
    ask.view()?.members().map(|members| json!({"total": members.len(), "members": members}))
}

fn block_status(ask: &Ask) -> Result<Value> {
    Ok(ask
        .admin
        .blocked_by(&ask.room()?)?
        .map_or(json!({"block": false}), |user| json!({"block": true, "user_id": user})))
}

async fn block(ask: Ask) -> Result<Value> {
    #[derive(Deserialize)]
    struct Request {
        block: bool,
    }
    let Request { block } = ask.body()?;
    ask.admin.block(ask.room()?, block).await.map(|()| json!({"block": block}))
}

async fn make_admin(ask: Ask) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        user_id: Option<OwnedUserId>,
    }
    let user = ask.body::<Request>()?.user_id.unwrap_or_else(|| ask.admin.user().to_owned());
    let room = alias::locate(&ask.admin.hs, ask.arg(0)?, Vec::new()).await?.room;
    ask.admin.make_room_admin(&room, user).await
}

async fn join(ask: Ask) -> Result<Value> {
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
    let answer = json!({"room_id": address.room});
    ask.admin.join(&user_id, address).await.map(|()| answer)
}

async fn delete(ask: &Ask) -> Result<String> {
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
    let refuge = new_room_user_id.map(|creator| Refuge {
        creator,
        name: room_name.unwrap_or_else(|| "Room closed".to_owned()),
        message: message.unwrap_or_else(|| "An admin of this server has closed a room that you were in.".to_owned()),
    });
    ask.admin.delete_room(ask.room()?, block, purge.unwrap_or(true), refuge).await
}

fn outcome(deletion: &Deletion) -> Value {
    let kicked = if matches!(deletion.stage, Stage::Purging | Stage::Complete) { &deletion.members[..] } else { &[] };
    json!({
        "kicked_users": kicked,
        "failed_to_kick_users": [],
        "local_aliases": deletion.aliases,
        "new_room_id": deletion.new_room,
    })
}

async fn delete_and_wait(ask: Ask) -> Result<Value> {
    delete(&ask).await?;
    let deletion = ask.admin.await_deletion(&ask.room()?).await?;
    match &deletion.stage {
        Stage::Failed(cause) => Err(Error::invalid_param(format!("The room was not deleted: {cause}"))),
        _ => Ok(outcome(&deletion)),
    }
}

fn status(ask: &Ask, wanted: impl Fn(&RoomId, &Deletion) -> bool) -> Result<Value> {
    let found = ask.admin.deletions()?.into_iter().find(|(room, deletion)| wanted(room, deletion));
    let (room, deletion) = found.ok_or_else(|| Error::not_found("There is no such deletion."))?;
    let mut answer = json!({"delete_id": deletion.id, "room_id": room, "shutdown_room": outcome(&deletion)});
    match deletion.stage {
        Stage::Evicting | Stage::Purging => answer["status"] = "active".into(),
        Stage::Complete => answer["status"] = "complete".into(),
        Stage::Failed(cause) => (answer["status"], answer["error"]) = ("failed".into(), cause.into()),
    }
    Ok(answer)
}

fn status_by_room(ask: &Ask) -> Result<Value> {
    let wanted = ask.room()?;
    Ok(json!({"results": [status(ask, |room, _| room == wanted)?]}))
}
