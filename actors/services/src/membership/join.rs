//! Joining a room through a server that is in it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ruma::{
    OwnedServerName, RoomId, RoomVersionId, ServerName,
    api::federation::membership::{
        create_join_event::{self, v2::RoomState},
        prepare_join_event,
    },
};
use weft_event::{CREATE, Membership, Pdu, Unverified};
use weft_federation::{
    Bundle, bridge_to_join, by_first_route, is_resident, needs_first_route, request_now, verify_pdu,
};
use weft_room::{Draft, Omission, OwnView, standing, whole_within};
use weft_store::{Error, Result, version};

use super::{
    remote::{candidates, fill_in, nobody, not_the_users, through_any},
    restricted::AUTHORISER,
    retraction::{self, Retractions},
};
use crate::ServiceLayer;

/// How long a join waits for the keys of state that it can do without, if the members were sent and if they were not.
const KEY_PATIENCE: Duration = Duration::from_secs(5);
const PARTIAL_KEY_PATIENCE: Duration = Duration::from_secs(1);
/// The members of a room with a shorter history than this are waited for, briefly. Most clients show no room without them.
const SMALL_DEPTH: u64 = 1000;
const LINGER: Duration = Duration::from_secs(2);
const MAX_NAMED_SERVERS: usize = 50_000;

/// Waits a moment for the members, so that a small room is whole when the join returns.
pub(super) async fn await_small_room(hs: &Arc<ServiceLayer>, room: &RoomId) -> Result<()> {
    if OwnView::open(hs, room)?.is_some_and(|view| view.depth() <= SMALL_DEPTH) {
        whole_within(hs, room, LINGER).await?;
    }
    Ok(())
}

/// The caller holds the room's lock in `hs.joins`.
pub(super) async fn join(hs: &Arc<ServiceLayer>, room: &RoomId, via: Vec<OwnedServerName>, draft: Draft) -> Result<()> {
    let failure =
        if is_resident(hs, room)? { Error::forbidden("No server in that room can let you in.") } else { nobody() };
    let (draft, servers) = (&draft, &candidates(hs, room, &draft, via)?);
    let attempt =
        |server: OwnedServerName| async move { join_through(hs, &server, servers, room, draft.clone()).await };
    let outcome = through_any(hs, servers.clone(), failure, attempt).await;
    if outcome.is_err() {
        Retractions::wake(hs, room);
    }
    outcome
}

async fn join_through(
    hs: &Arc<ServiceLayer>,
    server: &ServerName,
    all: &[OwnedServerName],
    room: &RoomId,
    draft: Draft,
) -> Result<()> {
    let mut ask = prepare_join_event::v1::Request::new(room.to_owned(), draft.sender.clone());
    ask.ver = version::SUPPORTED.to_vec();
    let template = request_now(hs, server, ask).await?;
    let version = template.room_version.unwrap_or(RoomVersionId::V1);
    let rules = version::rules(&version)?;
    let mut join = fill_in(hs, server, room, &version, &template.event, draft)?;

    // No server can accept such a join, so there would be nothing to take back.
    let standing = standing(&hs.reader(), &join.sender, room)?.map(|standing| standing.value);
    if standing.is_some_and(|it| it.membership == Membership::Ban && join.auth_events.contains(&it.event_id)) {
        return Err(Error::forbidden("You are banned from that room."));
    }

    let mut ask = create_join_event::v2::Request::new(room.to_owned(), join.id.clone(), join.json.clone());
    let omit_members = !OwnView::open(hs, room)?.map_or(Ok(false), |view| view.has_whole_state())?;
    ask.omit_members = omit_members;
    retraction::note_attempt(hs, &join, &version, server, all).await?;
    let answer = match request_now(hs, server, ask).await {
        Err(error) if needs_first_route(&error, &join) => {
            by_first_route(hs, server, "send_join", &join, &join.json).await
        }
        answer => answer.map(|answer| answer.room_state),
    };
    let mut answer = match answer {
        Ok(answer) => answer,
        Err(error) => {
            if error.peer_refusal().is_some_and(|refusal| refusal.status.is_client_error()) {
                retraction::forget_attempt(hs, &join).await?;
            }
            return Err(not_the_users(server, error));
        }
    };
    if join.field::<String>(AUTHORISER).is_some() {
        let signed = answer.event.take();
        let signed = signed.ok_or_else(|| Error::bad_answer(server, "it did not sign the join that it authorised"))?;
        let signed = verify_pdu(hs, Unverified::parse(&signed, &rules)?, &rules).await?;
        if signed.id != join.id || signed.content.get() != join.content.get() {
            return Err(Error::bad_answer(server, "it changed the join"));
        }
        join = signed;
    }
    if answer.members_omitted && !omit_members {
        return Err(Error::bad_answer(server, "it left members out of the state"));
    }
    enter(hs, server, version, join, answer).await
}

/// Stores what `server` answered to `join`, and then the join itself.
async fn enter(
    hs: &Arc<ServiceLayer>,
    server: &ServerName,
    version: RoomVersionId,
    join: Pdu,
    answer: RoomState,
) -> Result<()> {
    let (room, rules) = (join.room.clone(), version::rules(&version)?);
    let omission = answer.members_omitted.then(|| {
        let servers = answer.servers_in_room.into_iter().flatten().filter_map(|name| name.try_into().ok());
        Omission { via: server.to_owned(), servers: servers.take(MAX_NAMED_SERVERS).collect() }
    });
    let events = (answer.state, answer.auth_chain);
    let mut bundle = Bundle::new(&room, &rules, server).read(hs, events, Some(join.sender.to_string())).await?;
    let patience = Duration::from_secs(hs.config.federation.join_key_wait_seconds.into());
    let (core, state) = (bundle.take_core(hs, &join, patience).await?, std::mem::take(&mut bundle.state));

    let core_ids: BTreeSet<_> = core.iter().map(|pdu| &pdu.id).collect();
    let core_state = Vec::from_iter(state.iter().filter(|id| core_ids.contains(id)).cloned());
    let is_create =
        |pdu: &&Pdu| pdu.kind == CREATE && pdu.state_key.as_deref() == Some("") && core_state.contains(&pdu.id);
    // The oldest rooms name no version.
    let version_of =
        |create: &Pdu| create.said("room_version").map_or(Some(RoomVersionId::V1), |_| create.field("room_version"));
    if core.iter().find(is_create).and_then(version_of).as_ref() != Some(&version) {
        return Err(Error::bad_answer(server, "its state has no create event of the room's version"));
    }
    let (trial, partial) = (join.clone(), omission.is_some());
    let vetted = hs.room_or_new(&room, Some(version.clone()), move |room| {
        if *room.version() != version {
            return Err(Error::forbidden("The room that was sent has another version than the one we know."));
        }
        crate::name_owner::check_join(room, &trial, &core)?;
        room.add_outliers(core)?;
        room.vet_join(&trial, &core_state, partial)
    });
    vetted.await?;
    bundle.store(hs, if omission.is_some() { PARTIAL_KEY_PATIENCE } else { KEY_PATIENCE }).await?;
    // A state without members would hide that one of our users was put out since, and they would be shown what follows.
    let whole = if partial && is_resident(hs, &room)? { bridge_to_join(hs, server, &join).await? } else { None };
    let (state, omission) = whole.map_or((state, omission), |whole| (whole, None));
    let turn = hs.room(&room, move |room| {
        room.join_with_state(&join, &state, omission)?;
        retraction::joined(room.txn, &join)
    });
    turn.await
}
