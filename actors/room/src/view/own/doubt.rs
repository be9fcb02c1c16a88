//! Whether a state is sure enough to be given to another server, which would take it for good.

use std::collections::BTreeSet;

use ruma::{EventId, OwnedEventId};
use weft_core::log::{incomplete::AWAITED, record::state::StateId};
use weft_store::{Result, version};

use super::OwnView;

impl OwnView<'_> {
    /// False while the current state is about to change.
    pub fn is_sure(&self) -> Result<bool> {
        self.is_sure_of(self.head.mark.state, None)
    }

    /// As [`Self::is_sure`], for the state before `id`.
    pub(in crate::view) fn is_sure_before(&self, id: &EventId) -> Result<bool> {
        let Some(states) = self.data().find(id)?.and_then(|(_, stored)| stored.states) else { return Ok(true) };
        self.is_sure_of(states.before, Some(id))
    }

    /// An event that waits may be forged, so it is not named in the place of one that `state` holds. But if it is sound,
    /// `state` is stale. It is named in an empty slot, which is wrong if a merge would have dropped it.
    fn is_sure_of(&self, state: StateId, before: Option<&EventId>) -> Result<bool> {
        let (data, now, rules) = (self.data(), self.hs.moment(), version::rules(self.version())?);
        if data.lacks()?.is_reworking() {
            return Ok(false);
        }
        if !data.may_doubt(now)? {
            return Ok(true);
        }
        let behind: Option<BTreeSet<OwnedEventId>> = before.map_or(Ok(None), |id| data.awaited_behind(id))?;
        let mut expected = Vec::new();
        for ((slot, (depth, id)), _) in AWAITED.of(&self.id).all(&self.reader)? {
            if behind.as_ref().is_none_or(|behind| behind.contains(&id))
                && let Some(row) = data.waiting(&id)?
                && data.is_expected_soon(&row, now)?
            {
                if data.lookup(state, &slot.0, &slot.1)?.is_some() && data.is_credible(&row, state, &rules)? {
                    return Ok(false);
                }
                expected.push((depth, row));
            }
        }
        let Some((id, floor)) = before.zip(expected.iter().map(|(depth, _)| *depth).min()) else { return Ok(true) };
        let merges = data.merges_behind(id, floor)?;
        expected.iter().try_fold(true, |sure, (_, row)| Ok(sure && !data.is_contested(row, &merges)?))
    }
}
