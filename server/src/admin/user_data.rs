//! What a user has stored and done, and the exceptions that an admin makes for them.

use std::collections::BTreeMap;

use http::Method;
use ruma::{OwnedRoomId, OwnedUserId, UserId, serde::JsonObject};
use serde::Deserialize;
use serde_json::{Value, json};
use weft_accounts::{account_data, pusher_records::PUSHERS, user::own_rate};
use weft_event::Membership;
use weft_room::AdminView;
use weft_store::{Error, Result};

use super::{AdminRequest, Routes, page::whole};
use crate::http::Json;

/// Those that Synapse can switch for one user, and whether Weft has each for all.
const FEATURES: [(&str, bool); 3] = [("msc3575", true), ("msc3881", false), ("msc4222", true)];

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/users/{user}/pushers", pushers);
    routes.get("v1/users/{user}/accountdata", account_data);
    routes.get("v1/users/{user}/memberships", memberships);
    routes.get("v1/users/{user}/sent_invite_count", |ask| {
        let is_sent =
            |user: &UserId, (sender, _, membership): &Change| sender == user && *membership == Membership::Invite;
        Json::field("invite_count", changes_by_room(ask, is_sent)?.iter().sum::<usize>())
    });
    routes.get("v1/users/{user}/cumulative_joined_room_count", |ask| {
        let is_join = |user: &UserId, (_, target, membership): &Change| {
            target == user.as_str() && *membership == Membership::Join
        };
        let joined = changes_by_room(ask, is_join)?.into_iter().filter(|joins| *joins > 0);
        Json::field("cumulative_joined_room_count", joined.count())
    });
    routes.get("v1/experimental_features/{user}", |ask| {
        ask.owner().and_then(|_| Json::field("features", BTreeMap::from(FEATURES)))
    });
    routes.add(Method::PUT, "v1/experimental_features/{user}", set_features);
    let rate = "v1/users/{user}/override_ratelimit";
    routes.get(rate, own_rate);
    routes.add(Method::POST, rate, |ask| async move {
        ask.admin.set_own_rate(&ask.user()?, Some(ask.body()?)).await?;
        own_rate(&ask)
    });
    routes.add(Method::DELETE, rate, |ask| async move { ask.admin.set_own_rate(&ask.user()?, None).await });
    routes.add(Method::POST, "v1/users/{user}/_allow_cross_signing_replacement_without_uia", |ask| async move {
        Json::field("updatable_without_uia_before_ms", ask.admin.allow_key_reset(&ask.owner()?).await?)
    });
}

impl AdminRequest {
    /// The user that the path starts with, who must have an account here.
    pub(super) fn owner(&self) -> Result<OwnedUserId> {
        let user = self.user()?;
        self.admin.account(&user).map(|_| user)
    }
}

async fn set_features(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        features: BTreeMap<String, bool>,
    }
    let (_, Request { features }) = (ask.owner()?, ask.body()?);
    let is_as_asked = features.iter().all(|(name, on)| FEATURES.contains(&(name, *on)));
    if is_as_asked { Ok(()) } else { Err(Error::invalid_param("Each feature that Weft has is on for everyone.")) }
}

fn own_rate(ask: &AdminRequest) -> Result<Json> {
    own_rate::get(&ask.admin.hs.reader(), &ask.owner()?)?.map_or_else(|| Ok(Json::empty()), Json::of)
}

fn pushers(ask: &AdminRequest) -> Result<Json> {
    let mut rows = Vec::new();
    for (_, pusher) in PUSHERS.of(&ask.owner()?).all(&ask.admin.hs.reader())? {
        let mut row: JsonObject = serde_json::from_str(&pusher.json).map_err(Error::invariant)?;
        row.entry("profile_tag").or_insert(Value::Null);
        row.extend([("device_id".to_owned(), json!(pusher.device)), ("enabled".to_owned(), json!(true))]);
        rows.push(row);
    }
    whole("pushers", rows)
}

fn account_data(ask: &AdminRequest) -> Result<Json> {
    let mut rooms = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (room, item) in account_data::all(&ask.admin.hs.reader(), &ask.owner()?)? {
        rooms.entry(room).or_default().insert(item.kind, item.content);
    }
    let global = rooms.remove("").unwrap_or_default();
    Json::field("account_data", json!({"global": global, "rooms": rooms}))
}

fn memberships(ask: &AdminRequest) -> Result<Json> {
    let user = ask.user()?;
    let standings = weft_room::standings(&ask.admin.hs.reader(), &user)?.into_iter();
    let mut all: BTreeMap<OwnedRoomId, _> =
        standings.map(|(room, standing)| (room, standing.value.membership)).collect();
    if !ask.admin.hs.is_local(&user) {
        for view in AdminView::all(&ask.admin)? {
            all.extend(view.membership(&user)?.map(|membership| (view.id().to_owned(), membership)));
        }
    }
    Json::field("memberships", all)
}

/// A membership event's sender, target and membership.
type Change = (OwnedUserId, String, Membership);

/// How many membership events since `from_ts` count, in each room that the user has been in.
fn changes_by_room(ask: &AdminRequest, counts: fn(&UserId, &Change) -> bool) -> Result<Vec<usize>> {
    #[derive(Deserialize)]
    struct Since {
        from_ts: u64,
    }
    let (user, Since { from_ts }, mut found) = (ask.user()?, ask.query()?, Vec::new());
    for view in AdminView::all(&ask.admin)? {
        if view.membership(&user)?.is_some() {
            found.push(view.memberships_since(from_ts)?.iter().filter(|change| counts(&user, change)).count());
        }
    }
    Ok(found)
}
