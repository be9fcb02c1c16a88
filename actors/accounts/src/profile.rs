//! Users' public profiles. A local user's is one row, which their actor writes.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use ruma::{
    MxcUri, OwnedUserId, RoomId, UserId,
    api::{error::ErrorCode, federation::query::get_profile_information},
    events::room::member::MembershipState,
};
use serde_json::{Map, Value};
use weft_event::{MEMBER, Membership};
use weft_federation::{FederationLayer, request_now, send_decided};
use weft_room::{Draft, Room, Roster, index_profile};
use weft_store::{
    Error, Result,
    db::{Reader, Snapshot, Table, Txn},
    duty::{self, Duty, Ticket},
    plants::planted,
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

/// The fields that membership events carry, and that are no longer as in `old`.
pub fn changed_since(read: &dyn Snapshot, user: &UserId, old: &Profile) -> Result<Vec<String>> {
    let new = stored(read, user)?;
    Ok(CARRIED.iter().map(|(key, _)| (*key).to_owned()).filter(|key| new.get(key) != old.get(key)).collect())
}

/// The part of another server's answer that a membership event may carry.
pub fn carried_of_remote(mut profile: Profile) -> Profile {
    profile.retain(|key, value| match key.as_str() {
        "displayname" => check(key, Some(value)).is_ok(),
        "avatar_url" => {
            check(key, Some(value)).is_ok() && value.as_str().is_some_and(|url| <&MxcUri>::from(url).is_valid())
        }
        _ => false,
    });
    profile
}

fn name_in(profile: &Profile) -> Option<String> {
    Some(profile.get("displayname")?.as_str()?.to_owned())
}

/// The name in a local user's profile.
pub fn display_name(read: &dyn Snapshot, user: &UserId) -> Result<Option<String>> {
    Ok(name_in(&stored(read, user)?))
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
    let (key, ticket) = (key.to_owned(), Ticket::new(hs).await);
    let held = ticket.clone();
    hs.user(user, move |txn, user| put(txn, &held, user, key, value)).await?;
    finish(hs, ticket, user).await
}

/// The first step of [`set`], in the user's turn.
pub(crate) fn put(txn: &mut Txn, ticket: &Ticket, user: &UserId, key: String, value: Option<Value>) -> Result<()> {
    let is_carried = CARRIED.iter().any(|(name, _)| *name == key);
    // Clients older than the DELETE endpoint clear these two with a null or an empty string.
    let value = value.filter(|value| !is_carried || !(value.is_null() || value == ""));
    check(&key, value.as_ref())?;
    let mut profile = stored(txn, user)?;
    let old_name = name_in(&profile);
    match value {
        Some(value) => profile.insert(key.clone(), value),
        None => profile.remove(&key),
    };
    let (new_name, json) = (name_in(&profile), Value::from(profile).to_string());
    if json.len() >= MAX_PROFILE_BYTES {
        let code = ErrorCode::from("M_PROFILE_TOO_LARGE");
        return Err(Error::bad_request(code, "A profile must stay under 64 KiB."));
    }
    PROFILE.of(user).put(txn, (), &json);
    index_profile(txn, user, old_name.as_deref(), new_name.as_deref());
    if is_carried {
        let fields = [owed_fields(txn, ticket)?, vec![key]].concat();
        ticket.owe(txn, Duty::SpreadProfile { user: user.to_owned(), room: None, fields });
    }
    Ok(())
}

/// The fields that the user's rooms have yet to hear of.
fn owed_fields(read: &dyn Snapshot, ticket: &Ticket) -> Result<Vec<String>> {
    Ok(if let Some(Duty::SpreadProfile { fields, .. }) = ticket.duty(read)? { fields } else { Vec::new() })
}

/// Gives an imported account its whole profile.
pub fn import(txn: &mut Txn, user: &UserId, profile: Profile) {
    index_profile(txn, user, None, name_in(&profile).as_deref());
    PROFILE.of(user).put(txn, (), &Value::from(profile).to_string());
}

/// The steps that follow [`put`].
pub(crate) async fn finish(hs: &Arc<AccountLayer>, ticket: Ticket, user: &UserId) -> Result<()> {
    let fields = owed_fields(&hs.reader(), &ticket)?;
    if fields.is_empty() { Ok(()) } else { ticket.finish(hs, spread(hs, user, &fields).await).await }
}

/// Empties a local user's profile, without telling their rooms. It must be called in the user's turn.
pub(crate) fn erase(txn: &mut Txn, user: &UserId) -> Result<()> {
    index_profile(txn, user, display_name(txn, user)?.as_deref(), None);
    PROFILE.of(user).put(txn, (), &"{}".to_owned());
    Ok(())
}

/// Tells all of the user's rooms of `fields`. One that needs a server which is down gets a duty of its own.
pub async fn spread(hs: &Arc<AccountLayer>, user: &UserId, fields: &[String]) -> Result<()> {
    let tell = |room: ruma::OwnedRoomId| async move {
        match spread_to(hs, user.to_owned(), &room, fields.to_vec()).await {
            Err(error) if duty::is_setback(&error) => Err(error),
            Err(error) if error.is_transient() => {
                let duty = Duty::SpreadProfile { user: user.to_owned(), room: Some(room), fields: fields.to_vec() };
                Ticket::stored(hs, duty).await.map(drop)
            }
            // A room whose rules or policy server refuse the new event keeps the old one.
            _ => Ok(()),
        }
    };
    let rooms = Roster(&hs.reader()).rooms_of(user)?;
    duty::all_of(stream::iter(rooms).map(tell).buffered(ROOMS_AT_ONCE).collect::<Vec<_>>().await)
}

pub async fn spread_to(hs: &Arc<AccountLayer>, user: OwnedUserId, room: &RoomId, fields: Vec<String>) -> Result<()> {
    send_decided(hs, room, None, move |room| membership_draft(room, &user, &fields)).await?.id().await.map(drop)
}

/// The profile is read within the room's turn, so that the last of two changes is the one that stays. What is not
/// among `fields` stays as the room has it, since the user may have chosen it for that room.
fn membership_draft(room: &mut Room<'_>, user: &UserId, fields: &[String]) -> Result<Draft> {
    if room.membership(user)? != Some(Membership::Join) {
        return Err(Error::forbidden("You are not in this room."));
    }
    let (mut content, current) = (carried(room.txn, user)?, room.current(MEMBER, user.as_str())?);
    let is_kept = |key: &&str| fields.iter().all(|field| field != key) && !planted!("rename_resets_room_profile");
    for key in CARRIED.map(|(key, _)| key).into_iter().filter(is_kept) {
        content.remove(key);
        content.extend(current.as_ref().and_then(|event| Some((key.to_owned(), event.field::<String>(key)?.into()))));
    }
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
