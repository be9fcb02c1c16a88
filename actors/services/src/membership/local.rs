//! What local users ask for: to join, leave, invite, kick, ban and unban.

use std::sync::Arc;

use ruma::{OwnedEventId, OwnedServerName, RoomId, UserId, serde::JsonObject};
use weft_accounts::{account_data::check_invitable, profile};
use weft_event::{MEMBER, Membership, Unverified};
use weft_federation::{admit_endorsed, endorse, send_decided, send_event, verify_pdu};
use weft_room::{Draft, OwnView, Room, RoomLayer, Roster, Sent, await_members, standing};
use weft_store::{
    Error, Result,
    duty::{Duty, Ticket},
};

use super::{
    doubt, remote,
    restricted::{self, AUTHORISER},
};
use crate::ServiceLayer;

/// A membership event. `content` is the rest of its content, in which nulls, and a name
/// or an avatar that is not one, are left out.
pub fn draft(
    hs: &RoomLayer,
    sender: &UserId,
    target: &UserId,
    membership: Membership,
    mut content: JsonObject,
) -> Result<Draft> {
    content.retain(|name, value| match name.as_str() {
        AUTHORISER => false,
        "displayname" => value.is_string(),
        "avatar_url" => value.as_str().is_some_and(|url| <&ruma::MxcUri>::from(url).is_valid()),
        _ => !value.is_null(),
    });
    if hs.is_local(target) && !matches!(membership, Membership::Leave | Membership::Ban) {
        content = profile::carried(&hs.reader(), target)?.into_iter().chain(content).collect();
    }
    content.insert("membership".to_owned(), serde_json::json!(membership));
    Draft::new(sender, MEMBER, Some(target.as_str()), content)
}

pub async fn join(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    extra: JsonObject,
) -> Result<()> {
    let joined_as = profile::carried(&hs.reader(), user)?;
    doubt::patiently(hs, || enter(hs, user, room, via.clone(), extra.clone())).await?;
    // A rename that came while the join was under way did not find this room.
    if profile::carried(&hs.reader(), user)? != joined_as {
        Ticket::stored(hs, Duty::SpreadProfile { user: user.to_owned(), room: Some(room.to_owned()) }).await?;
    }
    Ok(())
}

async fn enter(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: &RoomId,
    mut via: Vec<OwnedServerName>,
    extra: JsonObject,
) -> Result<()> {
    let draft = draft(hs, user, user, Membership::Join, extra)?;
    let resident = || can_judge(hs, room, user);
    // An invite that the room has not brought us yet is known only to the inviter's server.
    let invited_outside = standing(&hs.reader(), user, room)?
        .is_some_and(|standing| standing.value.is_outside() && standing.value.membership == Membership::Invite);
    if resident()? && !invited_outside {
        match join_here(hs, room, draft.clone()).await {
            Err(error) if restricted::is_for_another_server(&error) => {}
            outcome => return outcome?.id().await.map(drop),
        }
    }
    if weft_accounts::user::active_account(&hs.reader(), user)?.is_some_and(|account| account.guest) {
        return Err(weft_accounts::user::closed_to_guests("Guests may join only rooms that this server is in."));
    }
    let joining = hs.joins.lock(room.to_owned()).await;
    hs.require_open(room)?;
    if resident()? {
        match join_here(hs, room, draft.clone()).await {
            Err(Error::Refused(_)) if invited_outside => {}
            Err(error) if restricted::is_for_another_server(&error) => {
                via.extend(hs.room(room, |room| restricted::authorising_servers(room)).await?);
            }
            outcome => {
                drop(joining);
                return outcome?.id().await.map(drop);
            }
        }
    }
    // Once a resident server has the join, we must store it too, whether or not the client still waits.
    let (this, id) = (hs.clone(), room.to_owned());
    let joined = hs.rt.tasks.detached(async move {
        let _joining = joining;
        super::join::join(&this, &id, via, draft).await
    });
    joined.await.ok_or_else(|| Error::invariant("a join panicked"))??;
    super::join::await_small_room(hs, room).await
}

/// Whether we are in `room`, and know how `user` stands there. One who is missing from a partial state may be banned.
fn can_judge(hs: &RoomLayer, room: &RoomId, user: &UserId) -> Result<bool> {
    OwnView::open(hs, room)?.map_or(Ok(false), |view| Ok(view.is_resident() && !view.may_have_missed_news_of(user)?))
}

