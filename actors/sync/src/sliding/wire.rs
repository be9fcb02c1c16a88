//! The request and the response of sliding sync, in the form that clients use under `org.matrix.simplified_msc3575`.

use std::collections::BTreeMap;

use ruma::{
    OwnedEventId, OwnedRoomId, OwnedUserId,
    api::client::sync::sync_events::v5::response::{E2EE, ToDevice},
};
use serde::{Deserialize, Serialize};
use weft_accounts::account_data::Item;
use weft_event::Membership;
use weft_room::Shown;
use weft_services::ephemeral::presence::Status;

use crate::{push::Counts, threads::Page};

#[derive(Deserialize)]
pub struct Query {
    pub pos: Option<String>,
    pub timeout: Option<u64>,
    pub set_presence: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub(super) conn_id: Option<String>,
    pub(super) set_presence: Option<Status>,
    pub(super) lists: BTreeMap<String, List>,
    pub(super) room_subscriptions: BTreeMap<OwnedRoomId, Subscription>,
    pub(super) extensions: Extensions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Subscription {
    pub required_state: Vec<(String, String)>,
    pub timeline_limit: usize,
}

#[derive(Deserialize)]
pub(super) struct List {
    /// With none, the list is whole.
    pub ranges: Option<Vec<(usize, usize)>>,
    pub filters: Option<Filters>,
    #[serde(flatten)]
    pub rooms: Subscription,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    pub is_dm: Option<bool>,
    pub is_encrypted: Option<bool>,
    #[serde(alias = "is_invited")]
    pub is_invite: Option<bool>,
    pub spaces: Option<Vec<OwnedRoomId>>,
    pub room_types: Option<Vec<Option<String>>>,
    pub not_room_types: Vec<Option<String>>,
    pub tags: Option<Vec<String>>,
    pub not_tags: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Extensions {
    pub to_device: Stream,
    pub e2ee: Scope,
    pub account_data: Scope,
    pub receipts: Scope,
    pub typing: Scope,
    #[serde(rename = "io.element.msc4308.thread_subscriptions")]
    pub thread_subscriptions: Stream,
    #[serde(rename = "org.matrix.msc4354.sticky_events")]
    pub sticky_events: Stream,
}

/// An extension that is given a limited number of items at a time.
#[derive(Default, Deserialize)]
pub(super) struct Stream {
    pub enabled: Option<bool>,
    pub limit: Option<usize>,
    pub since: Option<String>,
}

/// Which of the lists and the subscriptions an extension applies to. Leaving either out, or `*`, means all.
#[derive(Default, Deserialize)]
pub(super) struct Scope {
    pub enabled: Option<bool>,
    pub lists: Option<Vec<String>>,
    pub rooms: Option<Vec<String>>,
}

impl Scope {
    pub fn is_on(&self) -> bool {
        self.enabled == Some(true)
    }
}

#[derive(Default, Serialize)]
pub struct Response {
    pub(super) pos: String,
    pub(super) lists: BTreeMap<String, Count>,
    pub(super) rooms: BTreeMap<OwnedRoomId, Room>,
    pub(super) extensions: ExtensionsResponse,
}

#[derive(Serialize)]
pub(super) struct Count {
    pub count: usize,
}

#[derive(Default, Serialize)]
pub(super) struct Room {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub initial: bool,
    pub membership: Option<Membership>,
    pub is_dm: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bump_stamp: Option<u64>,
    /// For these two, leaving it out means no change, and null means that the room has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avatar: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heroes: Option<Vec<Hero>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invited_count: Option<u32>,
    #[serde(flatten)]
    pub unread: Counts,
    /// The part of `unread` that is in each thread.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread_thread_notifications: BTreeMap<OwnedEventId, Counts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub invite_state: Vec<Shown>,
    pub required_state: Vec<Shown>,
    pub timeline: Vec<Shown>,
    pub limited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prev_batch: Option<String>,
    pub num_live: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unstable_expanded_timeline: bool,
}

#[derive(Serialize)]
pub(super) struct Hero {
    pub user_id: OwnedUserId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displayname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avatar_url: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct ExtensionsResponse {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_device: Option<ToDevice>,
    #[serde(skip_serializing_if = "E2EE::is_empty")]
    pub e2ee: E2EE,
    #[serde(skip_serializing_if = "AccountData::is_empty")]
    pub account_data: AccountData,
    #[serde(skip_serializing_if = "PerRoom::is_empty")]
    pub receipts: PerRoom,
    #[serde(skip_serializing_if = "PerRoom::is_empty")]
    pub typing: PerRoom,
    #[serde(rename = "io.element.msc4308.thread_subscriptions", skip_serializing_if = "Page::is_empty")]
    pub thread_subscriptions: Page,
    #[serde(rename = "org.matrix.msc4354.sticky_events", skip_serializing_if = "Option::is_none")]
    pub sticky_events: Option<StickyEvents>,
}

#[derive(Serialize)]
pub(super) struct StickyEvents {
    pub next_batch: String,
    pub rooms: BTreeMap<OwnedRoomId, StickyRoom>,
    #[serde(skip)]
    pub has_more: bool,
}

#[derive(Serialize)]
pub(super) struct StickyRoom {
    pub events: Vec<Shown>,
}

#[derive(Default, Serialize)]
pub(super) struct AccountData {
    pub global: Vec<Item>,
    pub rooms: BTreeMap<OwnedRoomId, Vec<Item>>,
}

impl AccountData {
    fn is_empty(&self) -> bool {
        self.global.is_empty() && self.rooms.is_empty()
    }
}

#[derive(Default, Serialize)]
pub(super) struct PerRoom {
    pub rooms: BTreeMap<OwnedRoomId, Shown>,
}

impl PerRoom {
    fn is_empty(&self) -> bool {
        self.rooms.is_empty()
    }
}

impl Response {
    pub(super) fn has_ephemera(&self) -> bool {
        !(self.extensions.receipts.is_empty() && self.extensions.typing.is_empty())
    }

    /// Beside receipts and typing.
    pub(super) fn has_news(&self) -> bool {
        let ExtensionsResponse { to_device, e2ee, account_data, thread_subscriptions, sticky_events, .. } =
            &self.extensions;
        !(self.rooms.is_empty() && account_data.is_empty() && thread_subscriptions.is_empty())
            || sticky_events.as_ref().is_some_and(|sticky| sticky.has_more || !sticky.rooms.is_empty())
            || to_device.as_ref().is_some_and(|inbox| !inbox.events.is_empty())
            || !e2ee.device_lists.is_empty()
    }
}
