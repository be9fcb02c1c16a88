//! Holding our current state against the states after one server's latest events. Nothing is stored.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, OwnedEventId, ServerName};
use weft_event::MEMBER;
use weft_room::Verdict;
use weft_store::Result;

use super::{
    Auditor,
    report::{Comparison, Difference, Reason},
};
use crate::history::fetch::Fetcher;

/// How many differences are explained for each server, and how many events it is asked for to learn their slots.
const MAX_LISTED: usize = 100;

type Slot = (String, String);
/// What a slot holds after each of a server's latest events.
type Holders = BTreeMap<OwnedEventId, Option<OwnedEventId>>;

impl Auditor {
    pub(super) async fn compare(&self, server: &ServerName) -> Result<Comparison> {
        let peer = self.fetcher(server)?;
        let (latest, mut states) = (peer.latest(&self.member).await?, Vec::new());
        for tip in &latest {
            states.push((tip, peer.ids_before(tip).await?));
        }
        let (mut slots, tips) = self.read(|view| Ok((view.current_state()?, view.extremities()))).await?;
        let ours: BTreeMap<Slot, OwnedEventId> = slots.iter().map(|(id, slot)| (slot.clone(), id.clone())).collect();
        let others = BTreeSet::from_iter(states.iter().flat_map(|(_, ids)| ids).filter(|id| !latest.contains(*id)));
        let (slotless, unasked) = self.learn_slots(&peer, latest.iter().chain(others), &mut slots).await?;

        let mut after = Vec::new();
        for (tip, ids) in &states {
            let filled = ids.iter().chain([*tip]).filter_map(|id| Some((slots.get(id)?, id)));
            after.push((*tip, BTreeMap::from_iter(filled)));
        }
        let same_tips = latest == tips.into_iter().collect();
        let mut differing = Vec::new();
        for slot in BTreeSet::from_iter(slots.values()) {
            if after.iter().all(|(_, state)| state.get(slot).copied() == ours.get(slot)) {
                continue;
            }
            let held = after.iter().map(|(tip, state)| ((*tip).clone(), state.get(slot).copied().cloned()));
            let holders: Holders = held.collect();
            // Equal branches are merged alike.
            if !same_tips || self.agrees(slot, &holders)? != Some(true) {
                differing.push((slot, holders));
            }
        }
        differing.sort_by_key(|((kind, _), _)| kind == MEMBER);

        let (mut differences, mut unlisted) = (Vec::new(), unasked + differing.len().saturating_sub(MAX_LISTED));
        for (slot, holders) in differing.into_iter().take(MAX_LISTED) {
            differences.push(self.explain(&peer, slot, ours.get(slot), &holders).await?);
        }
        for id in slotless {
            match self.refusal(id).await? {
                Some(_) if differences.len() >= MAX_LISTED => unlisted += 1,
                Some(reason) => {
                    let theirs = Some(id.clone());
                    differences.push(Difference { kind: None, state_key: None, ours: None, theirs, reason });
                }
                None => {}
            }
        }
        Ok(Comparison { latest: latest.iter().cloned().collect(), differences, unlisted, ..Comparison::with(server) })
    }

    /// Adds the slots of `ids` to `slots`. Gives those that have none or can't be had, and how many were not asked for.
    async fn learn_slots<'a>(
        &self,
        peer: &Fetcher<'_>,
        ids: impl Iterator<Item = &'a OwnedEventId>,
        slots: &mut BTreeMap<OwnedEventId, Slot>,
    ) -> Result<(Vec<&'a OwnedEventId>, usize)> {
        let (mut slotless, mut unknown) = (Vec::new(), 0);
        for id in ids {
            if slots.contains_key(id) {
                continue;
            }
            let known = self.view()?.slot_of(id)?;
            unknown += usize::from(known.is_none());
            let slot = match known {
                Some(slot) => slot,
                None if unknown > MAX_LISTED => continue,
                None => peer.copy_of(id).await?.and_then(|pdu| Some((pdu.kind, pdu.state_key?))),
            };
            match slot {
                Some(slot) => drop(slots.insert(id.clone(), slot)),
                None => slotless.push(id),
            }
        }
        Ok((slotless, unknown.saturating_sub(MAX_LISTED)))
    }

    /// Whether our own states after their latest events have `slot` as theirs do. `None` if we lack one of those states.
    fn agrees(&self, slot: &Slot, holders: &Holders) -> Result<Option<bool>> {
        let (view, mut agrees) = (self.view()?, Some(true));
        for (tip, theirs) in holders {
            match view.holder_after(tip, slot)? {
                Some(ours) if ours != *theirs => return Ok(Some(false)),
                Some(_) => {}
                None => agrees = None,
            }
        }
        Ok(agrees)
    }

    /// Why `id` can't be in our state, if we have not accepted it.
    async fn refusal(&self, id: &EventId) -> Result<Option<Reason>> {
        let id = id.to_owned();
        Ok(match self.hs.room(&self.room, move |room| room.verdict(&id)).await? {
            Verdict::Unknown => Some(Reason::Lacking),
            Verdict::Waiting(Some(server)) => Some(Reason::AwaitsKey { server }),
            Verdict::Waiting(None) => Some(Reason::AwaitsHistory),
            Verdict::Rejected { cause, rule } => Some(Reason::Rejected { cause, rule }),
            Verdict::SoftFailed(rule) => Some(Reason::SoftFailed { rule }),
            Verdict::Accepted => None,
        })
    }

    async fn explain(
        &self,
        peer: &Fetcher<'_>,
        slot: &Slot,
        ours: Option<&OwnedEventId>,
        holders: &Holders,
    ) -> Result<Difference> {
        let difference = |theirs: Option<&OwnedEventId>, reason| Difference {
            kind: Some(slot.0.clone()),
            state_key: Some(slot.1.clone()),
            ours: ours.cloned(),
            theirs: theirs.cloned(),
            reason,
        };
        let rivals = BTreeSet::from_iter(holders.values().flatten().filter(|id| Some(*id) != ours));
        for rival in &rivals {
            if let Some(reason) = self.refusal(rival).await? {
                return Ok(difference(Some(*rival), reason));
            }
        }
        let they_lack = match ours {
            Some(ours) if !holders.values().flatten().any(|id| id == ours) => peer.copy_of(ours).await?.is_none(),
            _ => false,
        };
        let reason = match self.agrees(slot, holders)? {
            Some(true) if they_lack => Reason::Behind,
            _ if they_lack => Reason::TheyLack,
            Some(false) if ours.is_none() && !rivals.is_empty() => Reason::LeftOut,
            Some(false) => Reason::Diverged,
            _ => Reason::Fork,
        };
        Ok(difference(rivals.first().copied(), reason))
    }
}
