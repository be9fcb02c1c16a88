//! What the operator's bans and checker say of an invite, a join or a new room, before the room's own rules are asked.

mod checker;

use ruma::{RoomId, UserId};
use serde_json::json;
use weft_accounts::user::{account, account::NOTICES_LOCALPART, is_banned};
use weft_event::{Membership, Pdu};
use weft_federation::bans::Bans;
use weft_room::{Roster, standing};
use weft_runtime::Runtime;
use weft_store::{
    Error, Result,
    config::{Callback, Publishers},
    json::loosely,
    outbound::Outbound,
};

use self::checker::ask;
use crate::ServiceLayer;

pub(crate) struct Screening {
    /// The operator chose the checker's address, so a private one is allowed.
    outbound: Outbound,
}

impl Screening {
    pub fn new(rt: &Runtime) -> Self {
        Self { outbound: Outbound::trusting(rt) }
    }
}

/// Admins and the server itself are not screened.
fn is_trusted(hs: &ServiceLayer, user: &UserId) -> Result<bool> {
    let is_admin = || Ok(account(&hs.reader(), user)?.is_some_and(|account| account.admin));
    if !hs.is_local(user) {
        Ok(false)
    } else if user.localpart() == NOTICES_LOCALPART {
        Ok(true)
    } else {
        is_admin()
    }
}

pub(crate) fn require_unbanned(hs: &weft_federation::FederationLayer, user: &UserId, room: &RoomId) -> Result<()> {
    let bans = Bans::now(hs)?;
    if is_banned(&bans, &hs.reader(), user)? {
        return Err(Error::forbidden(format!("{user} is banned by a policy of {}.", hs.name())));
    }
    if bans.has_room(room) {
        Err(Error::forbidden(format!("This room is banned by a policy of {}.", hs.name())))
    } else {
        Ok(())
    }
}

/// `relayed` is the event, if another server has sent it.
pub(crate) async fn invite(
    hs: &ServiceLayer,
    (inviter, invitee): (&UserId, &UserId),
    room: &RoomId,
    relayed: Option<&Pdu>,
) -> Result<()> {
    if !hs.config.admits(invitee.server_name()) {
        return Err(Error::forbidden(format!("This server does not federate with {}.", invitee.server_name())));
    }
    if is_trusted(hs, inviter)? {
        return Ok(());
    }
    require_unbanned(hs, inviter, room)?;
    if let Some(pdu) = relayed {
        let event = || {
            json!({"event": {
                "event_id": pdu.id, "room_id": pdu.room, "type": pdu.kind, "sender": pdu.sender, "state_key": pdu.state_key,
                "origin_server_ts": pdu.ts, "content": loosely(pdu.content.get()), "unsigned": {},
            }})
        };
        ask(hs, Callback::FederatedUserMayInvite, event).await?;
    }
    ask(hs, Callback::UserMayInvite, || json!({"inviter": inviter, "invitee": invitee, "room_id": room})).await
}

/// For an invite to an address that belongs to no user yet.
pub(crate) fn invite_by_address(hs: &ServiceLayer, inviter: &UserId, room: &RoomId) -> Result<()> {
    if is_trusted(hs, inviter)? { Ok(()) } else { require_unbanned(hs, inviter, room) }
}

/// For a join or a knock by a user of any server. One who is joined already only changes how they look.
pub(crate) async fn entry(hs: &ServiceLayer, user: &UserId, room: &RoomId) -> Result<()> {
    if is_trusted(hs, user)? || Roster(&hs.reader()).is_joined(room, user)? {
        return Ok(());
    }
    require_unbanned(hs, user, room)?;
    if !hs.is_local(user) {
        return ask(hs, Callback::AcceptMakeJoin, || json!({"user": user, "room": room})).await;
    }
    let is_invited = standing(&hs.reader(), user, room)?.is_some_and(|it| it.value.membership == Membership::Invite);
    ask(hs, Callback::UserMayJoinRoom, || json!({"user": user, "room": room, "is_invited": is_invited})).await
}

pub(crate) async fn new_room(hs: &ServiceLayer, creator: &UserId) -> Result<()> {
    if is_trusted(hs, creator)? {
        Ok(())
    } else {
        ask(hs, Callback::UserMayCreateRoom, || json!({"user_id": creator})).await
    }
}

/// Whether the config lets `user` put rooms in the directory.
pub(crate) fn is_publisher(hs: &ServiceLayer, user: &UserId) -> Result<bool> {
    Ok(hs.config.rooms.publishers == Publishers::Anyone || is_trusted(hs, user)?)
}
