//! An event as the holder of a [`EventGrant`] gets it.

use ruma::UserId;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use weft_core::log::{
    actor::RoomLayer,
    grant::EventGrant,
    record::{data::RoomData, standing::Cause, tables::EVENTS},
};
use weft_store::{Error, Result, db::Reader};

use super::{Viewer, render::Renderer};

/// Bridges refuse a large transaction, and it would be sent again for ever.
const MAX_PREVIEW_BYTES: usize = 128 << 10;

/// The event as it is now, so redacted if it has been since. `None` if it is gone, or no client may see it.
#[expect(clippy::disallowed_methods, reason = "the grant is the proof")]
pub fn show_grant(grant: EventGrant, hs: &RoomLayer, reader: &Reader, user: &UserId) -> Result<Option<Box<RawValue>>> {
    let event = match grant.cause {
        Cause::Inside(event) => EVENTS.of(&grant.room).get(reader, event)?,
        Cause::Outside(event) => Some(*event),
    };
    let Some(event) = event.filter(|event| !event.withheld) else { return Ok(None) };
    let data = RoomData { read: reader, env: &hs.env, id: &grant.room };
    let viewer = Viewer::new(user.to_owned(), "".into());
    let shown = Renderer::plain(data, &viewer, hs.now_ms()).render::<()>(&event, None)?.into_json();
    if grant.preview.is_empty() {
        return Ok(Some(shown));
    }
    // Another server's invite may be nested deeper than this parses, and then goes without its preview.
    let Ok(mut invite) = serde_json::from_str::<Value>(shown.get()) else { return Ok(Some(shown)) };
    let mut spare = MAX_PREVIEW_BYTES;
    let fitting = grant.preview.iter().filter(|json| spare.checked_sub(json.len()).map(|rest| spare = rest).is_some());
    invite["unsigned"]["invite_room_state"] =
        fitting.filter_map(|json| serde_json::from_str::<Value>(json).ok()).collect();
    to_raw_value(&invite).map(Some).map_err(Error::invariant)
}
