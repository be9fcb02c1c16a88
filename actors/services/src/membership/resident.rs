//! Answering other servers' joins, knocks, leaves and invites. Nothing that a peer supplies is signed or stored unchecked.

use std::sync::Arc;

use ruma::{
    CanonicalJsonObject, EventId, OwnedUserId, RoomId, RoomVersionId, ServerName, UserId,
    api::{
        error::ErrorCode,
        federation::membership::{RawStrippedState, create_join_event::v2::RoomState},
    },
    room_version_rules::RoomVersionRules,
};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weft_event::{Membership, Pdu, Unverified, pdu::field};
use weft_federation::{admit_endorsed, verify_pdu};
use weft_room::{OwnView, ServerView, after_rework, await_members_briefly, check_acl};
use weft_store::{Error, Result, version};

use super::{
    bare_draft, preview,
    restricted::{self, AUTHORISER},
};
use crate::{ServiceLayer, invitee::require_invitable, rates, screening};

/// The version of a room that we are in, whose members we know, and that does not ban `origin`.
async fn resident_version(hs: &Arc<ServiceLayer>, origin: &ServerName, room: &RoomId) -> Result<RoomVersionId> {
    check_acl(hs, origin, room)?;
    // As from a server that is not in the room, so that the asker tries another.
    if !await_members_briefly(hs, room).await? {
        return Err(Error::not_found("This server is still fetching the room's members."));
    }
    let view = OwnView::open(hs, room)?.filter(OwnView::is_resident);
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
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    user: &UserId,
    membership: Membership,
    versions: &[RoomVersionId],
) -> Result<(RoomVersionId, CanonicalJsonObject)> {
    if user.server_name() != origin {
        return Err(Error::forbidden("That user is not one of your server's."));
    }
    let version = resident_version(hs, origin, room).await?;
    if !versions.contains(&version) {
        return Err(incompatible(&version));
    }
    if membership != Membership::Leave {
        screening::entry(hs, user, room).await?;
    }
    let mut draft = bare_draft(user, membership)?;
    let here = hs.name().to_owned();
    let template = hs.room(room, move |room| {
        if membership == Membership::Join {
            restricted::authorise(room, &here, &mut draft)?;
        }
        let trial = room.build(draft.clone())?;
        room.check(&trial)?;
        room.template(draft)
    });
    let mut template = template.await?;
    template.insert("origin".into(), hs.name().as_str().into());
    Ok((version, template))
}

/// Checks that `json` claims to be the event `id` of `room`, by a user of `origin`, and sets `membership`. Gives its target.
fn expected(
    origin: &ServerName,
    (room, id): (&RoomId, &EventId),
    rules: &RoomVersionRules,
    json: &RawValue,
    membership: Membership,
) -> Result<(Unverified, OwnedUserId)> {
    if field::<IgnoredAny>(json, "hashes").is_none() && json.get().starts_with('{') {
        return Err(Error::forbidden("The event has not been hashed and signed."));
    }
    let event = Unverified::parse(json, rules)?;
    let claims = event.claims();
    let target = claims.membership().filter(|(_, claimed)| *claimed == membership).map(|(target, _)| target.to_owned());
    let target = target.filter(|target| membership == Membership::Invite || *target == claims.sender);
    let target =
        target.ok_or_else(|| Error::invalid_param("The event is not the membership change that this route takes."))?;
    if claims.room != room || claims.id != id {
        return Err(Error::invalid_param("The event is not the one that the path names."));
    }
    if claims.sender.server_name() != origin {
        return Err(Error::forbidden("The event's sender is not one of your server's users."));
    }
    Ok((event, target))
}

