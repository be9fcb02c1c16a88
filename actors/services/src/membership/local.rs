//! What local users ask for: to join, leave, invite, kick, ban and unban.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedEventId, OwnedServerName, RoomId, UserId, serde::JsonObject};
use weft_accounts::{
    account_data::{check_invitable, inherit},
    profile::{self, Profile},
    user::{active_account, closed_to_guests, suspended},
};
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
use crate::{ServiceLayer, guests::admits_guests, screening};

/// How long an invite waits for the invitee's name and avatar.
const PROFILE_PATIENCE: Duration = Duration::from_secs(3);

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
    send_join(hs, room, via, draft(hs, user, user, Membership::Join, extra)?).await.map(drop)
}

/// Adds the parts of `profile` that the content does not speak of.
fn introduce(draft: &mut Draft, profile: Profile) {
    for (key, value) in profile {
        if let Some(text) = value.as_str() {
            draft.content.entry(key).or_insert_with(|| text.into());
        }
    }
}

/// The event by which a local user now stands in `room`.
fn standing_event(hs: &RoomLayer, user: &UserId, room: &RoomId) -> Result<OwnedEventId> {
    let standing = standing(&hs.reader(), user, room)?;
    standing.map(|standing| standing.value.event_id).ok_or_else(|| Error::not_found("The room is gone."))
}

async fn send_join(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    draft: Draft,
) -> Result<OwnedEventId> {
    screening::entry(hs, &draft.sender, room).await?;
    let joined_as = profile::carried(&hs.reader(), &draft.sender)?;
    let id = doubt::patiently(hs, || enter(hs, room, via.clone(), draft.clone())).await?;
    // A rename that came while the join was under way did not find this room.
    let fields = profile::changed_since(&hs.reader(), &draft.sender, &joined_as)?;
    if !fields.is_empty() {
        Ticket::stored(hs, Duty::SpreadProfile { user: draft.sender, room: Some(room.to_owned()), fields }).await?;
    }
    Ok(id)
}

