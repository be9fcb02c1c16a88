//! Receipts, read markers, typing and presence.

use ruma::{
    api::client::{read_marker::set_read_marker::v3 as read_markers, receipt::create_receipt::v3 as receipt},
    events::receipt::ReceiptThread,
};
use weft_actors::{
    Hs, Result,
    account_data::FULLY_READ,
    ephemeral::receipts::{self, PRIVATE, PUBLIC},
    room::Viewer,
};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(receipt).add(read_markers);
}

async fn receipt(hs: Hs, viewer: Viewer, request: receipt::Request) -> Result<receipt::Response> {
    let markers = vec![(request.receipt_type.to_string(), request.event_id)];
    receipts::mark(&hs, &viewer.user, &request.room_id, &request.thread, markers).await?;
    Ok(receipt::Response::new())
}

async fn read_markers(hs: Hs, viewer: Viewer, request: read_markers::Request) -> Result<read_markers::Response> {
    let markers =
        [(FULLY_READ, request.fully_read), (PUBLIC, request.read_receipt), (PRIVATE, request.private_read_receipt)];
    let markers = markers.into_iter().filter_map(|(kind, event)| Some((kind.to_owned(), event?))).collect();
    receipts::mark(&hs, &viewer.user, &request.room_id, &ReceiptThread::Unthreaded, markers).await?;
    Ok(read_markers::Response::new())
}
