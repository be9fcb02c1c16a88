//! Answering other servers' joins, leaves and invites. Nothing that a peer supplies is signed or stored unchecked.

use ruma::{
    CanonicalJsonObject, EventId, OwnedUserId, RoomId, RoomVersionId, ServerName, UserId,
    api::{error::ErrorCode, federation::membership::create_join_event::v2::RoomState},
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{
    Error, Hs, Result,
    federation::verify_pdu,
    room::{Draft, MEMBER, Membership, Pdu, ServerView, Unverified, standing, version},
    user,
};

fn resident_version(hs: &Hs, room: &RoomId) -> Result<RoomVersionId> {
    let view = ServerView::own(hs, room)?.filter(ServerView::is_resident);
    Ok(view.ok_or_else(|| Error::not_found("This server is not in that room."))?.version().clone())
}

fn incompatible(version: &RoomVersionId) -> Error {
    Error::bad_request(
        ErrorCode::IncompatibleRoomVersion,
        format!("Room version {version} is not supported by both servers."),
    )
    .with("room_version", version.as_str())
}

/// The template of a membership event that the room would accept from `user`, whose server speaks `versions`.
pub async fn make_template(
    hs: &Hs,
    origin: &ServerName,
    room: &RoomId,
    user: &UserId,
    membership: Membership,
    versions: &[RoomVersionId],
) -> Result<(RoomVersionId, CanonicalJsonObject)> {
    if user.server_name() != origin {
        return Err(Error::forbidden("That user is not one of your server's."));
    }
    let version = resident_version(hs, room)?;
    if !versions.contains(&version) {
        return Err(incompatible(&version));
    }
    let draft = Draft::new(user, MEMBER, Some(user.as_str()), json!({"membership": membership}))?;
    let template = hs.room(room, move |room| {
        let trial = room.build(draft.clone())?;
        room.check(&trial)?;
        room.template(draft)
    });
    Ok((version, template.await?))
}

/// Verifies that `json` is the event `id` of `room`, by a user of `origin`, and sets `membership`. Gives its target.
async fn checked(
    hs: &Hs,
    origin: &ServerName,
    (room, id): (&RoomId, &EventId),
    version: &RoomVersionId,
    json: &RawValue,
    membership: Membership,
) -> Result<(Pdu, OwnedUserId)> {
    let rules = version::rules(version)?;
    let event = Unverified::parse(json, &rules)?;
    let claims = event.claims();
    let target = claims.membership().filter(|(_, claimed)| *claimed == membership).map(|(target, _)| target.to_owned());
    let target = target.filter(|target| membership == Membership::Invite || *target == claims.sender);
    let target =
        target.ok_or_else(|| Error::bad_json("The event is not the membership change that this route takes."))?;
    if claims.room != room || claims.id != id {
        return Err(Error::bad_json("The event is not the one that the path names."));
    }
    if claims.sender.server_name() != origin {
        return Err(Error::forbidden("The event's sender is not one of your server's users."));
    }
    Ok((verify_pdu(hs, event, &rules).await?, target))
}

pub async fn accept_join(
    hs: &Hs,
    origin: &ServerName,
    room: &RoomId,
    id: &EventId,
    json: &RawValue,
) -> Result<RoomState> {
    let (join, _) = checked(hs, origin, (room, id), &resident_version(hs, room)?, json, Membership::Join).await?;
    let mut answer = RoomState::new();
    answer.event = Some(join.json.clone());
    hs.room_patiently(room, move |room| room.admit(&join, None)).await?;
    let view = ServerView::unchecked(hs, origin, room)?.ok_or_else(|| Error::not_found("The room is gone."))?;
    let before = view.state(id)?;
    (answer.state, answer.auth_chain) = (before.state, before.auth_chain);
    Ok(answer)
}

pub async fn accept_leave(hs: &Hs, origin: &ServerName, room: &RoomId, id: &EventId, json: &RawValue) -> Result<()> {
    let (leave, _) = checked(hs, origin, (room, id), &resident_version(hs, room)?, json, Membership::Leave).await?;
    hs.room_patiently(room, move |room| room.admit(&leave, None).map(drop)).await
}

/// Records an invite for a local user, and returns it with our signature.
pub async fn accept_invite(
    hs: &Hs,
    origin: &ServerName,
    (room, id): (&RoomId, &EventId),
    version: RoomVersionId,
    json: &RawValue,
    preview: Vec<Box<RawValue>>,
) -> Result<Box<RawValue>> {
    let rules = version::rules(&version).map_err(|_| incompatible(&version))?;
    let (invite, invitee) = checked(hs, origin, (room, id), &version, json, Membership::Invite).await?;
    if !user::exists(hs, &invitee)? {
        return Err(Error::forbidden(format!("{invitee} is not a user of this server.")));
    }
    let invite = hs.signer.countersign(&invite, &rules)?;
    let signed = invite.json.clone();
    hs.room_or_new(room, Some(version), move |room| room.stand_outside(&invite, &preview)).await?;
    Ok(signed)
}

/// Looks at a PDU of a room that we are not in, in case it ends a local user's invite or knock.
pub(crate) async fn hear_from_outside(hs: &Hs, room: &RoomId, json: &RawValue) -> Result<()> {
    #[derive(Deserialize)]
    struct Target {
        state_key: OwnedUserId,
    }
    let Ok(Target { state_key: user }) = serde_json::from_str(json.get()) else { return Ok(()) };
    let Some(standing) = standing(&hs.reader(), &user, room)?.map(|standing| standing.value) else { return Ok(()) };
    let rules = version::rules(&standing.version)?;
    let Ok(event) = Unverified::parse(json, &rules) else { return Ok(()) };
    let claims = event.claims();
    // Without the room's state, only the inviter is known to have the right to withdraw an invite.
    let entitled = standing.membership == Membership::Knock
        || (standing.membership == Membership::Invite && claims.sender == standing.sender);
    let ends = matches!(claims.membership(), Some((_, Membership::Leave | Membership::Ban)));
    if entitled
        && ends
        && claims.auth_events.contains(&standing.event_id)
        && let Ok(pdu) = verify_pdu(hs, event, &rules).await
    {
        hs.room_or_new(room, Some(standing.version), move |room| room.stand_outside(&pdu, &[])).await?;
    }
    Ok(())
}
