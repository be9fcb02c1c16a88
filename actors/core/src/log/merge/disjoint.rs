//! Case 2: the branches wrote different slots, and a guard proves that resolution would keep every write.

use std::collections::{BTreeMap, BTreeSet};

use weft_event::Slot;
use weft_store::Result;

use super::{conflict::Conflict, replay::is_power_event};
use crate::log::record::{event::EventNo, state::Entry};

impl Conflict<'_> {
    /// The latest write to each conflicted slot, or `None` if some slot was written on two branches.
    pub fn disjoint_writes(&self) -> Result<Option<BTreeMap<Slot, Entry>>> {
        let mut writes = BTreeMap::new();
        for (slot, values) in &self.slots {
            let Some(write) = values.iter().flatten().max_by_key(|entry| entry.event) else { continue };
            let mut others: BTreeSet<EventNo> = values.iter().flatten().map(|entry| entry.event).collect();
            others.remove(&write.event);
            let mut event = write.event;
            while let Some(oldest) = others.first() {
                match self.graph.vertex(event)?.replaces {
                    Some(replaced) if (*oldest..event).contains(&replaced) => event = replaced,
                    _ => return Ok(None),
                }
                others.remove(&event);
            }
            writes.insert(slot.clone(), *write);
        }
        Ok(Some(writes))
    }

    /// The guard of case 2: whether state resolution is sure to give the agreed state with `writes` applied.
    ///
    /// Resolution replays the full conflicted set, power events first, and keeps each event that passes its auth check.
    /// Then it puts the agreed state on top. The guard asks four things:
    ///
    /// 1. The set has no power event. So there is only the second pass, and the power levels are agreed.
    /// 2. Each event of the set is in a conflicted slot. So the replay touches no other slot, even for a while.
    /// 3. In each slot that a write's auth check reads, neither the agreed state nor the rest of the set has anything
    ///    but the event that the write cites there. Where the replay holds nothing, the check falls back on what is
    ///    cited. So in any order the write is checked against just its own auth events, and they must allow it.
    /// 4. Each write is later, by timestamp and then ID, than the rest of the set in its slot. By 3 it cites the agreed
    ///    power levels, which nothing outranks in the mainline, so it is replayed after them.
    ///
    /// So every write passes, and is the last word on its slot. This holds whether the replay starts from the agreed
    /// state or, as from version 12, from an empty one. It does not matter which other events pass.
    pub fn resolution_keeps(&self, writes: &BTreeMap<Slot, Entry>) -> Result<bool> {
        let mut replayed: BTreeMap<Slot, Vec<EventNo>> = BTreeMap::new();
        for event in &self.events {
            let vertex = self.graph.vertex(*event)?;
            if is_power_event(&vertex.pdu) || !writes.contains_key(&vertex.slot()) {
                return Ok(false);
            }
            replayed.entry(vertex.slot()).or_default().push(*event);
        }
        for (slot, entry) in writes {
            let write = self.graph.vertex(entry.event)?;
            let rivals = |slot: &Slot| replayed.get(slot).into_iter().flatten().filter(|event| **event != entry.event);
            let Some(reads) = self.graph.slots_read_by(&write.pdu) else { return Ok(false) };
            let cited = self.graph.cited_by(&write)?;
            for read in &reads {
                let cited = cited.get(read).copied();
                let as_cited = match replayed.contains_key(read) {
                    true => rivals(read).all(|rival| Some(*rival) == cited),
                    false => self.agreed(read)? == cited,
                };
                if !as_cited {
                    return Ok(false);
                }
            }
            for rival in rivals(slot) {
                let rival = &self.graph.vertex(*rival)?.pdu;
                if (rival.signed_ts, &rival.id) > (write.pdu.signed_ts, &write.pdu.id) {
                    return Ok(false);
                }
            }
            // Its auth events allowed it when it came, but a redaction may have changed it or them since.
            if self.graph.check(&write.pdu, &cited)?.is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
