//! Inviting an address. If no user has it yet, the identity server writes to it, and the room holds a third-party invite.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ruma::{OwnedUserId, RoomId, UserId};
use serde::Deserialize;
use serde_json::{Value, json};
use weft_accounts::{profile, user::is_shadow_banned};
use weft_federation::send_event;
use weft_room::{Draft, Room};
use weft_store::{Error, Result, StoreLayer, flow::hashed};

use super::client;
use crate::{ServiceLayer, screening};

const KIND: &str = "m.room.third_party_invite";
/// What the identity server is told of the room, for its mail.
const TOLD: [(&str, &str, &str); 5] = [
    ("room_name", "m.room.name", "name"),
    ("room_alias", "m.room.canonical_alias", "alias"),
    ("room_avatar_url", "m.room.avatar", "url"),
    ("room_join_rules", "m.room.join_rules", "join_rule"),
    ("room_type", "m.room.create", "type"),
];

#[derive(Deserialize)]
pub struct Invitee {
    id_server: String,
    id_access_token: String,
    medium: String,
    address: String,
}

impl Invitee {
    async fn ask<T: serde::de::DeserializeOwned>(&self, hs: &StoreLayer, path: &str, body: Value) -> Result<T> {
        client::as_user(hs, (&client::trusted(hs, &self.id_server)?, &self.id_access_token), path, body).await
    }
}

/// The user that the address is bound to.
pub async fn look_up(hs: &StoreLayer, invitee: &Invitee) -> Result<Option<OwnedUserId>> {
    #[derive(Deserialize)]
    struct Details {
        algorithms: Vec<String>,
        lookup_pepper: String,
    }
    #[derive(Deserialize)]
    struct Found {
        mappings: BTreeMap<String, Option<OwnedUserId>>,
    }
    let Details { algorithms, lookup_pepper } = invitee.ask(hs, "hash_details", Value::Null).await?;
    let plain = format!("{} {}", invitee.address.to_lowercase(), invitee.medium);
    let (algorithm, sought) = match algorithms.iter().any(|algorithm| algorithm == "sha256") {
        true => ("sha256", URL_SAFE_NO_PAD.encode(hashed(&format!("{plain} {lookup_pepper}")))),
        false => ("none", plain),
    };
    let body = json!({"addresses": [sought], "algorithm": algorithm, "pepper": lookup_pepper});
    Ok(invitee.ask::<Found>(hs, "lookup", body).await?.mappings.remove(&sought).flatten())
}

/// What the identity server is told of the room, if `sender` may invite to it.
fn details(room: &mut Room<'_>, sender: &UserId) -> Result<serde_json::Map<String, Value>> {
    if !room.is_resident() {
        return Err(Error::forbidden("You are not in that room."));
    }
    let trial = room.build(Draft::new(sender, KIND, Some("trial"), json!({}))?)?;
    room.check(&trial)?;
    let mut told = serde_json::Map::new();
    for (name, kind, field) in TOLD {
        told.extend(
            room.current(kind, "")?
                .and_then(|event| event.field::<String>(field))
                .map(|text| (name.into(), text.into())),
        );
    }
    Ok(told)
}

/// Invites an address that [`look_up`] does not find.
pub async fn invite(hs: &Arc<ServiceLayer>, sender: &UserId, room: &RoomId, invitee: &Invitee) -> Result<()> {
    #[derive(Deserialize)]
    struct Stored {
        token: String,
        display_name: String,
        public_keys: Vec<Key>,
    }
    #[derive(Deserialize, serde::Serialize)]
    struct Key {
        public_key: String,
        key_validity_url: String,
    }
    screening::invite_by_address(hs, sender, room)?;
    let inviter = sender.to_owned();
    let mut body = Value::from(hs.room(room, move |room| details(room, &inviter)).await?);
    if is_shadow_banned(&hs.reader(), sender)? {
        return Ok(());
    }
    let name = profile::display_name(&hs.reader(), sender)?.unwrap_or_default();
    let fields = [("medium", &*invitee.medium), ("address", &invitee.address), ("sender_display_name", &name)];
    for (key, value) in fields.into_iter().chain([("room_id", room.as_str()), ("sender", sender.as_str())]) {
        body[key] = value.into();
    }
    let Stored { token, display_name, public_keys } = invitee.ask(hs, "store-invite", body).await?;
    let Some(Key { public_key, key_validity_url }) = public_keys.first() else {
        return Err(Error::bad_answer(&client::trusted(hs, &invitee.id_server)?, "it named no key"));
    };
    let content = json!({
        "display_name": display_name, "public_key": public_key, "key_validity_url": key_validity_url, "public_keys": public_keys,
    });
    send_event(hs, room, Draft::new(sender, KIND, Some(&token), content)?, None).await.map(drop)
}
