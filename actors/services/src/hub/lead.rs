//! Who leads a room, and whether this server follows them.

use ruma::{OwnedEventId, OwnedServerName, UInt};
use weft_event::Pdu;
use weft_room::Room;
use weft_store::{
    Result,
    db::{Job, Notice},
};

use super::{
    HUB, HubRoom,
    attestation::{Attestation, Epoch},
    ledger::{LATEST, PROOFS},
    wire::News,
};

const MAX_SUCCESSORS: usize = 15;
/// The shortest suspension, and the time between complaints.
const SUSPENSION_MS: u64 = 10_000;

pub(super) struct Lead {
    pub charter: OwnedEventId,
    /// The servers that may be the hub, in the charter's order.
    pub eligible: Vec<OwnedServerName>,
    pub hub: OwnedServerName,
    /// The newest attestation of the leading epoch, if the hub has opened one.
    pub latest: Option<Attestation>,
    /// The highest number that an epoch of an honest server has had under this charter.
    pub highest: u64,
}

/// The hub, and then its successors.
pub(super) fn named_by(charter: &Pdu) -> Vec<OwnedServerName> {
    let Some(first) = charter.field("hub") else { return Vec::new() };
    let successors = charter.field::<Vec<OwnedServerName>>("successors").unwrap_or_default();
    [first].into_iter().chain(successors.into_iter().take(MAX_SUCCESSORS)).collect()
}

/// `None` while the room runs on ordinary federation.
pub(super) fn lead(room: &mut Room<'_>) -> Result<Option<Lead>> {
    // Hub mode is off in a room with a policy server, which would have to sign each copy of an event and would take the
    // copies for a flood.
    if !room.has_hub_mode() || !room.is_resident() || room.has_policy()? {
        return Ok(None);
    }
    let Some(charter) = room.current(HUB, "")? else { return Ok(None) };
    let (mut eligible, mut epochs, mut highest) = (Vec::new(), Vec::new(), 0);
    for server in named_by(&charter) {
        if eligible.contains(&server) || PROOFS.of(room.id).get(room.txn, &server)?.is_some() {
            continue;
        }
        let latest = LATEST.of(room.id).get(room.txn, (&charter.id, &server))?;
        highest = highest.max(latest.as_ref().map_or(0, |latest| latest.epoch.number));
        if room.has_server(&server)? {
            epochs.extend(latest);
            eligible.push(server);
        }
    }
    // No epoch number could follow the highest possible one, so the room needs a new charter.
    if highest >= UInt::MAX.into() {
        return Ok(None);
    }
    // Of epochs with the same number, the last wins. They arise when a hub restarts before it has heard of its
    // successor, and opens the number that the successor did.
    let latest = epochs.into_iter().max_by_key(|latest| latest.epoch.number);
    let hub = latest.as_ref().map(|latest| &latest.epoch.hub).or(eligible.first()).cloned();
    Ok(hub.map(|hub| Lead { charter: charter.id.clone(), eligible, hub, latest, highest }))
}

/// This server has given up on a hub, and federates as usual.
pub(super) struct Suspension {
    hub: OwnedServerName,
    epoch: Option<Epoch>,
    since_ms: u64,
    complained_ms: Option<u64>,
}

impl Lead {
    pub fn epoch(&self) -> Option<&Epoch> {
        self.latest.as_ref().map(|latest| &latest.epoch)
    }

    pub fn is_ours(&self, room: &Room<'_>) -> bool {
        self.hub == room.signer().name()
    }

    pub fn is_suspended(&self, room: &Room<'_>) -> bool {
        let suspensions = room.hub_memory().suspensions.lock();
        suspensions.get(room.id).is_some_and(|one| one.hub == self.hub && one.epoch.as_ref() == self.epoch())
    }

    pub fn suspend(&self, room: &mut Room<'_>) {
        tracing::warn!(room = %room.id, hub = %self.hub, "the hub does not take our events, so they go by ordinary federation");
        room.metrics().hub_suspensions.inc();
        let suspension = Suspension {
            hub: self.hub.clone(),
            epoch: self.epoch().cloned(),
            since_ms: room.now_ms,
            complained_ms: None,
        };
        room.hub_memory().suspensions.lock().insert(room.id.to_owned(), suspension);
        self.complain(room);
    }

    /// Asks the successors to look into the hub, unless they were asked just now.
    pub fn complain(&self, room: &mut Room<'_>) {
        match room.hub_memory().suspensions.lock().get_mut(room.id) {
            Some(one) if one.complained_ms.is_none_or(|at| at.abs_diff(room.now_ms) >= SUSPENSION_MS) => {
                one.complained_ms = Some(room.now_ms);
            }
            _ => return,
        }
        for server in self.eligible.iter().filter(|server| **server != self.hub) {
            if server == room.signer().name() {
                room.txn.notify(Notice::Hub(room.id.to_owned(), Job::Probe));
            } else {
                News { complaint: true, ..News::of(room.id, None) }.owe(room.txn, server);
            }
        }
    }
}

/// A new attestation shows that its hub is at work, which ends a suspension that has lasted long enough.
pub(super) fn saw_work(room: &Room<'_>, attestation: &Attestation) {
    let mut suspensions = room.hub_memory().suspensions.lock();
    let over =
        |one: &Suspension| one.hub == attestation.epoch.hub && one.since_ms.abs_diff(room.now_ms) >= SUSPENSION_MS;
    if suspensions.get(room.id).is_some_and(over) {
        suspensions.remove(room.id);
    }
}
