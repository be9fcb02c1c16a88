//! Joining, leaving, inviting and moderating.

use std::sync::Arc;

use ruma::{
    OwnedRoomId, RoomId, UserId,
    api::client::{
        knock::knock_room::v3 as knock,
        membership::{
            ThirdPartySigned,
            ban_user::v3 as ban,
            invite_user::v3::{self as invite, InvitationRecipient},
            join_room_by_id::v3 as join_by_id,
            join_room_by_id_or_alias::v3 as join,
            kick_user::v3 as kick,
            leave_room::v3 as leave,
            unban_user::v3 as unban,
        },
    },
    serde::JsonObject,
};
use weft_accounts::{account_data::inherit, user::Callers};
use weft_actors::Hs;
use weft_event::Membership;
use weft_room::Viewer;
use weft_services::{
    ServiceLayer,
    directory::alias::{self, Address},
    identity,
    membership::{self, Moderation},
    rates,
};
use weft_store::{Error, Result};

use crate::{client::untyped::AsSent, http::Router};

pub fn routes(router: &mut Router) {
    router.add(knock).add(invite);
    router.open_to(Callers::GUESTS).add(join).add(join_by_id);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(leave);
    router.open_to(Callers::SUSPENDED).add(kick).add(ban).add(unban);
}

async fn join(hs: Hs, viewer: Viewer, sent: AsSent<join::Request>) -> Result<join::Response> {
    let (body, request) = (sent.body()?, sent.parsed);
    let address = alias::locate(&hs, request.room_id_or_alias, request.via).await?;
    enter(&hs, &viewer, address, request.third_party_signed, body).await.map(join::Response::new)
}

async fn join_by_id(hs: Hs, viewer: Viewer, sent: AsSent<join_by_id::Request>) -> Result<join_by_id::Response> {
    let (body, request) = (sent.body()?, sent.parsed);
    let address = Address { room: request.room_id, servers: Vec::new() };
    enter(&hs, &viewer, address, request.third_party_signed, body).await.map(join_by_id::Response::new)
}

/// As in Synapse, a join's body becomes its content, but for the fields that only a server may vouch for.
async fn enter(
    hs: &Arc<ServiceLayer>,
    viewer: &Viewer,
    Address { room, servers }: Address,
    third_party: Option<ThirdPartySigned>,
    mut body: JsonObject,
) -> Result<OwnedRoomId> {
    // A join that fails is charged too, because it may have cost requests to other servers.
    rates::for_join(hs, viewer, &room)?;
    // The identity server's signature covers every key of the object, also those that ruma does not know.
    if let Some((parsed, signed)) = third_party.zip(body.remove("third_party_signed")) {
        membership::claim_third_party_invite(hs, &room, &parsed.sender, &viewer.user, signed).await?;
    }
    for key in ["join_authorised_via_users_server", "third_party_invite"] {
        body.remove(key);
    }
    membership::join(hs, &viewer.user, &room, servers, body).await?;
    inherit(hs, &viewer.user, &room).await?;
    Ok(room)
}

/// What a client may add to the content of any other change of membership.
fn with_reason(reason: Option<String>) -> JsonObject {
    reason.into_iter().map(|reason| ("reason".to_owned(), reason.into())).collect()
}

async fn knock(hs: Hs, viewer: Viewer, request: knock::Request) -> Result<knock::Response> {
    let Address { room, servers } = alias::locate(&hs, request.room_id_or_alias, request.via).await?;
    rates::for_join(&hs, &viewer, &room)?;
    membership::knock(&hs, &viewer.user, &room, servers, with_reason(request.reason)).await?;
    Ok(knock::Response::new(room))
}

async fn leave(hs: Hs, viewer: Viewer, request: leave::Request) -> Result<leave::Response> {
    membership::leave(&hs, &viewer.user, &request.room_id, with_reason(request.reason)).await?;
    Ok(leave::Response::new())
}

async fn invite(hs: Hs, viewer: Viewer, sent: AsSent<invite::Request>) -> Result<invite::Response> {
    let (body, room) = (sent.body()?, &sent.parsed.room_id);
    match sent.parsed.recipient {
        InvitationRecipient::UserId(invitee) => {
            invite_user(&hs, &viewer, room, &invitee.user_id, with_reason(invitee.reason)).await?
        }
        _ => {
            let invitee = serde_json::from_value(body.into()).map_err(Error::bad_json)?;
            rates::for_address(&hs, &viewer)?;
            match identity::look_up(&hs, &invitee).await? {
                Some(user) => invite_user(&hs, &viewer, room, &user, JsonObject::new()).await?,
                None => identity::invite(&hs, &viewer.user, room, &invitee).await?,
            }
        }
    }
    Ok(invite::Response::new())
}

async fn invite_user(hs: &Hs, viewer: &Viewer, room: &RoomId, invitee: &UserId, extra: JsonObject) -> Result<()> {
    let draft = membership::draft(hs, &viewer.user, invitee, Membership::Invite, extra)?;
    rates::for_invite(hs, viewer, invitee)?.settle(membership::invite(hs, room, draft).await).map(drop)
}

async fn kick(hs: Hs, viewer: Viewer, request: kick::Request) -> Result<kick::Response> {
    let extra = with_reason(request.reason);
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Kick, extra).await?;
    Ok(kick::Response::new())
}

async fn ban(hs: Hs, viewer: Viewer, request: ban::Request) -> Result<ban::Response> {
    let extra = with_reason(request.reason);
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Ban, extra).await?;
    Ok(ban::Response::new())
}

async fn unban(hs: Hs, viewer: Viewer, request: unban::Request) -> Result<unban::Response> {
    let extra = with_reason(request.reason);
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Unban, extra).await?;
    Ok(unban::Response::new())
}
