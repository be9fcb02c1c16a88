//! Joining, knocking on, or declining to join a room through a server that is in it.

use std::time::Duration;

use ruma::{
    CanonicalJsonObject, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId, ServerName, UserId,
    api::{
        error::ErrorCode,
        federation::membership::{
            create_join_event, create_knock_event, create_leave_event, prepare_join_event, prepare_knock_event,
            prepare_leave_event,
        },
    },
};
use serde_json::{json, value::RawValue};

use super::{preview, restricted::AUTHORISER};
use crate::{
    Error, Hs, Result,
    db::Table,
    federation::{request_now, verify_all, verify_pdu},
    room::{CREATE, Draft, MEMBER, Membership, Pdu, ServerView, Standing, Unverified, standing, version},
};

/// The server that took a user's knock, which may be the only one known to withdraw it through.
const KNOCKED_THROUGH: Table<UserId, OwnedRoomId, OwnedServerName> = Table::new("knocked_through");
const MAX_CANDIDATES: usize = 20;
/// How long a user who declines an invite waits for some server to hear of it.
const DECLINE_PATIENCE: Duration = Duration::from_secs(15);

/// The servers that may be in `room`, likeliest first. If the user names some, we make no guesses of our own.
fn candidates(hs: &Hs, room: &RoomId, draft: &Draft, via: Vec<OwnedServerName>) -> Result<Vec<OwnedServerName>> {
    let standing = standing(&hs.reader(), &draft.sender, room)?.map(|standing| standing.value);
    let view = ServerView::own(hs, room)?;
    let mut guesses = Vec::new();
    if via.iter().all(|server| server == hs.name()) || view.as_ref().is_some_and(ServerView::is_resident) {
        guesses.extend(KNOCKED_THROUGH.of(&draft.sender).get(&hs.reader(), room)?);
        guesses.extend(room.server_name().map(ToOwned::to_owned));
        guesses.extend(view.map(|view| view.peers(MAX_CANDIDATES)).transpose()?.unwrap_or_default());
    }
    let inviter = standing.filter(|standing| standing.membership == Membership::Invite);
    let mut servers = Vec::new();
    for server in via.into_iter().chain(inviter.map(|invite| invite.sender.server_name().to_owned())).chain(guesses) {
        if server != hs.name() && !servers.contains(&server) && servers.len() < MAX_CANDIDATES {
            servers.push(server);
        }
    }
    Ok(servers)
}

/// Tries `attempt` on each server in turn.
async fn through_any<F>(
    hs: &Hs,
    servers: Vec<OwnedServerName>,
    mut failure: Error,
    attempt: impl Fn(OwnedServerName) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    for server in servers {
        match attempt(server).await {
            Ok(()) => return Ok(()),
            // A resident server's refusal holds for all of them.
            Err(error) if error.peer_refusal().is_some_and(|refusal| refusal.status == 403) => return Err(error),
            Err(error) => failure = error,
        }
        hs.metrics.note(&failure);
    }
    Err(failure)
}

/// A refusal that is about the form of our request is no verdict on what the user asked for.
pub(super) fn not_the_users(server: &ServerName, error: Error) -> Error {
    match error.peer_refusal().map(|refusal| &refusal.code) {
        Some(ErrorCode::MissingParam | ErrorCode::InvalidParam) => Error::bad_answer(server, &error),
        _ => error,
    }
}

fn nobody() -> Error {
    Error::not_found("No server is known to be in that room.")
}

