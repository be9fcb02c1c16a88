//! Events that can't be taken in yet. They are kept beside the room, and nothing shows them or judges by them.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, OwnedEventId, OwnedServerName, OwnedUserId, RoomId, ServerName};
use serde::{Deserialize, Serialize};
use weft_event::{Membership, Pdu, Slot};
use weft_store::{Error, Result, db::Table, json::loosely};

use super::is_vital;
use crate::log::{
    record::{data::RoomData, event::LogPos},
    turn::Room,
};

pub const WAITING: Table<RoomId, OwnedEventId, Waiting> = Table::new("waiting");
/// The waiting events by what they wait for, and then by depth: a server's name, an event's ID or a [`Queue`].
pub(super) const WAITS: Table<RoomId, (String, (u64, OwnedEventId)), ()> = Table::new("waits");
pub const KEYLESS: Table<RoomId, OwnedServerName, Keyless> = Table::new("keyless");

/// What the waiting copies from one server come to.
pub(super) const SHARES: Table<RoomId, OwnedServerName, Share> = Table::new("waiting_shares");

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Share {
    pub bytes: u64,
    pub pushed: u32,
    /// How many events it has named, of which there is no copy.
    pub absent: u32,
}

const MAX_WAITING: u32 = 500_000;
const MAX_BYTES: u64 = 2 << 30;
/// One server's share of the room's waiting copies, and of those that are for the end of the log.
const MAX_BYTES_OF_ONE: u64 = 256 << 20;
const MAX_PUSHED_OF_ONE: u32 = 10_000;
const MAX_ABSENT_OF_ONE: usize = 10_000;
/// How many of one server's keys are asked for by name.
const MAX_KEYS: usize = 32;

/// Why an event can't be taken in.
#[derive(Clone, Debug)]
pub enum Blocker {
    /// None of the keys `ids` of `server` is known to have been valid at `at_ms`.
    Key { server: OwnedServerName, ids: Vec<String>, at_ms: u64 },
    /// It is verified, and can't be judged without this event.
    Event(OwnedEventId),
    /// What it follows could not be fetched.
    History,
    /// This copy's signatures are false. Another server may have a sound one.
    Forged,
}

/// Where an event goes once it can be taken in. A later role outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// Beside the log, as part of a state or an auth chain.
    Outlier,
    /// At the end of the log.
    Pushed,
    /// At the place that backfill kept for it.
    Past(LogPos),
}

#[derive(Clone, Copy)]
pub enum Queue {
    /// To be stored, and put in the states that name it.
    Store,
    /// To be given its place in the log.
    Place,
    /// To be tried again in time.
    Retry,
}

impl Queue {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Store => "#store",
            Self::Place => "#place",
            Self::Retry => "#retry",
        }
    }
}

/// What an event's ID vouches for, whoever signed it. In room versions 1 and 2 it is only what the waiting copy says.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Skeleton {
    pub parents: Vec<OwnedEventId>,
    pub depth: u64,
    pub slot: Option<Slot>,
    pub membership: Option<Membership>,
}

impl Skeleton {
    pub(super) fn of(pdu: &Pdu) -> Self {
        Self {
            parents: pdu.prev_events.clone(),
            depth: pdu.depth,
            slot: pdu.state_key.clone().map(|key| (pdu.kind.clone(), key)),
            membership: pdu.membership().map(|(_, membership)| membership),
        }
    }

