//! Events that are pushed late, and may come from inside a gap.
//!
//! Such an event may have descendants that we don't have, which the current state already follows from. To merge its old
//! state again could undo a later change, such as a kick. So it is logged, but is no extremity until backfill has passed
//! its depth without meeting it.

use std::{collections::BTreeSet, mem};

use ruma::{EventId, OwnedEventId};
use serde::{Deserialize, Serialize};
use weft_event::Pdu;
use weft_store::{Error, Result};

use super::Lacks;
use crate::log::{
    record::{data::RoomData, event::EventNo, tables::Extremity},
    turn::Room,
};

const MAX_STRAYS: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stray {
    event: EventNo,
    id: OwnedEventId,
    depth: u64,
    /// The extremities that it follows.
    replaces: BTreeSet<OwnedEventId>,
    /// Since when it would change the current state, by the steady clock. Only then is it worth a backfill.
    pressing_ms: Option<u64>,
}

impl RoomData<'_> {
    /// The hole that must be filled to learn where the oldest pressing stray belongs, and since when it has waited.
    pub fn pressing_stray(&self, lacks: &Lacks) -> Result<Option<(Option<u32>, u64)>> {
        let Some((since_ms, depth)) = lacks.strays.iter().find_map(|it| Some((it.pressing_ms?, it.depth))) else {
            return Ok(None);
        };
        Ok(Some((self.hole_above(depth)?, since_ms)))
    }
}

impl Room<'_> {
    pub(crate) fn may_lie_in_gap(&self, pdu: &Pdu) -> Result<bool> {
        Ok(self.head.extremities.iter().any(|tip| tip.depth > pdu.depth)
            && !weft_store::plants::planted!("wild_stray_merged")
            && self.data().hole_above(pdu.depth)?.is_some())
    }

    pub(crate) fn is_stray(&self, event: EventNo) -> bool {
        self.lacks.strays.iter().any(|stray| stray.event == event)
    }

    /// Ends the strays that a new event follows, and adds the extremities that they follow to `replaced`.
    pub(crate) fn follow_strays(&mut self, replaced: &mut BTreeSet<OwnedEventId>) {
        for stray in self.lacks.strays.extract_if(.., |stray| replaced.contains(&stray.id)).collect::<Vec<_>>() {
            replaced.extend(stray.replaces);
        }
    }

    pub(crate) fn set_aside(&mut self, tip: Extremity, mut replaces: BTreeSet<OwnedEventId>) -> Result<()> {
        let others = self.head.extremities.iter().filter(|other| !replaces.contains(&other.id));
        let merged = self.merge(others.chain([&tip]).map(Extremity::tip).collect())?;
        replaces.retain(|id| self.head.extremities.iter().any(|other| other.id == *id));
        let pressing_ms = (merged != self.head.mark.state).then(|| self.env.moment(self.now_ms).steady_ms);
        // One that is forgotten is merged when some later event names it, as a soft-failed one is.
        if self.lacks.strays.len() >= MAX_STRAYS {
            let strays = &mut self.lacks.strays;
            strays.remove(strays.iter().position(|stray| stray.pressing_ms.is_none()).unwrap_or(0));
        }
        self.lacks.strays.push(Stray { event: tip.event, id: tip.id, depth: tip.depth, replaces, pressing_ms });
        Ok(())
    }

    /// Called when backfill has found a child of `id`.
    pub(crate) fn found_in_gap(&mut self, id: &EventId) {
        self.lacks.strays.retain(|stray| stray.id != id);
    }

    /// Makes extremities of the strays that no hole can hide any more, and of those pressing since `given_up_ms` or before.
    pub fn admit_strays(&mut self, given_up_ms: Option<u64>) -> Result<()> {
        let mut admitted = false;
        for stray in mem::take(&mut self.lacks.strays) {
            let given_up = stray.pressing_ms.is_some() && stray.pressing_ms <= given_up_ms;
            if !given_up && self.data().hole_above(stray.depth)?.is_some() {
                self.lacks.strays.push(stray);
                continue;
            }
            let Stray { event, id, depth, replaces, .. } = stray;
            let states = self.data().shared(event)?.states.ok_or_else(|| Error::invariant("a stray has no state"))?;
            self.head.extremities.retain(|tip| !replaces.contains(&tip.id));
            self.head.extremities.push(Extremity { event, id, depth, state: states.after });
            admitted = true;
        }
        if admitted { self.merge_extremities() } else { Ok(()) }
    }
}