/// Signs `draft` at the place that a peer's template gives. Nothing else of the template is believed.
fn fill_in(
    hs: &Hs,
    server: &ServerName,
    room: &RoomId,
    version: &RoomVersionId,
    template: &RawValue,
    mut draft: Draft,
) -> Result<Pdu> {
    let mut template: CanonicalJsonObject =
        serde_json::from_str(template.get()).map_err(|error| Error::bad_answer(server, error))?;
    let content = |name: &str| template.get("content").and_then(|content| content.as_object()?.get(name));
    let user = draft.sender.as_str();
    let fields = [("room_id", room.as_str()), ("type", MEMBER), ("sender", user), ("state_key", user)];
    if fields.iter().any(|(name, value)| template.get(*name).and_then(|given| given.as_str()) != Some(value))
        || content("membership") != draft.content.get("membership")
    {
        return Err(Error::bad_answer(server, "its template is not of the event that was asked for"));
    }
    let authoriser = content(AUTHORISER);
    // Our signature would vouch for an authoriser of our own, and we have checked nothing.
    let foreign = |user: &str| <&UserId>::try_from(user).is_ok_and(|user| !hs.is_local(user));
    if authoriser.is_some_and(|user| !user.as_str().is_some_and(foreign)) {
        return Err(Error::bad_answer(server, "its template names an authoriser that it can't speak for"));
    }
    draft.content.extend(authoriser.map(|user| (AUTHORISER.into(), user.clone())));
    let mut take = |name: &str| template.remove(name);
    let placement = json!({"room_id": room, "prev_events": take("prev_events"), "auth_events": take("auth_events"), "depth": take("depth")});
    let signed = hs.signer.sign_new_event(draft.into_object(placement, hs.now_ms())?, &version::rules(version)?);
    signed.map_err(|error| Error::bad_answer(server, error))
}

pub(super) async fn join(hs: &Hs, room: &RoomId, via: Vec<OwnedServerName>, draft: Draft) -> Result<()> {
    let resident = ServerView::own(hs, room)?.is_some_and(|view| view.is_resident());
    let failure = if resident { Error::forbidden("No server in that room can let you in.") } else { nobody() };
    let draft = &draft;
    let attempt = |server: OwnedServerName| async move { join_through(hs, &server, room, draft.clone()).await };
    through_any(hs, candidates(hs, room, draft, via)?, failure, attempt).await
}

/// Waits for a join of ours that is under way, unless we are in the room already. A resident server starts sending as
/// soon as it has our join, which may be before we have its answer.
pub(crate) async fn await_join(hs: &Hs, room: &RoomId) -> Result<()> {
    if !ServerView::own(hs, room)?.is_some_and(|view| view.is_resident()) {
        drop(hs.joins.lock(room.to_owned()).await);
    }
    Ok(())
}

pub(super) async fn knock(hs: &Hs, room: &RoomId, via: Vec<OwnedServerName>, draft: Draft) -> Result<()> {
    let attempt = |server| knock_through(hs, server, room, draft.clone());
    through_any(hs, candidates(hs, room, &draft, via)?, nobody(), attempt).await
}

async fn knock_through(hs: &Hs, server: OwnedServerName, room: &RoomId, draft: Draft) -> Result<()> {
    let mut ask = prepare_knock_event::v1::Request::new(room.to_owned(), draft.sender.clone());
    ask.ver = version::SUPPORTED.to_vec();
    let template = request_now(hs, &server, ask).await?;
    let knock = fill_in(hs, &server, room, &template.room_version, &template.event, draft)?;
    let ask = create_knock_event::v1::Request::new(room.to_owned(), knock.id.clone(), knock.json.clone());
    let answer = crate::federation::request_fields(hs, &server, ask).await;
    let state = answer.map_err(|error| not_the_users(&server, error))?.list("knock_room_state");
    let preview = preview::shown(hs, room, &version::rules(&template.room_version)?, &state).await;
    let turn = hs.room_or_new(room, Some(template.room_version), move |room| {
        KNOCKED_THROUGH.of(&knock.sender).put(room.txn, room.id, &server);
        room.stand_outside(&knock, &preview)
    });
    turn.await
}

