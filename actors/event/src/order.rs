//! Putting a batch of events in an order in which a room can take them.

use std::collections::{BTreeMap, BTreeSet};

use ruma::OwnedEventId;

use crate::{CREATE, pdu::Pdu};

/// Orders `pdus` so that each follows those among them that it cites, and otherwise by depth. Drops repeats,
/// and all that follows a circle of citations, which room versions 1 and 2 can hold.
pub fn sort_topologically(pdus: Vec<Pdu>) -> Vec<Pdu> {
    let mut pdus: BTreeMap<OwnedEventId, Pdu> = pdus.into_iter().map(|pdu| (pdu.id.clone(), pdu)).collect();
    let rank = |pdu: &Pdu| (pdu.kind != CREATE, pdu.depth, pdu.ts, pdu.id.clone());
    let mut children: BTreeMap<OwnedEventId, Vec<OwnedEventId>> = BTreeMap::new();
    let mut waits_for = BTreeMap::new();
    let mut ready = BTreeSet::new();
    for pdu in pdus.values() {
        let cited = pdu.prev_events.iter().chain(&pdu.auth_events);
        let parents: BTreeSet<_> = cited.filter(|id| pdus.contains_key(*id)).collect();
        for parent in &parents {
            children.entry((*parent).clone()).or_default().push(pdu.id.clone());
        }
        if parents.is_empty() {
            ready.insert(rank(pdu));
        }
        waits_for.insert(pdu.id.clone(), parents.len());
    }
    let mut sorted = Vec::with_capacity(pdus.len());
    while let Some((.., id)) = ready.pop_first() {
        for child in children.remove(&id).unwrap_or_default() {
            let waiting = waits_for.entry(child.clone()).or_insert(1);
            *waiting -= 1;
            if *waiting == 0 {
                ready.extend(pdus.get(&child).map(rank));
            }
        }
        sorted.extend(pdus.remove(&id));
    }
    sorted
}
