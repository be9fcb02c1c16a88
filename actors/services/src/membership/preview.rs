//! The state that comes with another server's invite, or with its answer to a knock.

use std::{sync::Arc, time::Duration};

use ruma::{RoomId, api::federation::membership::RawStrippedState, room_version_rules::RoomVersionRules};
use serde_json::value::{RawValue, to_raw_value};
use weft_event::{MAX_EVENT_BYTES, Unverified};
use weft_federation::verify_all;

use crate::ServiceLayer;

/// Every sync that lists an invite or a knock carries its preview.
const MAX_EVENTS: usize = 20;
/// How long an event of a third server waits for that server's key.
const PATIENCE: Duration = Duration::from_secs(5);

/// What the user is shown of `sent`. From room version 12 that is only the room's own events, rightly signed; in older
/// rooms, servers still send stripped events, which can't be checked.
pub(super) async fn shown(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    rules: &RoomVersionRules,
    sent: &[RawStrippedState],
) -> Vec<Box<RawValue>> {
    let events = sent.iter().filter_map(|event| to_raw_value(event).ok());
    let events = events.filter(|event| event.get().len() <= MAX_EVENT_BYTES).take(MAX_EVENTS);
    if !rules.authorization.room_create_event_id_as_room_id {
        return events.collect();
    }
    let events = events.filter_map(|json| Unverified::parse(&json, rules).ok());
    let verified = verify_all(hs, events.filter(|event| event.claims().room == room).collect(), rules, PATIENCE).await;
    verified.into_iter().flatten().map(|pdu| pdu.json).collect()
}
