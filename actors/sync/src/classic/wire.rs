//! The request and the response of `/sync`.
//!
//! They are not ruma's, which has no unstable name for `state_after` and leaves out empty lists that clients expect.

use std::collections::BTreeMap;

use ruma::{
    OneTimeKeyAlgorithm, OwnedEventId, OwnedRoomId, UInt,
    api::client::sync::sync_events::{
        DeviceLists,
        v3::{RoomSummary, ToDevice},
    },
};
use serde::{Deserialize, Serialize};
use weft_room::Shown;
use weft_services::ephemeral::presence::Status;

use crate::push::Counts;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub filter: Option<String>,
    pub since: Option<String>,
    pub full_state: bool,
    pub set_presence: Status,
    pub timeout: Option<u64>,
    pub use_state_after: bool,
    #[serde(rename = "org.matrix.msc4222.use_state_after")]
    pub use_unstable_state_after: bool,
}

#[derive(Default, Serialize)]
pub struct Response {
    pub next_batch: String,
    pub rooms: Rooms,
    pub presence: Events,
    pub account_data: Events,
    #[serde(skip_serializing_if = "ToDevice::is_empty")]
    pub to_device: ToDevice,
    #[serde(skip_serializing_if = "DeviceLists::is_empty")]
    pub device_lists: DeviceLists,
    pub device_one_time_keys_count: BTreeMap<OneTimeKeyAlgorithm, UInt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_unused_fallback_key_types: Option<Vec<OneTimeKeyAlgorithm>>,
}

impl Response {
    pub fn has_news(&self) -> bool {
        let Rooms { join, invite, knock, leave } = &self.rooms;
        join.len() + invite.len() + knock.len() + leave.len() > 0
            || !(self.presence.events.is_empty() && self.account_data.events.is_empty())
            || !(self.to_device.is_empty() && self.device_lists.is_empty())
    }
}

#[derive(Default, Serialize)]
pub struct Events {
    pub events: Vec<Shown>,
}

#[derive(Default, Serialize)]
pub struct Rooms {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub join: BTreeMap<OwnedRoomId, JoinedRoom>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub invite: BTreeMap<OwnedRoomId, Preview>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub knock: BTreeMap<OwnedRoomId, Preview>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub leave: BTreeMap<OwnedRoomId, RoomUpdate>,
}

#[derive(Serialize)]
pub enum Preview {
    #[serde(rename = "invite_state")]
    Invite(Events),
    #[serde(rename = "knock_state")]
    Knock(Events),
}

/// What joined and left rooms have in common.
#[derive(Serialize)]
pub struct RoomUpdate {
    pub timeline: Timeline,
    #[serde(flatten)]
    pub state: BTreeMap<&'static str, Events>,
    pub account_data: Events,
}

#[derive(Default, Serialize)]
pub struct Timeline {
    pub events: Vec<Shown>,
    pub limited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prev_batch: Option<String>,
}

#[derive(Serialize)]
pub struct JoinedRoom {
    #[serde(flatten)]
    pub update: RoomUpdate,
    pub ephemeral: Events,
    #[serde(rename = "msc4354_sticky", skip_serializing_if = "Option::is_none")]
    pub sticky: Option<Events>,
    pub summary: RoomSummary,
    pub unread_notifications: Counts,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread_thread_notifications: BTreeMap<OwnedEventId, Counts>,
}