    pub fn is_vital(&self) -> bool {
        self.slot.as_ref().is_some_and(|(kind, key)| is_vital(kind, Some(key)))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting {
    /// `None` until some server gives a copy that is not known to be forged.
    pub json: Option<String>,
    pub skeleton: Option<Skeleton>,
    pub(super) source: Option<OwnedServerName>,
    pub(super) role: Role,
    pub(super) waits_for: String,
    /// Whether a claimed state names it.
    pub named: bool,
    /// Its turn in a rework, if others were placed behind it.
    pub(super) order: Option<u64>,
    /// Whether a logged event descends from it.
    pub(super) followed: bool,
}

impl Waiting {
    pub(super) fn absent(source: Option<&ServerName>) -> Self {
        Self {
            json: None,
            skeleton: None,
            source: source.map(ToOwned::to_owned),
            role: Role::Outlier,
            waits_for: Queue::Retry.name().to_owned(),
            named: false,
            order: None,
            followed: false,
        }
    }

    pub(super) fn depth(&self) -> u64 {
        self.skeleton.as_ref().map_or(0, |skeleton| skeleton.depth)
    }

    pub fn stalled_on(&self) -> Option<OwnedEventId> {
        self.waits_for.as_str().try_into().ok()
    }

    pub(super) fn awaited_server(&self) -> Option<OwnedServerName> {
        self.waits_for.as_str().try_into().ok()
    }

    /// Who the copy says that it is from.
    pub(super) fn sender(&self) -> Option<OwnedUserId> {
        loosely(self.json.as_deref()?)["sender"].as_str()?.parse().ok()
    }

    pub fn is_for_log(&self) -> bool {
        self.role != Role::Outlier
    }

    pub(super) fn queue(&self) -> Queue {
        if self.named || self.role == Role::Outlier { Queue::Store } else { Queue::Place }
    }
}

/// Whether `pdu` has the signatures of the copy in `row`, and more of the content that they cover.
fn adds_content(row: &Waiting, pdu: &Pdu) -> bool {
    let (old, new) = (row.json.as_deref().unwrap_or_default(), pdu.json.get());
    old.len() < new.len() && loosely(old)["signatures"] == loosely(new)["signatures"]
}

/// The keys of one server that events wait for.
#[derive(Serialize, Deserialize)]
pub struct Keyless {
    /// For each, the earliest time at which an event needs it to have been valid.
    pub keys: BTreeMap<String, u64>,
    pub since_ms: u64,
}

impl RoomData<'_> {
    pub fn waiting(&self, id: &EventId) -> Result<Option<Waiting>> {
        WAITING.of(self.id).get(self.read, id)
    }

    /// The waiting event that holds `row` up, directly or through others, or else `row`.
    pub(super) fn root_of_wait(&self, mut row: Waiting) -> Result<Waiting> {
        let mut seen = BTreeSet::new();
        while let Some(other) = row.stalled_on()
            && let Some(next) = self.waiting(&other)?.filter(|_| seen.insert(other.clone()))
        {
            row = next;
        }
        Ok(row)
    }

    pub fn is_queued(&self, queue: Queue) -> Result<bool> {
        self.is_awaited(queue.name())
    }

    /// Whether some event waits for `what`.
    pub fn is_awaited(&self, what: &str) -> Result<bool> {
        Ok(WAITS.of(self.id).within(what).first(self.read, ..)?.is_some())
    }

    /// Holds the index of waiting events to the events themselves.
    pub fn waits_agree(&self, count: u32) -> Result<bool> {
        let index = WAITS.of(self.id).all(self.read)?;
        for ((waits_for, (depth, id)), ()) in &index {
            if self.waiting(id)?.is_none_or(|row| (&row.waits_for, row.depth()) != (waits_for, *depth)) {
                return Ok(false);
            }
        }
        Ok(u32::try_from(index.len()) == Ok(count))
    }
}

impl Room<'_> {
    /// As `waiting`, with no read in a room where nothing waits.
    pub(super) fn waiting(&self, id: &EventId) -> Result<Option<Waiting>> {
        if self.lacks.waiting == 0 { Ok(None) } else { self.data().waiting(id) }
    }

