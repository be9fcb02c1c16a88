//! Users' public profiles. A local user's is one row, which their actor writes.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use ruma::{
    UserId,
    api::{error::ErrorCode, federation::query::get_profile_information},
    events::room::member::MembershipState,
};
use serde_json::{Map, Value};
use weft_event::{MEMBER, Membership};
use weft_federation::{FederationLayer, request_now, send_decided};
use weft_room::{Draft, Room, Roster};
use weft_store::{
    Error, Result,
    db::{Reader, Snapshot, Table},
};

use crate::{AccountLayer, records};

pub type Profile = Map<String, Value>;

/// The profile as JSON. A user without a row has their local part as their display name.
const PROFILE: Table<UserId, (), String> = Table::new("profile");

const MAX_PROFILE_BYTES: usize = 65_536;
const MAX_KEY_BYTES: usize = 255;
const MAX_DEPTH: usize = 32;
/// The fields that membership events carry, and how many characters each may have.
const CARRIED: [(&str, usize); 2] = [("displayname", 256), ("avatar_url", 1000)];
const ROOMS_AT_ONCE: usize = 16;

fn stored(read: &dyn Snapshot, user: &UserId) -> Result<Profile> {
    match PROFILE.of(user).get(read, ())? {
        Some(json) => serde_json::from_str(&json).map_err(Error::invariant),
        None => Ok(Profile::from_iter([("displayname".to_owned(), user.localpart().into())])),
    }
}

/// The part of a local user's profile that their membership events carry.
pub fn carried(read: &dyn Snapshot, user: &UserId) -> Result<Profile> {
    let mut profile = stored(read, user)?;
    profile.retain(|key, _| CARRIED.iter().any(|(name, _)| name == key));
    Ok(profile)
}

fn narrowed(mut profile: Profile, field: Option<&str>) -> Profile {
    profile.retain(|key, _| field.is_none_or(|field| key == field));
    profile
}

/// A local user's profile, or one field of it.
pub fn local(reader: &Reader, user: &UserId, field: Option<&str>) -> Result<Profile> {
    if !records::exists(reader, user)? {
        return Err(Error::not_found(format!("There is no user {user} here.")));
    }
    Ok(narrowed(stored(reader, user)?, field))
}

/// Anyone's profile, or one field of it.
pub async fn get(hs: &FederationLayer, user: &UserId, field: Option<&str>) -> Result<Profile> {
    if hs.is_local(user) {
        return local(&hs.reader(), user, field);
    }
    let mut ask = get_profile_information::v1::Request::new(user.to_owned());
    ask.field = field.map(Into::into);
    let answer = request_now(hs, user.server_name(), ask).await?;
    let sound = answer.into_iter().filter(|(key, value)| value.is_string() || !is_text(key));
    Ok(narrowed(sound.collect(), field))
}

fn is_text(key: &str) -> bool {
    key == "m.tz" || CARRIED.iter().any(|(name, _)| *name == key)
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|item| fits(item, levels - 1)),
        _ => true,
    }
}

pub fn check(key: &str, value: Option<&Value>) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::bad_request("M_KEY_TOO_LARGE".into(), "A profile key may have 255 bytes."));
    }
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
    if !key.starts_with(|c: char| c.is_ascii_lowercase()) || !key.chars().all(allowed) {
        return Err(Error::invalid_param("A profile key starts with a-z, and holds only a-z, 0-9 and -_."));
    }
    let Some(value) = value else { return Ok(()) };
    if is_text(key) && !value.is_string() {
        return Err(Error::bad_json(format!("`{key}` must be a string.")));
    }
    if !fits(value, MAX_DEPTH) {
        return Err(Error::bad_json(format!("A profile field may be nested {MAX_DEPTH} levels deep.")));
    }
    let length = value.as_str().map_or(0, |text| text.chars().count());
    match CARRIED.iter().find(|(name, most)| *name == key && length > *most) {
        Some((_, most)) => Err(Error::invalid_param(format!("`{key}` may have {most} characters."))),
        None => Ok(()),
    }
}

/// Sets a field of a local user's profile or, with `None`, removes it. Their rooms hear of a new name or avatar.
pub async fn set(hs: &Arc<AccountLayer>, user: &UserId, key: &str, value: Option<Value>) -> Result<()> {
    let is_carried = CARRIED.iter().any(|(name, _)| *name == key);
    // Clients older than the DELETE endpoint clear these two with a null or an empty string.
    let value = value.filter(|value| !is_carried || !(value.is_null() || value == ""));
    check(key, value.as_ref())?;
    let key = key.to_owned();
    let turn = hs.user(user, move |txn, user| {
        let mut profile = stored(txn, user)?;
        match value {
            Some(value) => profile.insert(key, value),
            None => profile.remove(&key),
        };
        let json = Value::from(profile).to_string();
        if json.len() >= MAX_PROFILE_BYTES {
            let code = ErrorCode::from("M_PROFILE_TOO_LARGE");
            return Err(Error::bad_request(code, "A profile must stay under 64 KiB."));
        }
        PROFILE.of(user).put(txn, (), &json);
        Ok(())
    });
    turn.await?;
    if !is_carried {
        return Ok(());
    }
    let spreading = hs.rt.tasks.detached(spread(hs.clone(), user.to_owned()));
    spreading.await.ok_or_else(|| Error::invariant("a profile change panicked"))?
}

/// Empties a local user's profile, without telling their rooms.
pub async fn erase(hs: &AccountLayer, user: &UserId) -> Result<()> {
    let turn = hs.user(user, |txn, user| {
        PROFILE.of(user).put(txn, (), &"{}".to_owned());
        Ok(())
    });
    turn.await
}

async fn spread(hs: Arc<AccountLayer>, user: ruma::OwnedUserId) -> Result<()> {
    let rooms = Roster(&hs.reader()).rooms_of(&user)?;
    let turns =
        stream::iter(rooms).map(|room| {
            let (hs, user) = (hs.clone(), user.clone());
            async move {
                send_decided(&hs, &room, None, move |room| membership_draft(room, &user)).await?.id().await.map(drop)
            }
        });
    // A room whose rules or policy server refuse the new event keeps the old one.
    let outcomes: Vec<_> = turns.buffered(ROOMS_AT_ONCE).collect().await;
    outcomes
        .into_iter()
        .filter(|outcome| outcome.as_ref().is_err_and(|error| error.is_transient() && !matches!(error, Error::Peer(_))))
        .collect()
}

/// The profile is read within the room's turn, so that the last of two changes is the one that stays.
fn membership_draft(room: &mut Room<'_>, user: &UserId) -> Result<Draft> {
    if room.membership(user)? != Some(Membership::Join) {
        return Err(Error::forbidden("You are not in this room."));
    }
    let mut content = carried(room.txn, user)?;
    content.insert("membership".to_owned(), MembershipState::Join.as_str().into());
    Draft::new(user, MEMBER, Some(user.as_str()), content)
}

weft_store::catalog!(PROFILE);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::assert_refused;

    #[test]
    fn a_field_with_a_bad_key_type_or_length_is_refused() {
        for (key, value, code) in [
            ("displayname", json!(5), "M_BAD_JSON"),
            ("displayname", json!("x".repeat(257)), "M_INVALID_PARAM"),
            ("Upper.case", json!(1), "M_INVALID_PARAM"),
            (&"k".repeat(256), json!(1), "M_KEY_TOO_LARGE"),
        ] {
            assert_refused(super::check(key, Some(&value)), 400, code);
        }
        super::check("displayname", Some(&json!("é".repeat(256)))).unwrap();
    }
}
