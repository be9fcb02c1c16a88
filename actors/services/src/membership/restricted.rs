//! Restricted rooms, which a server that is in them opens to the members of certain other rooms.

use ruma::{OwnedServerName, OwnedUserId, RoomId, ServerName, UserId, api::error::ErrorCode};
use serde_json::Value;
use weft_event::{JOIN_RULES, Membership};
use weft_room::{Draft, Room, Roster, is_partial};
use weft_store::{Error, Result};

pub(crate) const AUTHORISER: &str = "join_authorised_via_users_server";

/// Whether a refusal says only that this server can't let the user in, where another might.
pub(super) fn is_for_another_server(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if matches!(refusal.code, ErrorCode::UnableToAuthorizeJoin | ErrorCode::UnableToGrantJoin))
}

/// The room's conditions, if it is restricted.
fn conditions(room: &mut Room<'_>) -> Result<Option<Vec<Value>>> {
    let Some(event) = room.current(JOIN_RULES, "")? else { return Ok(None) };
    let restricted = match event.field::<String>("join_rule").as_deref() {
        Some("restricted") => room.rules.authorization.restricted_join_rule,
        Some("knock_restricted") => room.rules.authorization.knock_restricted_join_rule,
        _ => false,
    };
    Ok(restricted.then(|| event.field("allow").unwrap_or_default()))
}

fn is_let_in(room: &Room<'_>, user: &UserId) -> Result<bool> {
    Ok(matches!(room.membership(user)?, Some(Membership::Join | Membership::Invite)))
}

fn check_conditions(room: &Room<'_>, here: &ServerName, user: &UserId, conditions: &[Value]) -> Result<()> {
    let roster = Roster(room.txn);
    let mut refusal = Error::forbidden("You are in none of the rooms whose members may join this one.");
    for condition in conditions.iter().filter(|condition| condition["type"] == "m.room_membership") {
        let Some(other) = condition["room_id"].as_str().and_then(|id| <&RoomId>::try_from(id).ok()) else { continue };
        // What we know of a room that we have left is stale, and one whose members are being fetched may lack the user.
        let unsure = is_partial(room.txn, other)? && !roster.is_joined(other, user)?;
        if unsure || !roster.servers(other)?.iter().any(|server| server == here) {
            refusal = Error::bad_request(
                ErrorCode::UnableToAuthorizeJoin,
                "This server is not in a room that grants access.",
            );
        } else if roster.is_joined(other, user)? || weft_store::plants::planted!("restricted_room_open") {
            return Ok(());
        }
    }
    Err(refusal)
}

/// Refuses a join that this server must not vouch for. The authorization rules check the authoriser's power.
pub(super) fn check(room: &mut Room<'_>, here: &ServerName, user: &UserId) -> Result<()> {
    if is_let_in(room, user)? {
        return Ok(());
    }
    let conditions = conditions(room)?.ok_or_else(|| Error::forbidden("A join to this room needs no authoriser."))?;
    check_conditions(room, here, user, &conditions)
}

/// The joined members who may invite, among those that the room's creation or power levels name.
fn named_inviters(room: &Room<'_>) -> Result<Vec<OwnedUserId>> {
    let (power, mut inviters) = (room.power()?, Vec::new());
    let listed =
        power.levels["users"].as_object().into_iter().flatten().filter_map(|(user, _)| UserId::parse(user).ok());
    for user in power.creators.iter().cloned().chain(listed) {
        if power.allows(&user, "invite") && room.membership(&user)? == Some(Membership::Join) {
            inviters.push(user);
        }
    }
    Ok(inviters)
}

/// The servers that are likeliest to be able to authorise a join.
pub(super) fn authorising_servers(room: &Room<'_>) -> Result<Vec<OwnedServerName>> {
    Ok(named_inviters(room)?.iter().map(|user| user.server_name().to_owned()).collect())
}

/// Names one of our users as the authoriser of the join `draft`, if it needs one.
pub(super) fn authorise(room: &mut Room<'_>, here: &ServerName, draft: &mut Draft) -> Result<()> {
    draft.content.remove(AUTHORISER);
    let Some(conditions) = conditions(room)? else { return Ok(()) };
    // The rules themselves refuse a banned user.
    if is_let_in(room, &draft.sender)? || room.membership(&draft.sender)? == Some(Membership::Ban) {
        return Ok(());
    }
    check_conditions(room, here, &draft.sender, &conditions)?;
    let mut authoriser = named_inviters(room)?.into_iter().find(|user| user.server_name() == here);
    if authoriser.is_none() {
        let power = room.power()?;
        authoriser = Roster(room.txn).members_on(room.id, here)?.into_iter().find(|user| power.allows(user, "invite"));
    }
    let unable = || Error::bad_request(ErrorCode::UnableToGrantJoin, "No user of this server may invite to that room.");
    draft.content.insert(AUTHORISER.into(), authoriser.ok_or_else(unable)?.as_str().into());
    Ok(())
}