async fn enter(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    mut via: Vec<OwnedServerName>,
    draft: Draft,
) -> Result<OwnedEventId> {
    let user = &draft.sender.clone();
    let resident = || can_judge(hs, room, user);
    // An invite that the room has not brought us yet is known only to the inviter's server.
    let invite = standing(&hs.reader(), user, room)?.filter(|standing| standing.value.membership == Membership::Invite);
    let invited_outside = invite.as_ref().is_some_and(|invite| invite.value.is_outside());
    if resident()? && !invited_outside {
        match join_here(hs, room, draft.clone()).await {
            Err(error) if restricted::is_for_another_server(&error) => {}
            outcome => return outcome?.id().await,
        }
    }
    let is_guest = active_account(&hs.reader(), user)?.is_some_and(|account| account.guest);
    if is_guest && invite.is_none() {
        return Err(closed_to_guests("Guests need an invite to a room that this server is not in."));
    }
    let joining = hs.joins.lock(room.to_owned()).await;
    hs.require_open(room)?;
    if resident()? {
        match join_here(hs, room, draft.clone()).await {
            Err(ref error @ Error::Refused(_)) if invited_outside && !doubt::is_doubt(error) => {}
            Err(error) if restricted::is_for_another_server(&error) => {
                via.extend(hs.room(room, |room| restricted::authorising_servers(room)).await?);
            }
            outcome => {
                drop(joining);
                return outcome?.id().await;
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
    // Only the room's state says whether it admits guests. The join has queued their eviction, should this be cut short.
    if is_guest && !hs.room(room, admits_guests).await? {
        leave(hs, user, room, JsonObject::new()).await.unwrap_or_else(|error| hs.metrics.note(&error));
        return Err(closed_to_guests("This room does not admit guests."));
    }
    let id = standing_event(hs, user, room)?;
    super::join::await_small_room(hs, room).await.map(|()| id)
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
    let here = hs.name().to_owned();
    let decide = move |room: &mut Room<'_>| {
        doubt::require_sure(room, &draft.sender)?;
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
    send_knock(hs, room, via, draft(hs, user, user, Membership::Knock, extra)?).await.map(drop)
}

async fn send_knock(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    draft: Draft,
) -> Result<OwnedEventId> {
    let (user, content) = (&draft.sender.clone(), serde_json::to_string(&draft.content).map_err(Error::bad_json)?);
    screening::entry(hs, user, room).await?;
    // The answer to a knock may come before the knock is stored here, and must wait for that.
    let knocking = hs.joins.lock(room.to_owned()).await;
    hs.require_open(room)?;
    if can_judge(hs, room, user)? {
        drop(knocking);
        return send_event(hs, room, draft, None).await;
    }
    let after = standing(&hs.reader(), user, room)?.map(|standing| standing.value.event_id);
    let duty = Duty::Knock { user: user.to_owned(), room: room.to_owned(), via: via.clone(), content, after };
    let (this, id, ticket) = (hs.clone(), room.to_owned(), Ticket::stored(hs, duty).await?);
    let knocked = hs.rt.tasks.detached(async move {
        let _knocking = knocking;
        ticket.finish(&this, remote::knock(&this, &id, via, draft).await).await
    });
    knocked.await.ok_or_else(|| Error::invariant("a knock panicked"))??;
    standing_event(hs, user, room)
}

pub async fn leave(hs: &Arc<ServiceLayer>, user: &UserId, room: &RoomId, extra: JsonObject) -> Result<()> {
    send_leave(hs, room, draft(hs, user, user, Membership::Leave, extra)?).await.map(drop)
}

async fn send_leave(hs: &Arc<ServiceLayer>, room: &RoomId, draft: Draft) -> Result<OwnedEventId> {
    let (user, content) = (&draft.sender.clone(), serde_json::to_string(&draft.content).map_err(Error::bad_json)?);
    let standing =
        standing(&hs.reader(), user, room)?.ok_or_else(|| Error::forbidden("You are not in this room."))?.value;
    match standing.membership {
        Membership::Leave => Ok(standing.event_id),
        Membership::Invite | Membership::Knock
            if standing.is_outside() || OwnView::open(hs, room)?.is_none_or(|view| !view.is_resident()) =>
        {
            let after = standing.event_id.clone();
            let duty = Duty::Decline { user: user.clone(), room: room.to_owned(), content, after };
            let ticket = Ticket::stored(hs, duty).await?;
            ticket.finish(hs, remote::decline(hs, room, standing, draft).await).await?;
            standing_event(hs, user, room)
        }
        _ => send_event(hs, room, draft, None).await,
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

/// Sends a state event that a client wrote out. A change of membership takes the same way as it does from its own route.
pub async fn set_state(hs: &Arc<ServiceLayer>, room: &RoomId, mut draft: Draft) -> Result<OwnedEventId> {
    if draft.kind != MEMBER {
        return send_event(hs, room, draft, None).await;
    }
    // Our signature would vouch for it.
    draft.content.remove(AUTHORISER);
    let (sender, target) = (draft.sender.clone(), draft.state_key.as_deref().and_then(|key| UserId::parse(key).ok()));
    let membership = draft.content.get("membership").and_then(|membership| membership.as_str()).map(str::to_owned);
    match (membership.as_deref(), target) {
        (Some("invite"), _) => invite(hs, room, draft).await,
        (Some("leave"), Some(target)) if target == sender => send_leave(hs, room, draft).await,
        (Some(wish @ ("join" | "knock")), Some(target)) if target == sender => {
            // This route is open to more accounts than those two, and another server would not refuse them.
            let account = active_account(&hs.reader(), &sender)?.unwrap_or_default();
            if account.suspended {
                return Err(suspended());
            }
            introduce(&mut draft, profile::carried(&hs.reader(), &sender)?);
            match wish {
                "knock" if account.guest => Err(closed_to_guests("Guests may not knock.")),
                "knock" => send_knock(hs, room, Vec::new(), draft).await,
                _ => {
                    let id = send_join(hs, room, Vec::new(), draft).await?;
                    inherit(hs, &sender, room).await.map(|()| id)
                }
            }
        }
        (_, Some(target)) => {
            await_standing(hs, room, &sender, &target).await?;
            send_event(hs, room, draft, None).await
        }
        (_, None) => send_event(hs, room, draft, None).await,
    }
}

/// The name and avatar of a remote invitee. An invite goes without them if their server is slow, or keeps them to itself.
async fn remote_profile(hs: &ServiceLayer, invitee: &UserId) -> Profile {
    let answer = hs.rt.clock.timeout(PROFILE_PATIENCE, profile::get(hs, invitee, None)).await;
    answer.ok().and_then(Result::ok).map(profile::carried_of_remote).unwrap_or_default()
}

/// Sends an invite, with the invitee's name and avatar. A remote invitee's server signs it first.
pub async fn invite(hs: &Arc<ServiceLayer>, room: &RoomId, mut draft: Draft) -> Result<OwnedEventId> {
    let target = draft.state_key.as_deref().and_then(|key| UserId::parse(key).ok());
    let target = target.ok_or_else(|| Error::invalid_param("The state key must be a user ID."))?;
    screening::invite(hs, (&draft.sender, &target), room, None).await?;
    crate::appservice::find_user(hs, &target).await?;
    await_standing(hs, room, &draft.sender, &target).await?;
    let (invitee, shadowed) = (target.clone(), weft_accounts::user::is_shadow_banned(&hs.reader(), &draft.sender)?);
    if hs.is_local(&target) {
        introduce(&mut draft, profile::carried(&hs.reader(), &target)?);
    } else if !shadowed && Roster(&hs.reader()).is_joined(room, &draft.sender)? {
        introduce(&mut draft, remote_profile(hs, &target).await);
    }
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
