//! Getting the content of state events that a peer passed on redacted.
//!
//! History visibility hides a branch that forked before our join, but its state may become ours, and nobody will push
//! it. `/state` gives it whole.

use std::{collections::BTreeSet, time::Duration};

use ruma::{EventId, api::federation::event::get_room_state};
use weft_event::{Pdu, Unverified};
use weft_store::Result;

use super::fetch::{Fetcher, KEY_PATIENCE};
use crate::{
    keys::{
        search::BackoffUse,
        verify::{Checked, verify_each},
    },
    request::request,
};

/// In a larger room a blank event is most likely one that was redacted, and the state is dear.
const MAX_MEMBERS: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(30);

impl Fetcher<'_> {
    /// Swaps each blank state event of `events` for a whole copy, if the state before `at` has one.
    pub(crate) async fn fill_blanks(&self, events: &mut [Pdu], at: &EventId) -> Result<()> {
        let is_blank = |pdu: &&Pdu| {
            pdu.state_key.is_some() && Unverified::parse(&pdu.json, &self.rules).is_ok_and(|copy| !copy.is_whole())
        };
        let blanks: BTreeSet<_> = events.iter().filter(is_blank).map(|pdu| pdu.id.clone()).collect();
        if blanks.is_empty() || self.view()?.joined() > MAX_MEMBERS {
            return Ok(());
        }
        let ask = get_room_state::v1::Request::new(at.to_owned(), self.room.to_owned());
        let Ok(Ok(answer)) = self.hs.rt.clock.timeout(PATIENCE, request(self.hs, self.origin, ask)).await else {
            return Ok(());
        };
        let copies =
            answer.pdus.iter().chain(&answer.auth_chain).filter_map(|json| Unverified::parse(json, &self.rules).ok());
        let copies = copies.filter(|copy| copy.is_whole() && blanks.contains(&copy.claims().id)).collect();
        for Checked { pdu, flaw } in
            verify_each(self.hs, copies, &self.rules, KEY_PATIENCE, BackoffUse::Routine).await?
        {
            if let Some(blank) = events.iter_mut().find(|blank| flaw.is_none() && blank.id == pdu.id)
                && blank.is_form_of(&pdu, &self.rules)?
            {
                *blank = pdu;
            }
        }
        Ok(())
    }
}