    /// Writes or deletes the row of `id`, with its index and the counts.
    pub(super) fn put_waiting(&mut self, id: &EventId, new: Option<&Waiting>) -> Result<()> {
        if let Some(old) = self.waiting(id)? {
            WAITS.of(self.id).delete(self.txn, (&old.waits_for, (old.depth(), id)));
            self.count_waiting(&old, -1)?;
            if new.is_none() {
                self.stop_awaiting(id, &old);
                WAITING.of(self.id).delete(self.txn, id);
            }
            if let Some(new) = new.filter(|new| old.skeleton.is_some() && old.skeleton != new.skeleton) {
                self.stop_awaiting(id, &old);
                self.await_slot(id, new);
                self.disown_parents(&old, new)?;
            }
        }
        let Some(new) = new else { return Ok(()) };
        WAITING.of(self.id).put(self.txn, id, new);
        WAITS.of(self.id).put(self.txn, (&new.waits_for, (new.depth(), id)), &());
        self.count_waiting(new, 1)
    }

    fn count_waiting(&mut self, row: &Waiting, step: i32) -> Result<()> {
        let bytes = row.json.as_ref().map_or(0, |json| json.len() as i64) * i64::from(step);
        let pushed = if row.role == Role::Pushed { step } else { 0 };
        self.lacks.waiting = self.lacks.waiting.saturating_add_signed(step);
        self.lacks.pushed = self.lacks.pushed.saturating_add_signed(pushed);
        self.lacks.bytes = self.lacks.bytes.saturating_add_signed(bytes);
        let Some(source) = &row.source else { return Ok(()) };
        let old = SHARES.of(self.id).get(self.txn, source)?.unwrap_or_default();
        let new = Share {
            bytes: old.bytes.saturating_add_signed(bytes),
            pushed: old.pushed.saturating_add_signed(pushed),
            absent: old.absent.saturating_add_signed(if row.json.is_none() { step } else { 0 }),
        };
        if new == Share::default() {
            SHARES.of(self.id).delete(self.txn, source);
        } else {
            SHARES.of(self.id).put(self.txn, source, &new);
        }
        Ok(())
    }

    /// Refuses another copy from a server that has had its share.
    fn require_space(&self, source: &ServerName, role: Role) -> Result<()> {
        let share = SHARES.of(self.id).get(self.txn, source)?.unwrap_or_default();
        if share.bytes < MAX_BYTES_OF_ONE
            && self.lacks.bytes < MAX_BYTES
            && self.lacks.waiting < MAX_WAITING
            && (role != Role::Pushed || share.pushed < MAX_PUSHED_OF_ONE)
        {
            return Ok(());
        }
        Err(Error::too_large(format!("Too many of this room's events from {source} are waiting already.")))
    }

    /// The row of an event of which only the ID is known. It is asked for in time.
    pub(super) fn absent(&mut self, source: Option<&ServerName>) -> Waiting {
        self.lacks.retry_since_ms = self.now_ms;
        Waiting::absent(source)
    }

    /// Has `ids` asked for in time. `source` names them in a state, and nobody has given them.
    pub fn expect_absent(&mut self, ids: &BTreeSet<OwnedEventId>, source: &ServerName) -> Result<()> {
        let share = SHARES.of(self.id).get(self.txn, source)?.unwrap_or_default();
        let mut spare = MAX_ABSENT_OF_ONE.saturating_sub(share.absent as usize);
        for id in ids {
            if self.waiting(id)?.is_none() && self.data().number(id)?.is_none() {
                self.require_space(source, Role::Outlier)?;
                let refusal = || Error::too_large(format!("{source} names too many events that nobody gives."));
                spare = spare.checked_sub(1).ok_or_else(refusal)?;
                let row = self.absent(Some(source));
                self.put_waiting(id, Some(&row))?;
            }
        }
        Ok(())
    }

