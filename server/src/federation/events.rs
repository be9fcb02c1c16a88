//! Events: pushed to us in transactions, and fetched from us.

use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedServerName, UInt,
    api::federation::{
        authorization::get_event_authorization::v1 as event_auth,
        event::{
            get_event::v1 as event, get_missing_events::v1 as missing, get_room_state::v1 as state,
            get_room_state_ids::v1 as state_ids,
        },
        transactions::send_transaction_message::v1 as transaction,
    },
    serde::Raw,
};
use weft_actors::{Error, Hs, Result, federation, room::ServerView};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(transaction).add(event).add(event_auth).add(missing).add(state).add(state_ids);
}

async fn transaction(hs: Hs, origin: OwnedServerName, request: transaction::Request) -> Result<transaction::Response> {
    if request.origin != origin {
        return Err(Error::forbidden("The transaction's origin is not the server that signed it."));
    }
    let edus = request.edus.into_iter().map(Raw::into_json).collect();
    federation::receive_transaction(&hs, origin, request.pdus, edus).await.map(transaction::Response::new)
}

async fn event(hs: Hs, origin: OwnedServerName, request: event::Request) -> Result<event::Response> {
    let pdu = ServerView::around(&hs, &origin, &request.event_id)?.event(&request.event_id)?;
    Ok(event::Response::new(hs.name().to_owned(), MilliSecondsSinceUnixEpoch(UInt::new_saturating(hs.now_ms())), pdu))
}

async fn event_auth(hs: Hs, origin: OwnedServerName, request: event_auth::Request) -> Result<event_auth::Response> {
    ServerView::open(&hs, &origin, &request.room_id)?.auth_chain(&request.event_id).map(event_auth::Response::new)
}

async fn missing(hs: Hs, origin: OwnedServerName, request: missing::Request) -> Result<missing::Response> {
    let (view, limit) =
        (ServerView::open(&hs, &origin, &request.room_id)?, usize::try_from(request.limit).unwrap_or(usize::MAX));
    view.missing_events(&request.earliest_events, &request.latest_events, limit).map(missing::Response::new)
}

async fn state(hs: Hs, origin: OwnedServerName, request: state::Request) -> Result<state::Response> {
    let before = ServerView::open(&hs, &origin, &request.room_id)?.state(&request.event_id)?;
    Ok(state::Response::new(before.auth_chain, before.state))
}

async fn state_ids(hs: Hs, origin: OwnedServerName, request: state_ids::Request) -> Result<state_ids::Response> {
    let before = ServerView::open(&hs, &origin, &request.room_id)?.state_ids(&request.event_id)?;
    Ok(state_ids::Response::new(before.auth_chain, before.state))
}
