//! What is said to a push gateway.
//!
//! ruma's types would rename an event type that has an alias, and leave out `membership`, a high priority and a count of zero.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use ruma::{
    UserId,
    api::{error::ErrorCode, push_gateway::send_event_notification::v1::NotificationPriority},
    events::{
        StaticEventContent,
        room::{encrypted::RoomEncryptedEventContent, name::RoomNameEventContent},
    },
    serde::JsonObject,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;
use url::Url;
use weft_accounts::pusher_records::Pusher;
use weft_event::{CANONICAL_ALIAS, MEMBER};
use weft_store::{
    Error, Result, StoreLayer,
    outbound::{Limits, Outbound, Target},
};

use super::evaluator::{Actions, highlights};
use crate::SyncLayer;

const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 1 << 16 };
/// How many requests one gateway may have open. Their connections are kept for the next.
const CONNECTIONS: usize = 96;

pub(super) struct Gateways {
    outbound: Outbound,
    places: Mutex<BTreeMap<Option<Target>, Weak<Semaphore>>>,
}

impl Gateways {
    pub fn new(hs: &StoreLayer) -> Self {
        let outbound = Outbound::new(&hs.rt, &hs.config.federation.allow_networks).through(&hs.config.proxy);
        Self { outbound: outbound.keeping(CONNECTIONS), places: Mutex::default() }
    }

    /// The places for requests to the gateway of `pusher`.
    pub fn places(&self, pusher: &Pusher) -> Arc<Semaphore> {
        let mut all = self.places.lock();
        let known = all.entry(Url::parse(&pusher.url).ok().as_ref().and_then(Target::of)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let places = Arc::new(Semaphore::new(CONNECTIONS));
            *known = Arc::downgrade(&places);
            places
        })
    }

    pub fn close_idle(&self) {
        self.outbound.close_idle();
        self.places.lock().retain(|_, places| places.strong_count() > 0);
    }
}

#[derive(Serialize)]
struct Request<'a> {
    notification: Notification<'a>,
}

#[derive(Serialize)]
struct Notification<'a> {
    #[serde(flatten)]
    brief: Option<&'a Brief>,
    #[serde(flatten)]
    details: Option<&'a Details>,
    counts: Counts,
    devices: [Device<'a>; 1],
}

#[derive(Serialize)]
struct Counts {
    unread: u64,
}

#[derive(Serialize)]
struct Device<'a> {
    app_id: &'a str,
    pushkey: &'a str,
    pushkey_ts: u64,
    data: &'a JsonObject,
    #[serde(skip_serializing_if = "Option::is_none")]
    tweaks: Option<JsonObject>,
}

/// The fields of an event that every format has. Those that are copied from it are as its sender wrote them.
#[derive(Serialize)]
struct Brief {
    event_id: Value,
    room_id: Value,
    prio: NotificationPriority,
}

/// What the format `event_id_only` leaves out.
#[derive(Serialize)]
struct Details {
    #[serde(rename = "type")]
    kind: Value,
    sender: Value,
    content: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender_display_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    room_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    room_alias: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    membership: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_is_target: Option<bool>,
}

/// An event to push.
pub(super) struct Alert {
    actions: Actions,
    brief: Brief,
    details: Details,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    /// The gateway will never take this push.
    Refused,
    KeyRejected,
}

impl Alert {
    /// `state` gives a text field of the state event with a type and a key.
    pub fn new(
        user: &UserId,
        event: Value,
        actions: Actions,
        state: impl Fn(&str, &str, &str) -> Result<Option<String>>,
    ) -> Result<Self> {
        let sounds = actions.iter().any(|action| action.sound().is_some());
        let urgent = sounds || highlights(&actions) || event["type"] == RoomEncryptedEventContent::TYPE;
        let prio = if urgent { NotificationPriority::High } else { NotificationPriority::Low };
        let brief = Brief { event_id: event["event_id"].clone(), room_id: event["room_id"].clone(), prio };
        let is_member = event["type"] == MEMBER;
        let details = Details {
            kind: event["type"].clone(),
            sender: event["sender"].clone(),
            content: event["content"].clone(),
            sender_display_name: state(MEMBER, event["sender"].as_str().unwrap_or_default(), "displayname")?,
            room_name: state(RoomNameEventContent::TYPE, "", "name")?,
            room_alias: state(CANONICAL_ALIAS, "", "alias")?,
            membership: is_member.then(|| event["content"]["membership"].clone()),
            user_is_target: is_member.then(|| event["state_key"] == user.as_str()),
        };
        Ok(Self { actions, brief, details })
    }

    pub fn id(&self) -> &str {
        self.brief.event_id.as_str().unwrap_or_default()
    }

    fn tweaks(&self) -> JsonObject {
        let actions = self.actions.iter().filter_map(|action| serde_json::to_value(action).ok());
        let tweak = |action: Value| {
            Some((action["set_tweak"].as_str()?.to_owned(), action.get("value").cloned().unwrap_or(true.into())))
        };
        actions.filter_map(tweak).collect()
    }
}

/// Without an `alert`, it only sets the badge.
pub(super) async fn notify(hs: &SyncLayer, pusher: &Pusher, badge: u64, alert: Option<Alert>) -> Result<Outcome> {
    #[derive(Deserialize)]
    struct Settings {
        app_id: String,
        pushkey: String,
        data: JsonObject,
    }
    let Settings { app_id, pushkey, mut data } = serde_json::from_str(&pusher.json).map_err(Error::invariant)?;
    data.remove("url");
    let (alert, id_only) = (alert.as_ref(), data.get("format").is_some_and(|format| format == "event_id_only"));
    let tweaks = alert.map(Alert::tweaks);
    let notification = Notification {
        brief: alert.map(|alert| &alert.brief),
        details: alert.map(|alert| &alert.details).filter(|_| !id_only),
        counts: Counts { unread: badge },
        devices: [Device { app_id: &app_id, pushkey: &pushkey, pushkey_ts: pusher.set_ms / 1000, data: &data, tweaks }],
    };

    let failed = |cause: String| Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::Unknown, cause);
    let url = Url::parse(&pusher.url).map_err(Error::invariant)?;
    let body = serde_json::to_vec(&Request { notification }).map_err(Error::invariant)?;
    let response =
        hs.push.gateways.outbound.send_json(Method::POST, &url, None, body.into(), LIMITS).await.map_err(failed)?;
    match response.status().as_u16() {
        200..300 => {
            let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let rejected = answer["rejected"].as_array().is_some_and(|keys| keys.contains(&pushkey.into()));
            Ok(if rejected { Outcome::KeyRejected } else { Outcome::Done })
        }
        400 | 413 | 422 => Ok(Outcome::Refused),
        status => Err(failed(format!("the gateway answered {status}"))),
    }
}
