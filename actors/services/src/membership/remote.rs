//! Handshakes with a server that is in a room: what they all share, and inviting, knocking and declining.

use std::{sync::Arc, time::Duration};

use ruma::{
    CanonicalJsonObject, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId, ServerName, UserId,
    api::{
        error::ErrorCode,
        federation::membership::{
            RawStrippedState, create_invite, create_knock_event, create_leave_event, prepare_knock_event,
            prepare_leave_event,
        },
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use weft_event::{Citation, MEMBER, Membership, Pdu};
use weft_federation::{by_first_route, is_unverifiable, needs_first_route, request_now};
use weft_room::{DagPosition, Draft, OwnView, RoomLayer, Standing, standing};
use weft_store::{Error, Result, db::Table, json::Json, version};

use super::{preview, restricted::AUTHORISER};
use crate::ServiceLayer;

/// The server that took a user's knock, which may be the only one known to withdraw it through.
const KNOCKED_THROUGH: Table<UserId, OwnedRoomId, OwnedServerName> = Table::new("knocked_through");
const MAX_CANDIDATES: usize = 20;
/// How long a user who declines an invite waits for some server to hear of it.
const DECLINE_PATIENCE: Duration = Duration::from_secs(15);

/// The servers that may be in `room`, likeliest first. If the user names some, we make no guesses of our own.
pub(super) fn candidates(
    hs: &RoomLayer,
    room: &RoomId,
    draft: &Draft,
    via: Vec<OwnedServerName>,
) -> Result<Vec<OwnedServerName>> {
    let standing = standing(&hs.reader(), &draft.sender, room)?.map(|standing| standing.value);
    let view = OwnView::open(hs, room)?;
    let mut guesses = Vec::new();
    if via.iter().all(|server| server == hs.name()) || view.as_ref().is_some_and(OwnView::is_resident) {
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
pub(super) async fn through_any<F>(
    hs: &Arc<ServiceLayer>,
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
            Err(error) if error.peer_refusal().is_some_and(|it| it.status == 403) && !error.is_transient() => {
                return Err(error);
            }
            Err(error) if is_unverifiable(&error) => return Err(error),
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

pub(super) fn nobody() -> Error {
    Error::not_found("No server is known to be in that room.")
}

/// Signs `draft` at the place that a peer's template gives. Nothing else of the template is believed.
pub(super) fn fill_in(
    hs: &RoomLayer,
    server: &ServerName,
    room: &RoomId,
    version: &RoomVersionId,
    template: &RawValue,
    mut draft: Draft,
) -> Result<Pdu> {
    let position = serde_json::from_str(template.get()).map_err(|error| Error::bad_answer(server, error))?;
    let template: CanonicalJsonObject =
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
    let signed = hs.signer.sign_new_event(draft.into_object(position, hs.now_ms())?, &version::rules(version)?);
    signed.map_err(|error| Error::bad_answer(server, error))
}

pub(super) async fn knock(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    via: Vec<OwnedServerName>,
    draft: Draft,
) -> Result<()> {
    let attempt = |server| knock_through(hs, server, room, draft.clone());
    through_any(hs, candidates(hs, room, &draft, via)?, nobody(), attempt).await
}

async fn knock_through(hs: &Arc<ServiceLayer>, server: OwnedServerName, room: &RoomId, draft: Draft) -> Result<()> {
    let mut ask = prepare_knock_event::v1::Request::new(room.to_owned(), draft.sender.clone());
    ask.ver = version::SUPPORTED.to_vec();
    let template = request_now(hs, &server, ask).await?;
    let knock = fill_in(hs, &server, room, &template.room_version, &template.event, draft)?;
    let ask = create_knock_event::v1::Request::new(room.to_owned(), knock.id.clone(), knock.json.clone());
    let answer = weft_federation::request_fields(hs, &server, ask).await;
    let state = answer.map_err(|error| not_the_users(&server, error))?.list("knock_room_state");
    let preview = preview::shown(hs, room, &version::rules(&template.room_version)?, &state).await;
    let turn = hs.room_or_new(room, Some(template.room_version), move |room| {
        KNOCKED_THROUGH.of(&knock.sender).put(room.txn, room.id, &server);
        room.stand_outside(&knock, &preview)
    });
    turn.await
}

/// Rejects an invite or withdraws a knock. It succeeds for the user even if no server will hear of it.
pub(super) async fn decline(hs: &Arc<ServiceLayer>, room: &RoomId, standing: Standing, draft: Draft) -> Result<()> {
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
            let rules = version::rules(&standing.version)?;
            let (room_id, after) = (Some(room.to_owned()), vec![Citation::unhashed(standing.event_id.clone(), &rules)]);
            let position = DagPosition { room_id, prev_events: after.clone(), auth_events: after, depth: 1.into() };
            hs.signer.sign_new_event(draft.into_object(position, hs.now_ms())?, &rules)?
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
    hs: &Arc<ServiceLayer>,
    server: &ServerName,
    room: &RoomId,
    version: &RoomVersionId,
    draft: Draft,
) -> Result<Pdu> {
    let leave = make_leave(hs, server, room, version, draft).await?;
    send_leave(hs, server, &leave).await.map(|()| leave)
}

pub(super) async fn make_leave(
    hs: &Arc<ServiceLayer>,
    server: &ServerName,
    room: &RoomId,
    version: &RoomVersionId,
    draft: Draft,
) -> Result<Pdu> {
    let ask = prepare_leave_event::v1::Request::new(room.to_owned(), draft.sender.clone());
    fill_in(hs, server, room, version, &request_now(hs, server, ask).await?.event, draft)
}

pub(super) async fn send_leave(hs: &Arc<ServiceLayer>, server: &ServerName, leave: &Pdu) -> Result<()> {
    let ask = create_leave_event::v2::Request::new(leave.room.clone(), leave.id.clone(), leave.json.clone());
    match request_now(hs, server, ask).await {
        Err(error) if needs_first_route(&error, leave) => {
            by_first_route(hs, server, "send_leave", leave, &leave.json).await.map(|IgnoredAny| ())
        }
        answer => answer.map(drop),
    }
}

/// Has the invitee's `server` sign `invite`, and gives what it sends back.
pub(super) async fn send_invite(
    hs: &Arc<ServiceLayer>,
    server: &ServerName,
    version: RoomVersionId,
    invite: &Pdu,
    preview: Vec<Box<RawValue>>,
) -> Result<Box<RawValue>> {
    #[derive(Deserialize)]
    struct Answer {
        event: Box<RawValue>,
    }
    let state = preview.iter().cloned().map(RawStrippedState::Pdu).collect();
    let ask =
        create_invite::v2::Request::new(invite.room.clone(), invite.id.clone(), version, invite.json.clone(), state);
    let answer = match request_now(hs, server, ask).await {
        Err(error) if needs_first_route(&error, invite) => {
            let (mut event, preview) = (invite.fields()?, preview.iter().filter_map(|event| Json::parse(event)));
            let unsigned = [("invite_room_state".to_owned(), Json::Array(preview.collect()))];
            event.insert("unsigned".to_owned(), Json::Object(unsigned.into()));
            by_first_route(hs, server, "invite", invite, &event).await.map(|Answer { event }| event)
        }
        answer => answer.map(|answer| answer.event),
    };
    answer.map_err(|error| not_the_users(server, error))
}

weft_store::catalog!(KNOCKED_THROUGH);