    /// Keeps `pdu`, which came from `source` until `blocker` is out of the way. It need be verified only if that
    /// is another event.
    pub fn keep(&mut self, pdu: &Pdu, source: &ServerName, role: Role, blocker: &Blocker) -> Result<()> {
        if self.is_id_taken(pdu)? {
            return Ok(());
        }
        let rival = self.contradicted_copy(pdu, blocker)?;
        let pdu = rival.as_ref().unwrap_or(pdu);
        let is_stalled = role != Role::Outlier && matches!(blocker, Blocker::Event(_));
        // What keeps it out of the log need not keep a state from naming it, or another event from citing it.
        if is_stalled && pdu.state_key.is_some() && matches!(self.cited_auth(pdu)?, Ok((_, Ok(())))) {
            self.add_outliers(vec![pdu.clone()])?;
        }
        let stored = self.data().find(&pdu.id)?.map(|(_, stored)| stored);
        let old = self.waiting(&pdu.id)?;
        if stored.is_some_and(|stored| role == Role::Outlier || stored.states.is_some()) && old.is_none() {
            return Ok(());
        }
        let copy = old.as_ref().filter(|old| old.json.is_some());
        if copy.is_none() {
            self.require_space(source, role)?;
        }
        // An unverified copy does not displace one that may be sound, unless it only adds the content.
        let spared = copy.is_some_and(|old| match blocker {
            _ if rival.is_some() => true,
            Blocker::Forged => true,
            Blocker::Key { .. } => old.waits_for != Queue::Retry.name() && !adds_content(old, pdu),
            Blocker::Event(_) | Blocker::History => false,
        });
        let mut row = Self::row_of(pdu, old, source, role);
        if !spared {
            row.json = (!matches!(blocker, Blocker::Forged)).then(|| pdu.json.get().to_owned());
            row.waits_for = self.note_blocker(&row, source, blocker)?;
        }
        if is_stalled && row.named {
            row.waits_for = Queue::Store.name().to_owned();
            self.wake_mender();
        }
        tracing::debug!(room = %self.id, event = %pdu.id, ?role, waits_for = row.waits_for, "kept");
        self.await_slot(&pdu.id, &row);
        self.put_waiting(&pdu.id, Some(&row))
    }

    pub(super) fn row_of(pdu: &Pdu, old: Option<Waiting>, source: &ServerName, role: Role) -> Waiting {
        let mut row = old.unwrap_or_else(|| Waiting::absent(Some(source)));
        if role > row.role || row.source.is_none() {
            (row.role, row.source) = (role.max(row.role), Some(source.to_owned()));
        }
        row.skeleton = Some(Skeleton::of(pdu));
        row
    }

    /// Records what must be fetched, and gives what `row` waits for.
    fn note_blocker(&mut self, row: &Waiting, source: &ServerName, blocker: &Blocker) -> Result<String> {
        Ok(match blocker {
            Blocker::Key { server, ids, at_ms } => {
                let old = KEYLESS.of(self.id).get(self.txn, server)?;
                let mut keyless = old.unwrap_or(Keyless { keys: BTreeMap::new(), since_ms: self.now_ms });
                for id in ids {
                    if keyless.keys.len() < MAX_KEYS || keyless.keys.contains_key(id) {
                        let earliest = keyless.keys.entry(id.clone()).or_insert(*at_ms);
                        *earliest = (*earliest).min(*at_ms);
                    }
                }
                KEYLESS.of(self.id).put(self.txn, server, &keyless);
                self.wake_mender();
                server.to_string()
            }
            Blocker::Event(id) if self.data().number(id)?.is_some() || self.data().is_foreign(id)? => {
                self.wake_mender();
                row.queue().name().to_owned()
            }
            Blocker::Event(id) => {
                if self.waiting(id)?.is_none() {
                    let absent = self.absent(Some(source));
                    self.put_waiting(id, Some(&absent))?;
                }
                self.store_ahead(id)?;
                id.to_string()
            }
            Blocker::History | Blocker::Forged => {
                if !self.data().is_queued(Queue::Retry)? {
                    self.lacks.retry_since_ms = self.now_ms;
                }
                Queue::Retry.name().to_owned()
            }
        })
    }
}

weft_store::catalog!(WAITING, SHARES, WAITS, KEYLESS);
