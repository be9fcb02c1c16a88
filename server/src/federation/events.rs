//! Events: pushed to us in transactions, and fetched from us.

use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedServerName, UInt,
    api::federation::{
        authorization::get_event_authorization::v1 as event_auth,
        backfill::get_backfill::v1 as backfill,
        event::{
            get_event::v1 as event, get_event_by_timestamp::v1 as by_timestamp, get_missing_events::v1 as missing,
            get_room_state::v1 as state, get_room_state_ids::v1 as state_ids,
        },
        transactions::send_transaction_message::v1 as transaction,
    },
    serde::Raw,
};
use weft_actors::Hs;
use weft_federation::{Transaction, link::Links};
use weft_room::{ServerView, await_members_briefly};
use weft_store::{Error, Result};

use crate::{
    http::{Class, Router},
    paging::direction,
};

pub fn routes(router: &mut Router) {
    router
        .add(transaction)
        .add(event)
        .add(event_auth)
        .classed(Class::Read, |router| router.add(missing))
        .add(state)
        .add(state_ids)
        .add(backfill)
        .add(by_timestamp);
}

fn timestamp(ms: u64) -> MilliSecondsSinceUnixEpoch {
    MilliSecondsSinceUnixEpoch(UInt::new_saturating(ms))
}

async fn transaction(hs: Hs, origin: OwnedServerName, request: transaction::Request) -> Result<transaction::Response> {
    if request.origin != origin {
        return Err(Error::forbidden("The transaction's origin is not the server that signed it."));
    }
    let transaction = Transaction::new(request.pdus, request.edus.into_iter().map(Raw::into_json).collect())?;
    Links::receive(&hs, origin, transaction, hs.clone()).await.map(transaction::Response::new)
}

async fn event(hs: Hs, origin: OwnedServerName, request: event::Request) -> Result<event::Response> {
    let pdu = ServerView::around(&hs, &origin, &request.event_id)?.event(&request.event_id)?;
    Ok(event::Response::new(hs.name().to_owned(), timestamp(hs.now_ms()), pdu))
}

async fn event_auth(hs: Hs, origin: OwnedServerName, request: event_auth::Request) -> Result<event_auth::Response> {
    let chain = hs.read(|| ServerView::open(&hs, &origin, &request.room_id)?.auth_chain(&request.event_id));
    chain.await.map(event_auth::Response::new)
}

async fn missing(hs: Hs, origin: OwnedServerName, request: missing::Request) -> Result<missing::Response> {
    let (earliest, latest) = (&request.earliest_events, &request.latest_events);
    let (view, limit) =
        (|| ServerView::open(&hs, &origin, &request.room_id), usize::try_from(request.limit).unwrap_or(usize::MAX));
    hs.read(|| view()?.missing_events(earliest, latest, request.min_depth.into(), limit))
        .await
        .map(missing::Response::new)
}

async fn state(hs: Hs, origin: OwnedServerName, request: state::Request) -> Result<state::Response> {
    await_members_briefly(&hs, &request.room_id).await?;
    let before = hs.read(|| ServerView::open(&hs, &origin, &request.room_id)?.state(&request.event_id)).await?;
    Ok(state::Response::new(before.auth_chain, before.state))
}

async fn state_ids(hs: Hs, origin: OwnedServerName, request: state_ids::Request) -> Result<state_ids::Response> {
    await_members_briefly(&hs, &request.room_id).await?;
    let before = hs.read(|| ServerView::open(&hs, &origin, &request.room_id)?.state_ids(&request.event_id)).await?;
    Ok(state_ids::Response::new(before.auth_chain, before.state))
}

async fn backfill(hs: Hs, origin: OwnedServerName, request: backfill::Request) -> Result<backfill::Response> {
    let limit = usize::try_from(request.limit).unwrap_or(usize::MAX);
    let pdus = hs.read(|| ServerView::open(&hs, &origin, &request.room_id)?.backfill(&request.v, limit)).await?;
    Ok(backfill::Response::new(hs.name().to_owned(), timestamp(hs.now_ms()), pdus))
}

async fn by_timestamp(
    hs: Hs,
    origin: OwnedServerName,
    request: by_timestamp::Request,
) -> Result<by_timestamp::Response> {
    let event =
        ServerView::open(&hs, &origin, &request.room_id)?.nearest(request.ts.get().into(), direction(request.dir))?;
    Ok(by_timestamp::Response::new(event.id, timestamp(event.ts)))
}