pub async fn accept_join(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    id: &EventId,
    json: &RawValue,
    omit_members: bool,
) -> Result<RoomState> {
    let rules = version::rules(&resident_version(hs, origin, room).await?)?;
    let (mut event, user) = expected(origin, (room, id), &rules, json, Membership::Join)?;
    if !OwnView::required(hs, room)?.is_sure()? {
        return Err(Error::not_found("This server is still verifying a part of the room's state."));
    }
    let authoriser =
        event.claims().field::<OwnedUserId>(AUTHORISER).filter(|_| rules.authorization.restricted_join_rule);
    let vouching = authoriser.is_some_and(|authoriser| hs.is_local(&authoriser));
    if vouching {
        // The event does not verify without our signature, which leaves this function only if the checks below pass.
        event = Unverified::parse(&hs.signer.countersign(event.claims(), &rules)?.json, &rules)?;
    }
    let content = event.claims().content.clone();
    let join = verify_pdu(hs, event, &rules).await?;
    // Our signature would cover the content that the hash stands for, which we have not seen.
    if vouching && join.content.get() != content.get() {
        return Err(Error::bad_json("The event's content does not match its hash."));
    }
    screening::entry(hs, &user, room).await?;
    let bill = rates::for_relayed_join(hs, &user)?;
    let (mut answer, here) = (RoomState::new(), hs.name().to_owned());
    let admitted =
        admit_endorsed(hs, join, move |room| if vouching { restricted::check(room, &here, &user) } else { Ok(()) });
    answer.event = Some(bill.settle(admitted.await)?.json);
    let (before, servers) = after_rework(hs, || {
        let view = ServerView::after_join(hs, origin, room, id)?;
        if omit_members {
            view.partial_state(id).map(|(before, servers)| (before, Some(Vec::from_iter(servers))))
        } else {
            view.state(id).map(|before| (before, None))
        }
    })
    .await?;
    (answer.members_omitted, answer.servers_in_room) = (omit_members, servers);
    (answer.state, answer.auth_chain) = (before.state, before.auth_chain);
    Ok(answer)
}

/// Verifies a user's own leave or knock.
async fn checked(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    (room, id): (&RoomId, &EventId),
    json: &RawValue,
    membership: Membership,
) -> Result<Pdu> {
    let rules = version::rules(&resident_version(hs, origin, room).await?)?;
    verify_pdu(hs, expected(origin, (room, id), &rules, json, membership)?.0, &rules).await
}

pub async fn accept_leave(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    id: &EventId,
    json: &RawValue,
) -> Result<()> {
    let leave = checked(hs, origin, (room, id), json, Membership::Leave).await?;
    admit_endorsed(hs, leave, |_| Ok(())).await.map(drop)
}

/// Gives the state that the knocking user is shown.
pub async fn accept_knock(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    id: &EventId,
    json: &RawValue,
) -> Result<Vec<Box<RawValue>>> {
    let knock = checked(hs, origin, (room, id), json, Membership::Knock).await?;
    screening::entry(hs, &knock.sender, room).await?;
    let knock = rates::for_relayed_join(hs, &knock.sender)?.settle(admit_endorsed(hs, knock, |_| Ok(())).await)?;
    let turn = hs.room(room, move |room| {
        let mut preview = room.preview(&knock.sender)?;
        preview.retain(|event| event.get() != knock.json.get());
        Ok(preview)
    });
    turn.await
}

/// Records an invite for a local user, and returns it with our signature. One that names no `version` is of version 1 or 2,
/// whose events look alike.
pub async fn accept_invite(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    (room, id): (&RoomId, &EventId),
    version: Option<RoomVersionId>,
    json: &RawValue,
    state: &[RawStrippedState],
) -> Result<Box<RawValue>> {
    let known = OwnView::open(hs, room)?.map(|view| view.version().clone());
    let version = version.or(known.clone().filter(|known| *known == RoomVersionId::V2)).unwrap_or(RoomVersionId::V1);
    let rules = version::rules(&version).map_err(|_| incompatible(&version))?;
    check_acl(hs, origin, room)?;
    let (invite, invitee) = expected(origin, (room, id), &rules, json, Membership::Invite)?;
    if known.is_some_and(|known| known != version) {
        return Err(Error::invalid_param("The room has another version than the invite says."));
    }
    let invite = verify_pdu(hs, invite, &rules).await?;
    screening::invite(hs, (&invite.sender, &invitee), room, Some(&invite)).await?;
    require_invitable(hs, &invitee, Some(&invite.sender)).await?;
    rates::for_relayed_invite(hs, &invite.sender, &invitee)?;
    let (invite, preview) = (hs.signer.countersign(&invite, &rules)?, preview::shown(hs, room, &rules, state).await);
    let signed = invite.json.clone();
    drop(hs.joins.lock(room.to_owned()).await);
    hs.room_or_new(room, Some(version), move |room| room.stand_outside(&invite, &preview)).await?;
    Ok(signed)
}
