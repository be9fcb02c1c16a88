//! The room list and timelines, through `matrix-sdk-ui`.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use matrix_sdk::{
    Room, RoomState,
    room::edit::EditedContent,
    ruma::{
        OwnedEventId, OwnedRoomId, OwnedUserId, RoomId,
        api::client::{receipt::create_receipt::v3::ReceiptType, room::create_room},
        events::room::message::{RoomMessageEventContent, RoomMessageEventContentWithoutRelation},
        serde::Raw,
    },
};
use matrix_sdk_ui::{
    Timeline,
    eyeball_im::VectorDiff,
    room_list_service::filters::new_filter_non_left,
    timeline::{EventTimelineItem, RoomExt, TimelineEventItemId, TimelineFocus, TimelineReadReceiptTracking},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Puppet;

const LULL: Duration = Duration::from_millis(750);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Rooms([(); 0]),
    CreateRoom(String, Vec<Value>),
    Invite(OwnedRoomId, OwnedUserId),
    Join([OwnedRoomId; 1]),
    Leave([OwnedRoomId; 1]),
    Timeline(OwnedRoomId, #[serde(default)] Option<OwnedEventId>),
    Paginate(OwnedRoomId, #[serde(default)] Option<OwnedEventId>),
    Send(OwnedRoomId, String, #[serde(default)] Option<OwnedEventId>),
    Edit(OwnedRoomId, OwnedEventId, String),
    React(OwnedRoomId, OwnedEventId, String),
    Redact(OwnedRoomId, OwnedEventId),
    MarkRead(OwnedRoomId, OwnedEventId),
}

/// A room is listed before its state is stored, so this computes nothing that the SDK would then keep.
async fn listed(room: &Room) -> Result<Value> {
    // The SDK counts for itself, and keeps the server's count too.
    let counts = [room.num_unread_notifications(), room.unread_notification_counts().notification_count];
    Ok(json!({
        "id": room.room_id(),
        "name": room.cached_display_name().map(|name| name.to_string()),
        "invited": room.state() == RoomState::Invited && room.invite_details().await.is_ok(),
        "joined": room.joined_members_count(),
        "unread": (counts[0] == counts[1]).then_some(counts[0]),
    }))
}

fn message(item: &EventTimelineItem) -> Option<Value> {
    let content = item.content();
    let body = content.as_message().map(|message| message.body());
    if body.is_none() && !content.is_unable_to_decrypt() {
        return None;
    }
    let reactions = content.reactions().into_iter().flat_map(|reactions| reactions.keys());
    Some(json!({
        "id": item.event_id(),
        "body": body,
        "encrypted": item.encryption_info().is_some(),
        "reactions": Vec::from_iter(reactions),
        "readBy": Vec::from_iter(item.read_receipts().keys().filter(|user| *user != item.sender())),
        "replies": content.thread_summary().map_or(0, |summary| summary.num_replies),
    }))
}

impl Puppet {
    pub fn room(&self, id: &RoomId) -> Result<Room> {
        self.client.get_room(id).with_context(|| format!("{id} is not known"))
    }

    /// Waits, as a person would, until the SDK has taken in what has come. It garbles a timeline that is built, or sent
    /// to, while it does that.
    async fn lull(&self, id: &RoomId) -> Result<()> {
        let (cache, _running) = self.room(id)?.event_cache().await?;
        let (_, mut updates) = cache.subscribe().await?;
        while tokio::time::timeout(LULL, updates.recv()).await.is_ok() {}
        Ok(())
    }

    /// Opens a room or a thread as the app does, and leaves it open.
    async fn timeline(&mut self, id: OwnedRoomId, thread: Option<OwnedEventId>) -> Result<Arc<Timeline>> {
        let key = (id, thread);
        if !self.timelines.contains_key(&key) {
            self.lull(&key.0).await?;
            let focus = match key.1.clone() {
                Some(root_event_id) => TimelineFocus::Thread { root_event_id },
                None => TimelineFocus::Live { hide_threaded_events: true },
            };
            let builder = self.room(&key.0)?.timeline_builder().with_focus(focus);
            let timeline = builder.track_read_marker_and_receipts(TimelineReadReceiptTracking::AllEvents).build();
            self.timelines.insert(key.clone(), Arc::new(timeline.await?));
            self.sync.room_list_service().set_room_subscriptions(&[&key.0]).await;
        }
        Ok(self.timelines[&key].clone())
    }

    async fn room_list(&self) -> Result<Value> {
        let list = self.sync.room_list_service().all_rooms().await?;
        let (updates, controller) = list.entries_with_dynamic_adapters(1000);
        controller.set_filter(Box::new(new_filter_non_left()));
        let Some(VectorDiff::Reset { values }) = pin!(updates).next().await.into_iter().flatten().next() else {
            bail!("the room list did not start with its entries");
        };
        let mut rooms = Vec::new();
        for room in &values {
            rooms.push(listed(room).await?);
        }
        Ok(rooms.into())
    }

    pub async fn in_rooms(&mut self, command: Command) -> Result<Value> {
        match command {
            Command::Rooms([]) => return self.room_list().await,
            Command::CreateRoom(name, state) => {
                let mut request = create_room::v3::Request::new();
                request.name = Some(name);
                for event in state {
                    request.initial_state.push(Raw::from_json_string(event.to_string())?);
                }
                return Ok(json!(self.client.create_room(request).await?.room_id()));
            }
            Command::Invite(room, user) => self.room(&room)?.invite_user_by_id(&user).await?,
            Command::Join([room]) => self.room(&room)?.join().await?,
            Command::Leave([room]) => self.room(&room)?.leave().await?,
            Command::Timeline(room, thread) => {
                let (items, _) = self.timeline(room, thread).await?.subscribe().await;
                return Ok(items.iter().filter_map(|item| message(item.as_event()?)).collect());
            }
            Command::Paginate(room, thread) => {
                return Ok(self.timeline(room, thread).await?.paginate_backwards(20).await?.into());
            }
            Command::Send(room, body, thread) => {
                let timeline = self.timeline(room.clone(), thread).await?;
                self.lull(&room).await?;
                timeline.send(RoomMessageEventContent::text_plain(body).into()).await?;
            }
            Command::Edit(room, event, body) => {
                let content = EditedContent::RoomMessage(RoomMessageEventContentWithoutRelation::text_plain(body));
                self.timeline(room, None).await?.edit(&TimelineEventItemId::EventId(event), content).await?;
            }
            Command::React(room, event, key) => {
                self.timeline(room, None).await?.toggle_reaction(&TimelineEventItemId::EventId(event), &key).await?;
            }
            Command::Redact(room, event) => {
                self.timeline(room, None).await?.redact(&TimelineEventItemId::EventId(event), None).await?;
            }
            Command::MarkRead(room, event) => {
                self.timeline(room, None).await?.send_single_receipt(ReceiptType::Read, event).await?;
            }
        }
        Ok(Value::Null)
    }
}
