//! Server notices: one room per user, in which the operator speaks as `@_server`.

use std::sync::Arc;

use http::StatusCode;
use ruma::{
    OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId,
    api::error::ErrorCode,
    events::{
        StaticEventContent,
        room::message::RoomMessageEventContent,
        tag::{TagEventContent, TagInfo, TagName},
    },
};
use serde_json::{Map, Value};
use weft_accounts::{
    account_data,
    user::{self, account::NOTICES_LOCALPART},
};
use weft_event::Membership;
use weft_room::{Draft, Room, Roster, Sending, standing};
use weft_store::{Error, Result, StoreLayer, db::Table};

use crate::{ServiceLayer, create::create_room_with, drafts::read_only_room, membership};

const NAME: &str = "Server notices";

const ROOM: Table<UserId, (), OwnedRoomId> = Table::new("notice_room");

/// Refuses to let `user` turn down the invite to their own notices, unless an admin has closed that room.
pub fn check_leave(room: &Room<'_>, user: &UserId) -> Result<()> {
    if ROOM.of(user).get(room.txn, ())?.is_some_and(|id| id == room.id)
        && room.membership(user)? == Some(Membership::Invite)
        && room.is_open()
    {
        let message = "Join this room to read its notices, and then you may leave it.";
        return Err(Error::refuse(StatusCode::FORBIDDEN, ErrorCode::CannotLeaveServerNoticeRoom, message));
    }
    Ok(())
}

/// The user as whom the server itself acts.
pub fn server_user(hs: &StoreLayer) -> Result<OwnedUserId> {
    UserId::parse(format!("@{NOTICES_LOCALPART}:{}", hs.name())).map_err(Error::invariant)
}

async fn room_for(hs: &Arc<ServiceLayer>, sender: &UserId, user: &UserId) -> Result<OwnedRoomId> {
    let _making = hs.notice_rooms.lock(user.to_owned()).await;
    let known = ROOM.of(user).get(&hs.reader(), ())?;
    let room = match known {
        // The stored room is used only if the sender is still in it, since an admin may have deleted it.
        Some(room) if Roster(&hs.reader()).is_joined(&room, sender)? => room,
        _ => {
            let owner = user.to_owned();
            let record = move |room: &mut Room<'_>| {
                ROOM.of(&owner).put(room.txn, (), &room.id.to_owned());
                Ok(())
            };
            create_room_with(hs, sender, read_only_room(NAME)?, record).await?
        }
    };
    // The user sees nothing of the room before the first invite, so the next notice finishes what a crash left undone.
    if standing(&hs.reader(), user, &room)?.is_some() {
        return Ok(room);
    }
    let turn = hs.user(user, move |txn, user| {
        let tags = TagEventContent::new([(TagName::ServerNotice, TagInfo::new())].into());
        account_data::put(txn, user, Some(&room), account_data::TAG, &tags)?;
        Ok(room)
    });
    turn.await
}

async fn deliver(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    user: OwnedUserId,
    draft: Draft,
    sending: Option<Sending>,
) -> Result<OwnedEventId> {
    let invite = membership::draft(hs, &draft.sender, &user, Membership::Invite, Map::new())?;
    let turn = hs.room(room, move |room| {
        if !matches!(room.membership(&user)?, Some(Membership::Join | Membership::Invite)) {
            room.send(invite, None)?;
        }
        room.send(draft, sending)
    });
    turn.await?.id().await
}

#[derive(serde::Deserialize)]
pub struct Notice {
    user_id: OwnedUserId,
    content: Value,
    #[serde(rename = "type")]
    kind: Option<String>,
    state_key: Option<String>,
}

/// Sends `notice`, and invites its user if they are not in their room.
pub async fn send(hs: &Arc<ServiceLayer>, notice: Notice, sending: Option<Sending>) -> Result<OwnedEventId> {
    let Notice { user_id, content, kind, state_key } = notice;
    user::active_account(&hs.reader(), &user_id)?
        .ok_or_else(|| Error::not_found("There is no such user on this server."))?;
    let sender = server_user(hs)?;
    let draft =
        Draft::new(&sender, kind.as_deref().unwrap_or(RoomMessageEventContent::TYPE), state_key.as_deref(), content)?;
    deliver(hs, &room_for(hs, &sender, &user_id).await?, user_id, draft, sending).await
}

weft_store::catalog!(ROOM);