/// Waits until it is known how `target` stands in a room whose members are being fetched, if `sender` is in it.
async fn await_standing(hs: &Arc<ServiceLayer>, room: &RoomId, sender: &UserId, target: &UserId) -> Result<()> {
    let unsure = OwnView::open(hs, room)?.map_or(Ok(false), |view| view.may_have_missed_news_of(target))?;
    if unsure && Roster(&hs.reader()).is_joined(room, sender)? { await_members(hs, room).await } else { Ok(()) }
}

async fn join_here(hs: &Arc<ServiceLayer>, room: &RoomId, mut draft: Draft) -> Result<Sent> {
    let (here, now) = (hs.name().to_owned(), hs.moment());
    let decide = move |room: &mut Room<'_>| {
        doubt::require_sure(room, &draft.sender, now)?;
        restricted::authorise(room, &here, &mut draft).map(|()| draft)
    };
    send_decided(hs, room, None, decide).await
}

pub async fn knock(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    extra: JsonObject,
) -> Result<()> {
    let content = serde_json::to_string(&extra).map_err(Error::bad_json)?;
    let draft = draft(hs, user, user, Membership::Knock, extra)?;
    // The answer to a knock may come before the knock is stored here, and must wait for that.
    let knocking = hs.joins.lock(room.to_owned()).await;
    hs.require_open(room)?;
    if can_judge(hs, room, user)? {
        drop(knocking);
        return send_event(hs, room, draft, None).await.map(drop);
    }
    let after = standing(&hs.reader(), user, room)?.map(|standing| standing.value.event_id);
    let duty = Duty::Knock { user: user.to_owned(), room: room.to_owned(), via: via.clone(), content, after };
    let (this, room, ticket) = (hs.clone(), room.to_owned(), Ticket::stored(hs, duty).await?);
    let knocked = hs.rt.tasks.detached(async move {
        let _knocking = knocking;
        ticket.finish(&this, remote::knock(&this, &room, via, draft).await).await
    });
    knocked.await.ok_or_else(|| Error::invariant("a knock panicked"))?
}

pub async fn leave(hs: &Arc<ServiceLayer>, user: &UserId, room: &RoomId, extra: JsonObject) -> Result<()> {
    let content = serde_json::to_string(&extra).map_err(Error::bad_json)?;
    let draft = draft(hs, user, user, Membership::Leave, extra)?;
    let standing =
        standing(&hs.reader(), user, room)?.ok_or_else(|| Error::forbidden("You are not in this room."))?.value;
    match standing.membership {
        Membership::Leave => Ok(()),
        Membership::Invite | Membership::Knock
            if standing.is_outside() || OwnView::open(hs, room)?.is_none_or(|view| !view.is_resident()) =>
        {
            let (user, after) = (user.to_owned(), standing.event_id.clone());
            let ticket = Ticket::stored(hs, Duty::Decline { user, room: room.to_owned(), content, after }).await?;
            ticket.finish(hs, remote::decline(hs, room, standing, draft).await).await
        }
        _ => send_event(hs, room, draft, None).await.map(drop),
    }
}

/// Knocks once more, since the other server may have a knock that was not stored here. A later membership ends that.
pub async fn resume_knock(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    content: &str,
    after: Option<OwnedEventId>,
) -> Result<()> {
    let _knocking = hs.joins.lock(room.to_owned()).await;
    if standing(&hs.reader(), user, room)?.map(|standing| standing.value.event_id) != after {
        return Ok(());
    }
    hs.require_open(room)?;
    let extra = serde_json::from_str(content).map_err(Error::invariant)?;
    match remote::knock(hs, room, via, draft(hs, user, user, Membership::Knock, extra)?).await {
        // A knock that came hours late would surprise its user, who was never told that it had succeeded.
        Err(error @ Error::Peer(_)) => Err(Error::not_found(error)),
        outcome => outcome,
    }
}

/// Ends the invite or the knock `after`, if it still stands.
pub async fn resume_decline(
    hs: &Arc<ServiceLayer>,
    user: &UserId,
    room: &RoomId,
    content: &str,
    after: OwnedEventId,
) -> Result<()> {
    let standing = standing(&hs.reader(), user, room)?.filter(|standing| standing.value.event_id == after);
    let Some(standing) = standing else { return Ok(()) };
    let extra = serde_json::from_str(content).map_err(Error::invariant)?;
    remote::decline(hs, room, standing.value, draft(hs, user, user, Membership::Leave, extra)?).await
}

