//! What is said to a push gateway.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use ruma::{UserId, api::error::ErrorCode};
use serde_json::{Map, Value, json};
use url::Url;
use weft_accounts::pusher_records::Pusher;
use weft_event::MEMBER;
use weft_store::{Error, Result, outbound::Limits};

use super::judge::{Actions, highlights};
use crate::SyncLayer;

const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 1 << 16 };

/// An event to push.
pub(super) struct Alert {
    actions: Actions,
    /// The fields that every format has.
    brief: Map<String, Value>,
    details: Map<String, Value>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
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
        let copy = |names: &[&str]| names.iter().map(|name| ((*name).to_owned(), event[name].clone())).collect();
        let (mut brief, mut details): (Map<_, _>, Map<_, _>) =
            (copy(&["event_id", "room_id"]), copy(&["type", "sender", "content"]));
        let sounds = actions.iter().any(|action| action.sound().is_some());
        let urgent = sounds || highlights(&actions) || event["type"] == "m.room.encrypted";
        brief.insert("prio".to_owned(), if urgent { "high" } else { "low" }.into());
        for (name, kind, key, field) in [
            ("sender_display_name", MEMBER, event["sender"].as_str().unwrap_or_default(), "displayname"),
            ("room_name", "m.room.name", "", "name"),
            ("room_alias", "m.room.canonical_alias", "", "alias"),
        ] {
            details.extend(state(kind, key, field)?.map(|text| (name.to_owned(), text.into())));
        }
        if event["type"] == MEMBER {
            details.insert("membership".to_owned(), event["content"]["membership"].clone());
            details.insert("user_is_target".to_owned(), (event["state_key"] == user.as_str()).into());
        }
        Ok(Self { actions, brief, details })
    }

    fn tweaks(&self) -> Map<String, Value> {
        let actions = self.actions.iter().filter_map(|action| serde_json::to_value(action).ok());
        let tweak = |action: Value| {
            Some((action["set_tweak"].as_str()?.to_owned(), action.get("value").cloned().unwrap_or(true.into())))
        };
        actions.filter_map(tweak).collect()
    }
}

/// Without an `alert`, it only sets the badge.
pub(super) async fn notify(hs: &Arc<SyncLayer>, pusher: &Pusher, badge: u64, alert: Option<Alert>) -> Result<Outcome> {
    let set: Value = serde_json::from_str(&pusher.json).map_err(Error::invariant)?;
    let mut data = set["data"].as_object().cloned().unwrap_or_default();
    data.remove("url");
    let mut device =
        json!({"app_id": set["app_id"], "pushkey": set["pushkey"], "pushkey_ts": pusher.set_ms / 1000, "data": data});
    let mut notification = Map::from_iter([("counts".to_owned(), json!({"unread": badge}))]);
    if let Some(alert) = alert {
        device["tweaks"] = alert.tweaks().into();
        notification.extend(alert.brief);
        notification.extend(alert.details.into_iter().filter(|_| set["data"]["format"] != "event_id_only"));
    }
    notification.insert("devices".to_owned(), json!([device]));

    let failed = |cause: String| Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::Unknown, cause);
    let (url, body) =
        (Url::parse(&pusher.url).map_err(Error::invariant)?, json!({"notification": notification}).to_string());
    let response = hs.outbound.send_json(Method::POST, &url, None, body.into(), LIMITS).await.map_err(failed)?;
    match response.status().as_u16() {
        200..300 => {
            let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let rejected = answer["rejected"].as_array().is_some_and(|keys| keys.contains(&set["pushkey"]));
            Ok(if rejected { Outcome::KeyRejected } else { Outcome::Done })
        }
        // The gateway will never take this one, and it must not hold up the rest.
        400 | 413 | 422 => Ok(Outcome::Done),
        status => Err(failed(format!("the gateway answered {status}"))),
    }
}
