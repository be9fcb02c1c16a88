//! Asking a server where a room stands. No endpoint gives a current state, but a template for a leave names the latest
//! events, and the state before each of those can be had. To ask for a template changes nothing.

use std::collections::BTreeSet;

use ruma::{
    EventId, OwnedEventId, UserId,
    api::federation::{
        event::{get_event, get_room_state_ids},
        membership::prepare_leave_event,
    },
};
use serde::Deserialize;
use weft_event::{Pdu, Unverified};
use weft_store::{Error, Result};

use crate::{
    history::fetch::Fetcher,
    request::{request, request_now},
};

/// As many as an event may name.
const MAX_LATEST: usize = 20;

impl Fetcher<'_> {
    /// The server's forward extremities. It is asked even if it is in back-off.
    pub(super) async fn latest(&self, member: &UserId) -> Result<BTreeSet<OwnedEventId>> {
        #[derive(Deserialize)]
        struct Template {
            #[serde(deserialize_with = "weft_event::pdu::citation::ids")]
            prev_events: BTreeSet<OwnedEventId>,
        }
        let ask = prepare_leave_event::v1::Request::new(self.room.to_owned(), member.to_owned());
        let template = request_now(self.hs, self.origin, ask).await?.event;
        let latest = serde_json::from_str(template.get()).ok().map(|Template { prev_events }| prev_events);
        let latest = latest.filter(|latest| (1..=MAX_LATEST).contains(&latest.len()));
        latest.ok_or_else(|| Error::bad_answer(self.origin, format!("a template must follow 1 to {MAX_LATEST} events")))
    }

    pub(super) async fn ids_before(&self, id: &EventId) -> Result<BTreeSet<OwnedEventId>> {
        let ask = get_room_state_ids::v1::Request::new(id.to_owned(), self.room.to_owned());
        Ok(request(self.hs, self.origin, ask).await?.pdu_ids.into_iter().collect())
    }

    /// The server's copy of `id`, if it gives one. It has that ID, but its signatures are not checked.
    pub(super) async fn copy_of(&self, id: &EventId) -> Result<Option<Pdu>> {
        let json = match request(self.hs, self.origin, get_event::v1::Request::new(id.to_owned())).await {
            Ok(answer) => answer.pdu,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => return Ok(None),
        };
        let pdu = Unverified::parse_historic(&json, &self.rules).ok().map(|event| event.claims().clone());
        Ok(pdu.filter(|pdu| pdu.id == id && pdu.room == self.room))
    }
}