/// Sends a state event that a client wrote out, which may be a change of membership.
pub async fn set_state(hs: &Arc<ServiceLayer>, room: &RoomId, mut draft: Draft) -> Result<OwnedEventId> {
    if draft.kind == MEMBER {
        // Our signature would vouch for it.
        draft.content.remove(AUTHORISER);
        let membership = draft.content.get("membership").and_then(|membership| membership.as_str());
        if membership == Some("invite") {
            return invite(hs, room, draft).await;
        }
        if let Some(target) = draft.state_key.as_deref().and_then(|key| <&UserId>::try_from(key).ok()) {
            await_standing(hs, room, &draft.sender, target).await?;
            // This way in is judged here alone, and one who is missing from a partial state may be banned.
            let unsure = OwnView::open(hs, room)?.map_or(Ok(false), |view| view.may_have_missed_news_of(target))?;
            if unsure && target == draft.sender {
                return Err(Error::forbidden("You are not in this room. Join it first."));
            }
            if membership == Some("join") && target == draft.sender {
                let attempt = || {
                    let (draft, now) = (draft.clone(), hs.moment());
                    send_decided(hs, room, None, move |room| {
                        doubt::require_sure(room, &draft.sender, now).map(|()| draft)
                    })
                };
                return doubt::patiently(hs, attempt).await?.id().await;
            }
        }
    }
    send_event(hs, room, draft, None).await
}

/// Sends an invite. A remote invitee's server signs it first.
pub async fn invite(hs: &Arc<ServiceLayer>, room: &RoomId, draft: Draft) -> Result<OwnedEventId> {
    let target = draft.state_key.as_deref().and_then(|key| UserId::parse(key).ok());
    let target = target.ok_or_else(|| Error::invalid_param("The state key must be a user ID."))?;
    crate::appservice::find_user(hs, &target).await?;
    await_standing(hs, room, &draft.sender, &target).await?;
    let (invitee, shadowed) = (target.clone(), weft_accounts::user::is_shadow_banned(&hs.reader(), &draft.sender)?);
    let inviter = draft.sender.clone();
    let unless_joined = move |room: &mut Room<'_>| {
        if room.membership(&invitee)? == Some(Membership::Join)
            && room.membership(&draft.sender)? == Some(Membership::Join)
        {
            return Err(Error::forbidden(format!("{invitee} is already in the room.")));
        }
        Ok(draft)
    };
    // A shadow-banned user's invite ends in the room, without the invitee's server hearing of it.
    if hs.is_local(&target) || shadowed {
        check_invitable(&hs.reader(), &target, Some(&inviter))?;
        return send_decided(hs, room, None, unless_joined).await?.id().await;
    }
    if crate::hub::clears_invite(hs, room, &target).await? {
        return send_decided(hs, room, None, unless_joined).await?.id().await;
    }
    let prepared = hs.room(room, move |room| {
        let draft = unless_joined(room)?;
        let pdu = room.build(draft)?;
        room.check(&pdu)?;
        Ok((room.preview(&pdu.sender)?, room.policy_to_ask(&pdu)?, pdu, room.version().clone(), room.rules.clone()))
    });
    let (preview, policy, mut pdu, version, rules) = prepared.await?;
    if let Some(policy) = policy {
        pdu = endorse(hs, &policy, &pdu).await?;
    }

    let server = target.server_name();
    let answer = remote::send_invite(hs, server, version, &pdu, preview).await?;
    let signed = verify_pdu(hs, Unverified::parse(&answer, &rules)?, &rules).await?;
    if signed.id != pdu.id || signed.content.get() != pdu.content.get() {
        return Err(Error::bad_answer(server, "it changed the invite"));
    }
    Ok(admit_endorsed(hs, signed, |_| Ok(())).await?.id)
}

#[derive(Clone, Copy)]
pub enum Moderation {
    Kick,
    Ban,
    Unban,
}

pub async fn moderate(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    sender: &UserId,
    target: &UserId,
    action: Moderation,
    extra: JsonObject,
) -> Result<()> {
    let membership = if matches!(action, Moderation::Ban) { Membership::Ban } else { Membership::Leave };
    let (draft, target) = (draft(hs, sender, target, membership, extra)?, target.to_owned());
    await_standing(hs, room, sender, &target).await?;
    let sent = send_decided(hs, room, None, move |room| {
        if draft.sender != target && room.membership(&draft.sender)? != Some(Membership::Join) {
            return Err(Error::forbidden("You are not in this room."));
        }
        match (action, room.membership(&target)?) {
            (Moderation::Kick, None | Some(Membership::Leave | Membership::Ban)) => {
                Err(Error::forbidden(format!("{target} is not in the room.")))
            }
            (Moderation::Unban, old) if old != Some(Membership::Ban) => {
                Err(Error::forbidden(format!("{target} is not banned.")))
            }
            _ => Ok(draft),
        }
    });
    sent.await?.id().await.map(drop)
}
