//! Joining, leaving, inviting and moderating.

use ruma::{
    RoomId,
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
};
use serde_json::{Map, Value, json};
use weft_accounts::{account_data::inherit, user::Callers};
use weft_actors::Hs;
use weft_event::Membership;
use weft_room::Viewer;
use weft_services::{
    directory::alias::{self, Address},
    membership::{self, Moderation},
};
use weft_store::{Error, Result};

use crate::client::untyped::Loose;
use crate::http::{Json, Router};

pub fn routes(router: &mut Router) {
    router.add(knock).add(invite);
    router.open_to(Callers::GUESTS).add(join).add(join_by_id);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(leave);
    router.open_to(Callers::SUSPENDED).add(kick).add(ban).add(unban);
}

async fn join(hs: Hs, viewer: Viewer, Loose(request, body): Loose<join::Request>) -> Result<Json> {
    let Address { room, servers } = alias::locate(&hs, request.room_id_or_alias, request.via).await?;
    claim(&hs, &viewer, &room, request.third_party_signed).await?;
    membership::join(&hs, &viewer.user, &room, servers, own_content(&body)?).await?;
    inherit(&hs, &viewer.user, &room).await?;
    Json::of(json!({"room_id": room}))
}

async fn join_by_id(hs: Hs, viewer: Viewer, Loose(request, body): Loose<join_by_id::Request>) -> Result<Json> {
    claim(&hs, &viewer, &request.room_id, request.third_party_signed).await?;
    membership::join(&hs, &viewer.user, &request.room_id, Vec::new(), own_content(&body)?).await?;
    inherit(&hs, &viewer.user, &request.room_id).await?;
    Json::of(json!({"room_id": request.room_id}))
}

/// As in Synapse, a join's body becomes its content, but for the fields that only a server may vouch for.
fn own_content(body: &[u8]) -> Result<Value> {
    let mut content: Map<String, Value> = serde_json::from_slice(body).map_err(Error::bad_json)?;
    for key in ["join_authorised_via_users_server", "third_party_invite", "third_party_signed"] {
        content.remove(key);
    }
    Ok(content.into())
}

/// Turns the third-party invite that a join may carry into a real one.
async fn claim(hs: &Hs, viewer: &Viewer, room: &RoomId, signed: Option<ThirdPartySigned>) -> Result<()> {
    let Some(signed) = signed else { return Ok(()) };
    membership::claim_third_party_invite(hs, room, &signed.sender, &viewer.user, json!(signed)).await
}

async fn knock(hs: Hs, viewer: Viewer, request: knock::Request) -> Result<knock::Response> {
    let Address { room, servers } = alias::locate(&hs, request.room_id_or_alias, request.via).await?;
    membership::knock(&hs, &viewer.user, &room, servers, json!({"reason": request.reason})).await?;
    Ok(knock::Response::new(room))
}

async fn leave(hs: Hs, viewer: Viewer, request: leave::Request) -> Result<leave::Response> {
    membership::leave(&hs, &viewer.user, &request.room_id, json!({"reason": request.reason})).await?;
    Ok(leave::Response::new())
}

async fn invite(hs: Hs, viewer: Viewer, request: invite::Request) -> Result<invite::Response> {
    let InvitationRecipient::UserId(invitee) = request.recipient else {
        return Err(Error::forbidden("This server uses no identity server, so it invites by user ID only."));
    };
    let draft =
        membership::draft(&hs, &viewer.user, &invitee.user_id, Membership::Invite, json!({"reason": invitee.reason}))?;
    membership::invite(&hs, &request.room_id, draft).await?;
    Ok(invite::Response::new())
}

async fn kick(hs: Hs, viewer: Viewer, request: kick::Request) -> Result<kick::Response> {
    let extra = json!({"reason": request.reason});
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Kick, extra).await?;
    Ok(kick::Response::new())
}

async fn ban(hs: Hs, viewer: Viewer, request: ban::Request) -> Result<ban::Response> {
    let extra = json!({"reason": request.reason});
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Ban, extra).await?;
    Ok(ban::Response::new())
}

async fn unban(hs: Hs, viewer: Viewer, request: unban::Request) -> Result<unban::Response> {
    let extra = json!({"reason": request.reason});
    membership::moderate(&hs, &request.room_id, &viewer.user, &request.user_id, Moderation::Unban, extra).await?;
    Ok(unban::Response::new())
}