async fn join_through(hs: &Hs, server: &ServerName, room: &RoomId, draft: Draft) -> Result<()> {
    let mut ask = prepare_join_event::v1::Request::new(room.to_owned(), draft.sender.clone());
    ask.ver = version::SUPPORTED.to_vec();
    let template = request_now(hs, server, ask).await?;
    let version = template.room_version.unwrap_or(RoomVersionId::V1);
    let rules = version::rules(&version)?;
    let mut join = fill_in(hs, server, room, &version, &template.event, draft)?;

    let ask = create_join_event::v2::Request::new(room.to_owned(), join.id.clone(), join.json.clone());
    let answer = request_now(hs, server, ask).await.map_err(|error| not_the_users(server, error))?.room_state;
    if join.field::<String>(AUTHORISER).is_some() {
        let signed =
            answer.event.ok_or_else(|| Error::bad_answer(server, "it did not sign the join that it authorised"))?;
        let signed = verify_pdu(hs, Unverified::parse(&signed, &rules)?, &rules).await?;
        if signed.id != join.id || signed.content.get() != join.content.get() {
            return Err(Error::bad_answer(server, "it changed the join"));
        }
        join = signed;
    }
    if answer.members_omitted {
        return Err(Error::bad_answer(server, "it left members out of the state"));
    }
    // State that is dropped here stays lost, but a room with a dead server in it must still be open to joins.
    let deadline = hs.rt.clock.uptime() + Duration::from_secs(hs.config.federation.join_key_wait_seconds.into());
    let (state, transient) = verify_all(hs, room, answer.state, &rules, deadline).await;
    let (chain, in_chain) = verify_all(hs, room, answer.auth_chain, &rules, deadline).await;
    if let Some(error) = transient.as_ref().or(in_chain.as_ref()) {
        tracing::warn!(%room, %error, "joining without the state whose keys can't be had");
    }
    let create = state.iter().find(|pdu| pdu.kind == CREATE && pdu.state_key.as_deref() == Some(""));
    if create.and_then(|create| create.field::<RoomVersionId>("room_version")).as_ref() != Some(&version) {
        return Err(transient
            .unwrap_or_else(|| Error::bad_answer(server, "its state has no create event of the room's version")));
    }
    let ids: Vec<_> = state.iter().map(|pdu| pdu.id.clone()).collect();
    let turn = hs.room_or_new(room, Some(version.clone()), move |room| {
        if *room.version() != version {
            return Err(Error::forbidden("The room that was sent has another version than the one we know."));
        }
        room.add_outliers(chain.into_iter().chain(state).collect())?;
        room.join_with_state(&join, &ids)
    });
    turn.await
}

/// Rejects an invite or withdraws a knock. It succeeds for the user even if no server will hear of it.
pub(super) async fn decline(hs: &Hs, room: &RoomId, standing: Standing, draft: Draft) -> Result<()> {
    // A new invite may follow the leave at once, and must not be the one that it ends.
    let _leaving = hs.joins.lock(room.to_owned()).await;
    let servers = candidates(hs, room, &draft, Vec::new())?;
    let attempts = async {
        for server in servers {
            match leave_through(hs, &server, room, &standing.version, draft.clone()).await {
                Ok(leave) => return Some(leave),
                Err(error) => tracing::info!(%room, %error, "a leave was not delivered"),
            }
        }
        None
    };
    let sent = hs.rt.clock.timeout(DECLINE_PATIENCE, attempts).await.ok().flatten();
    let delivered = sent.is_some();
    let leave = match sent {
        Some(leave) => leave,
        None => {
            let after = [&standing.event_id];
            let placement = json!({"room_id": room, "prev_events": after, "auth_events": after, "depth": 1});
            hs.signer.sign_new_event(draft.into_object(placement, hs.now_ms())?, &version::rules(&standing.version)?)?
        }
    };
    hs.room_or_new(room, Some(standing.version), move |room| {
        // Nobody sends our own event back to us, so a room that we are in takes it here.
        if delivered && room.is_resident() {
            room.receive(&leave)?;
        }
        room.stand_outside(&leave, &[])
    })
    .await
}

async fn leave_through(
    hs: &Hs,
    server: &ServerName,
    room: &RoomId,
    version: &RoomVersionId,
    draft: Draft,
) -> Result<Pdu> {
    let template =
        request_now(hs, server, prepare_leave_event::v1::Request::new(room.to_owned(), draft.sender.clone())).await?;
    let leave = fill_in(hs, server, room, version, &template.event, draft)?;
    request_now(
        hs,
        server,
        create_leave_event::v2::Request::new(room.to_owned(), leave.id.clone(), leave.json.clone()),
    )
    .await?;
    Ok(leave)
}

crate::catalog!(KNOCKED_THROUGH);
