//! Jumping to a date.

use ruma::{MilliSecondsSinceUnixEpoch, UInt, api::client::room::get_event_by_timestamp::v1 as by_timestamp};
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::Result;

use crate::{http::Router, paging::direction};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(by_timestamp);
}

async fn by_timestamp(hs: Hs, viewer: Viewer, request: by_timestamp::Request) -> Result<by_timestamp::Response> {
    let event =
        weft_federation::event_at(&hs, &viewer, &request.room_id, request.ts.get().into(), direction(request.dir))
            .await?;
    Ok(by_timestamp::Response::new(event.id, MilliSecondsSinceUnixEpoch(UInt::new_saturating(event.ts))))
}
