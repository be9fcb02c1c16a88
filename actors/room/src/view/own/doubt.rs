//! Whether a state is sure enough to be given to another server, which would take it for good.

use std::collections::BTreeSet;

use http::StatusCode;
use ruma::{EventId, OwnedEventId, api::error::ErrorCode};
use weft_core::log::{incomplete::AWAITED, record::state::StateId};
use weft_store::{Error, Result, version};

use super::OwnView;

impl OwnView<'_> {
    /// Refuses to vouch for the current state while it is about to change.
    pub fn require_sure(&self) -> Result<()> {
        self.require_sure_of(self.head.mark.state, None)
    }

    /// As [`Self::require_sure`], for the state before `id`.
    pub(in crate::view) fn require_sure_before(&self, id: &EventId) -> Result<()> {
        let data = self.data();
        let Some(states) = data.find(id)?.and_then(|(_, stored)| stored.states) else { return Ok(()) };
        let behind = if data.lacks()?.waiting > 0 { data.awaited_behind(id)? } else { None };
        self.require_sure_of(states.before, behind)
    }

    /// An event that waits may be forged, so it is not named in the place of one that `state` holds. But if it is sound,
    /// `state` is stale.
    fn require_sure_of(&self, state: StateId, behind: Option<BTreeSet<OwnedEventId>>) -> Result<()> {
        let (data, lacks) = (self.data(), self.data().lacks()?);
        let (mut unsure, rules) = (lacks.is_reworking(), version::rules(self.version())?);
        for (((kind, key), (_, id)), _) in AWAITED.of(&self.id).all(&self.reader)? {
            unsure = unsure
                || behind.as_ref().is_none_or(|behind| behind.contains(&id))
                    && data.lookup(state, &kind, &key)?.is_some()
                    && data.is_expected_soon(&id, state, &rules, self.hs.now_ms())?;
        }
        if !unsure {
            return Ok(());
        }
        let message = "This server is still verifying a part of the room's state.";
        Err(Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, message))
    }
}
