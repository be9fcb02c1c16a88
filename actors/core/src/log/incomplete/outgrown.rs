//! Forward extremities whose children came across a gap.
//!
//! The state of such a child is a claimed one, which never takes the place of ours: the two are merged. But an old state
//! that stays in every merge can undo a later change. So the extremity is dropped once the current state is the same
//! without it.

use std::collections::BTreeSet;

use ruma::OwnedEventId;
use weft_store::Result;

use super::AWAITED;
use crate::log::{record::tables::Extremity, turn::Room};

impl Room<'_> {
    /// Notes that logged events follow `ids`.
    pub(crate) fn outgrow(&mut self, ids: impl IntoIterator<Item = OwnedEventId>) -> Result<()> {
        let is_tip = |id: &OwnedEventId| self.head.extremities.iter().any(|tip| tip.id == *id);
        let tips = BTreeSet::from_iter(ids.into_iter().filter(is_tip));
        if tips.is_empty() {
            return Ok(());
        }
        self.lacks.outgrown.extend(tips);
        self.drop_outgrown()
    }

    /// Leaves the current state as it is.
    pub(super) fn drop_outgrown(&mut self) -> Result<()> {
        let tips = &self.head.extremities;
        self.lacks.outgrown.retain(|id| tips.iter().any(|tip| tip.id == *id));
        let rest = Vec::from_iter(tips.iter().filter(|tip| !self.lacks.outgrown.contains(&tip.id)).cloned());
        if rest.is_empty() || rest.len() == tips.len() {
            return Ok(());
        }
        if self.awaits_more(tips, &rest)? {
            return Ok(());
        }
        let [all, fewer] = [tips, &rest].map(|tips| Vec::from_iter(tips.iter().map(Extremity::tip)));
        if self.merge(all)? == self.merge(fewer)? {
            (self.head.extremities, self.reshaped) = (rest, true);
            self.lacks.outgrown.clear();
        }
        Ok(())
    }

    /// Whether some state event that waits lies behind `all`, and behind none of `fewer`.
    fn awaits_more(&self, all: &[Extremity], fewer: &[Extremity]) -> Result<bool> {
        let (data, mut awaited) = (self.data(), BTreeSet::new());
        awaited.extend(AWAITED.of(self.id).all(data.read)?.into_iter().map(|((_, (_, id)), _)| id));
        if awaited.is_empty() {
            return Ok(false);
        }
        for tip in fewer {
            awaited = &awaited - &data.awaited_behind(&tip.id)?.unwrap_or_default();
        }
        for tip in all {
            if data.awaited_behind(&tip.id)?.map_or(!awaited.is_empty(), |behind| !behind.is_disjoint(&awaited)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The parents of those of `ids` that are stored with a claimed state.
    pub(crate) fn behind_claims(&mut self, ids: &BTreeSet<OwnedEventId>) -> Result<Vec<OwnedEventId>> {
        let mut parents = Vec::new();
        for id in ids.iter().filter(|id| self.head.extremities.iter().all(|tip| tip.id != **id)) {
            if let Some((_, stored)) = self.data().find(id)?
                && stored.states.is_some_and(|states| states.claimed)
            {
                parents.extend(stored.parents()?);
            }
        }
        Ok(parents)
    }
}
