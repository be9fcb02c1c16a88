//! Turning an invite to an address into one to the user who has proved to an identity server that it is theirs.

use std::sync::Arc;

use ruma::{RoomId, ServerName, UserId, api::federation::thirdparty::exchange_invite, serde::Raw};
use serde::Serialize;
use serde_json::{Value, value::to_raw_value};
use weft_accounts::user;
use weft_event::{MEMBER, Membership};
use weft_federation::request_now;
use weft_room::{Draft, check_acl};
use weft_store::{Error, Result};

use super::local::invite;
use crate::{ServiceLayer, rates};

/// ruma's type would drop the keys of `signed` that it does not know, and the signature covers them.
#[derive(Serialize)]
struct Content<'a> {
    membership: Membership,
    third_party_invite: Proof<'a>,
}

#[derive(Serialize)]
struct Proof<'a> {
    display_name: &'a str,
    signed: &'a Value,
}

fn content<'a>(display_name: &'a str, signed: &'a Value) -> Content<'a> {
    Content { membership: Membership::Invite, third_party_invite: Proof { display_name, signed } }
}

/// Has the server of `sender` invite our `user`, on the strength of what an identity server `signed`.
pub async fn claim_third_party_invite(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    sender: &UserId,
    user: &UserId,
    signed: Value,
) -> Result<()> {
    if !user::exists(&hs.reader(), user)? {
        return Err(Error::forbidden(format!("{user} is not a user of this server.")));
    }
    if hs.is_local(sender) {
        return exchange_third_party_invite(hs, hs.name(), room, sender, user, signed).await;
    }
    // Only the room knows the display name, so the other server fills it in.
    let content = Raw::from_json(to_raw_value(&content("", &signed)).map_err(Error::bad_json)?);
    let ask = exchange_invite::v1::Request::new(room.to_owned(), sender.to_owned(), user.to_owned(), content);
    request_now(hs, sender.server_name(), ask).await.map(drop)
}

/// Invites a user of `origin` in the name of our `sender`. The authorization rules check `signed` and the sender.
pub async fn exchange_third_party_invite(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    sender: &UserId,
    invitee: &UserId,
    signed: Value,
) -> Result<()> {
    if !hs.is_local(sender) || invitee.server_name() != origin {
        return Err(Error::forbidden("The sender must be one of this server's users, and the invitee one of yours."));
    }
    if origin != hs.name() {
        check_acl(hs, origin, room)?;
    }
    let token = signed["token"].as_str().ok_or_else(|| Error::bad_json("The invite has no token."))?.to_owned();
    let offer = hs.room(room, move |room| room.current("m.room.third_party_invite", &token)).await?;
    let named = offer.and_then(|offer| Some((offer.field::<String>("display_name")?, offer)));
    let (name, offer) = named.ok_or_else(|| Error::forbidden("The room has no invite with that token."))?;
    super::third_party_keys::require_valid(hs, &offer, &signed).await?;
    let draft = Draft::new(sender, MEMBER, Some(invitee.as_str()), content(&name, &signed))?;
    rates::for_relayed_invite(hs, sender, invitee)?.settle(invite(hs, room, draft).await).map(drop)
}
