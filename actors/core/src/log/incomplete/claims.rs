//! States that a peer named, and that still have slots to fill. A slot is filled once, and never changed.

use std::collections::BTreeSet;

use ruma::{EventId, OwnedEventId, OwnedServerName, RoomId, UserId};
use serde::{Deserialize, Serialize};
use weft_event::{MEMBER, Membership, Pdu, Slot};
use weft_store::{
    Error, Result,
    db::{Notice, Stamped, Table},
};

use super::{Queue, Role, waiting::Waiting};
use crate::log::{
    record::{
        data::RoomData,
        event::{EventNo, Fate, States},
        state::{Change, Entry, StateId, Visibility, in_trie_order},
    },
    retold::Retold,
    turn::Room,
};

/// The events that the state before an event was said to hold, and that are not stored, or are rejected for now.
pub(super) const CLAIMS: Table<RoomId, EventNo, Claim> = Table::new("claims");
/// The waiting events that belong in a state, by slot and then by depth.
pub const AWAITED: Table<RoomId, (Slot, (u64, OwnedEventId)), Option<Membership>> = Table::new("awaited");
/// The joins whose members have yet to be fetched.
pub const PARTIAL_JOINS: Table<RoomId, OwnedEventId, PartialJoin> = Table::new("partial_joins");
/// The servers that were said to be in the room, until its members are known.
pub const NAMED_SERVERS: Table<RoomId, OwnedServerName, ()> = Table::new("named_servers");
/// When the members of the last partial-state join were all in.
pub const COMPLETED: Table<RoomId, (), Stamped<()>> = Table::new("completed");

/// How many events are read to learn which of the waiting ones an event follows.
pub(super) const LONGEST_WALK: usize = 1000;

/// Each member writes several rows as the current state takes it in, so a large room's go in a share at a time. The
/// shares are few, because each is followed by a rework.
const MAX_SHARES: usize = 8;
const SMALLEST_SHARE: usize = 500;

#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    /// Whatever descends from the event has its turn in a rework from here on.
    order: u64,
    lacking: Vec<OwnedEventId>,
}

#[derive(Serialize, Deserialize)]
pub struct PartialJoin {
    pub via: OwnedServerName,
    pub parents: Vec<OwnedEventId>,
    pub since_ms: u64,
    order: u64,
}

/// The part of a partial-state join's members that is not in its state yet.
pub struct Remainder {
    join: OwnedEventId,
    entries: Vec<(Slot, Entry)>,
    /// How many entries go in at a time.
    share: usize,
    lacking: Vec<OwnedEventId>,
}

/// What a resident server says in the place of the members that it left out.
pub struct Omission {
    pub via: OwnedServerName,
    pub servers: Vec<OwnedServerName>,
}

impl RoomData<'_> {
    /// Whether some join's members have yet to be fetched.
    pub(crate) fn awaits_members(&self) -> Result<bool> {
        Ok(PARTIAL_JOINS.of(self.id).first(self.read, ..)?.is_some())
    }

    /// The membership that `user` has by the deepest waiting copy that a peer's state names.
    pub fn awaited_membership(&self, user: &UserId) -> Result<Option<Membership>> {
        for ((_, id), membership) in
            AWAITED.of(self.id).within((MEMBER, user.as_str())).all(self.read)?.into_iter().rev()
        {
            if self.waiting(&id)?.is_some_and(|row| row.named && row.json.is_some()) {
                return Ok(membership);
            }
        }
        Ok(None)
    }

    /// The waiting events that `id` follows, or that a state behind it names. `None` if it is too far back to those states.
    pub fn awaited_behind(&self, id: &EventId) -> Result<Option<BTreeSet<OwnedEventId>>> {
        let (mut awaited, mut seen, mut stack) = (BTreeSet::new(), BTreeSet::new(), vec![id.to_owned()]);
        while let Some(id) = stack.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            if seen.len() > LONGEST_WALK {
                return Ok(None);
            }
            match self.find(&id)?.and_then(|(event, stored)| Some((event, stored.states?.claimed, stored))) {
                Some((event, true, _)) => {
                    awaited.extend(CLAIMS.of(self.id).get(self.read, event)?.into_iter().flat_map(|it| it.lacking));
                }
                Some((_, false, stored)) => {
                    stack.extend(stored.parents()?);
                }
                None => {
                    stack.extend(self.passable(&id)?.unwrap_or_default());
                    awaited.insert(id);
                }
            }
        }
        Ok(Some(awaited))
    }
}

impl Room<'_> {
    pub(super) fn await_slot(&mut self, id: &EventId, row: &Waiting) {
        if let Some(skeleton) = row.skeleton.as_ref().filter(|_| row.named || row.order.is_some())
            && let Some((kind, key)) = &skeleton.slot
        {
            AWAITED.of(self.id).put(self.txn, ((kind, key), (skeleton.depth, id)), &skeleton.membership);
        }
    }

    pub(super) fn stop_awaiting(&mut self, id: &EventId, row: &Waiting) {
        if let Some(skeleton) = &row.skeleton
            && let Some((kind, key)) = &skeleton.slot
        {
            AWAITED.of(self.id).delete(self.txn, ((kind, key), (skeleton.depth, id)));
        }
    }

    /// Whether a peer's state bans the sender of `pdu` by an event that still waits, and nothing has come in its place.
    pub(crate) fn awaits_ban(&self, pdu: &Pdu) -> Result<bool> {
        Ok(self.lacks.claims > 0
            && self.membership(&pdu.sender)?.is_none()
            && self.data().awaited_membership(&pdu.sender)? == Some(Membership::Ban))
    }

    /// While members are left out, an event's own auth events speak for those that `state` does not have.
    pub(crate) fn with_cited_members(&mut self, state: StateId, auth: &[EventNo]) -> Result<StateId> {
        let mut writes = Vec::new();
        for event in auth {
            let pdu = self.pdu(*event)?;
            if let Some(key) = pdu.state_key.as_ref().filter(|_| pdu.kind == MEMBER)
                && self.data().lookup(state, MEMBER, key)?.is_none()
            {
                writes.push(((MEMBER.to_owned(), key.clone()), Some(Entry::of(*event, &pdu))));
            }
        }
        self.update(state, writes)
    }

    /// `state`, which is to become current, without the old joins of our users that it would bring back. A merge of states
    /// that lack members can do that where the true one does not, and the user would be shown what follows.
    pub(crate) fn without_returns(&mut self, state: StateId) -> Result<StateId> {
        if !self.lacks.partial || !self.data().awaits_members()? {
            return Ok(state);
        }
        let mut kept = Vec::new();
        for Change { slot, old, new } in self.data().diff(self.head.mark.state, state)? {
            if let Some((old, new)) = old.zip(new).filter(|(old, new)| new.event < old.event)
                && new.membership == Some(Membership::Join)
                && old.membership != new.membership
                && <&UserId>::try_from(slot.1.as_str()).is_ok_and(|user| self.is_local(user))
            {
                kept.push((slot, Some(old)));
            }
        }
        self.update(state, kept)
    }

    /// Records that the state before `event` should hold `lacking` too.
    pub(crate) fn note_claim(&mut self, event: EventNo, lacking: Vec<OwnedEventId>) -> Result<()> {
        self.extend_claim(event, self.lacks.placed, lacking)
    }

    fn extend_claim(&mut self, event: EventNo, order: u64, lacking: Vec<OwnedEventId>) -> Result<()> {
        if lacking.is_empty() {
            return Ok(());
        }
        for id in &lacking {
            let (old, stored) = (self.waiting(id)?, self.data().find(id)?);
            let rejected = stored.is_some_and(|(_, stored)| stored.fate == Fate::Rejected);
            if !rejected && old.as_ref().is_none_or(|row| !row.named) {
                let mut row = Waiting { named: true, ..old.unwrap_or_else(|| self.absent(None)) };
                // What keeps it out of the log need not keep it out of a state.
                if row.json.is_some() && row.role != Role::Outlier && row.waits_for.starts_with(['$', '#']) {
                    row.waits_for = Queue::Store.name().to_owned();
                    self.wake_mender();
                }
                self.await_slot(id, &row);
                self.put_waiting(id, Some(&row))?;
            }
        }
        let old = CLAIMS.of(self.id).get(self.txn, event)?;
        self.lacks.claims += u32::from(old.is_none());
        let mut claim = old.unwrap_or(Claim { order, lacking: Vec::new() });
        claim.lacking = Vec::from_iter(BTreeSet::from_iter(claim.lacking.into_iter().chain(lacking)));
        claim.order = claim.order.min(order);
        CLAIMS.of(self.id).put(self.txn, event, &claim);
        Ok(())
    }

    /// Puts events that have `arrived` in the states that name them.
    pub(super) fn fill_claims(&mut self, arrived: &BTreeSet<OwnedEventId>) -> Result<()> {
        let mut after = None;
        while !arrived.is_empty()
            && let Some((event, Claim { order, lacking })) =
                CLAIMS.of(self.id).first(self.txn, after.map_or(EventNo(0), |EventNo(last)| EventNo(last + 1))..)?
        {
            after = Some(event);
            let (here, mut lacking): (Vec<_>, Vec<_>) = lacking.into_iter().partition(|id| arrived.contains(id));
            if here.is_empty() {
                continue;
            }
            let (entries, rejected) = self.entries_of(&here, StateId::default())?;
            lacking.extend(rejected);
            if lacking.is_empty() {
                CLAIMS.of(self.id).delete(self.txn, event);
                self.lacks.claims -= 1;
            } else {
                CLAIMS.of(self.id).put(self.txn, event, &Claim { order, lacking });
            }
            self.fill_slots(event, order, entries)?;
        }
        Ok(())
    }

    /// Has an event whose rejection was undone put in the states that name it.
    pub(super) fn offer_to_claims(&mut self, id: &EventId) -> Result<()> {
        if self.lacks.claims == 0 {
            return Ok(());
        }
        let old = self.waiting(id)?.unwrap_or_else(|| Waiting::absent(None));
        self.put_waiting(id, Some(&Waiting { named: true, waits_for: Queue::Store.name().to_owned(), ..old }))
    }

    /// Once nothing waits, all that a claim can still lack is rejected for good.
    pub(super) fn forget_claims(&mut self) -> Result<()> {
        self.lacks.claims = 0;
        CLAIMS.of(self.id).clear(self.txn).map(drop)
    }

    /// Fills the empty slots of the state before `event`, if that is still a claimed state. If it has been worked out since,
    /// the children that were judged before then still have the claimed one behind them.
    fn fill_slots(
        &mut self,
        event: EventNo,
        order: u64,
        entries: impl IntoIterator<Item = (Slot, Entry)>,
    ) -> Result<()> {
        let mut stored = self.data().event(event)?;
        let Some(States { before, after, claimed }) = stored.states else { return Ok(()) };
        if !claimed {
            return self.start_rework(order, false);
        }
        let mut writes = Vec::new();
        for (slot, entry) in entries {
            if self.data().lookup(before, &slot.0, &slot.1)?.is_none() {
                writes.push((slot, Some(entry)));
            }
        }
        if writes.is_empty() {
            return Ok(());
        }
        let (fuller, pdu) = (self.update(before, writes)?, self.pdu(event)?);
        self.set_states(event, &mut stored, &pdu, (fuller, true), after != before)?;
        self.save(event, &stored);
        self.start_rework(order, false)
    }

    /// Records that the state before `join` has no members but a few.
    pub(crate) fn note_omission(&mut self, join: &Pdu, Omission { via, servers }: Omission) {
        for server in servers.iter().chain([&via]).filter(|server| *server != self.env.signer.name()) {
            NAMED_SERVERS.of(self.id).put(self.txn, server, &());
        }
        let parents = join.prev_events.clone();
        let row = PartialJoin { via, parents, since_ms: self.now_ms, order: self.lacks.placed };
        PARTIAL_JOINS.of(self.id).put(self.txn, &join.id, &row);
        self.lacks.partial = true;
        self.server_changes.any = true;
        self.wake_mender();
    }

    /// Gives a partial-state join its members. `state` came before the join, or else before its one `parent`. What
    /// remains is for [`Self::continue_join`].
    pub fn complete_join(
        &mut self,
        join: &EventId,
        state: &[OwnedEventId],
        parent: Option<&EventId>,
    ) -> Result<Option<Remainder>> {
        if PARTIAL_JOINS.of(self.id).get(self.txn, join)?.is_none() {
            return Ok(None);
        }
        let (mut entries, lacking) = self.whole_entries(state)?;
        if let Some(parent) = parent.map(|parent| self.data().number(parent)).transpose()?.flatten()
            && let pdu = self.pdu(parent)?
            && let Some(key) = pdu.state_key.clone().filter(|_| !pdu.rejected)
        {
            let read =
                entries.iter().filter(|((kind, key), _)| kind != MEMBER || pdu.json.get().contains(key.as_str()));
            let read =
                self.update(StateId::default(), Vec::from_iter(read.map(|(slot, it)| (slot.clone(), Some(*it)))))?;
            if self.check_against_state(&pdu, read)?.is_ok() {
                entries.insert((pdu.kind.clone(), key), Entry::of(parent, &pdu));
            }
        }
        let share = entries.len().div_ceil(MAX_SHARES).max(SMALLEST_SHARE);
        self.add_share(Remainder { join: join.to_owned(), entries: in_trie_order(entries), share, lacking })
    }

    /// Takes one more step, and gives what remains after it.
    pub fn continue_join(&mut self, rest: Remainder) -> Result<Option<Remainder>> {
        if self.lacks.is_reworking() { self.rework().map(|()| Some(rest)) } else { self.add_share(rest) }
    }

    fn add_share(&mut self, mut rest: Remainder) -> Result<Option<Remainder>> {
        let join = &rest.join;
        let Some(PartialJoin { order, .. }) = PARTIAL_JOINS.of(self.id).get(self.txn, join)? else { return Ok(None) };
        let event = self.data().number(join)?.ok_or_else(|| Error::invariant("a partial-state join is not stored"))?;
        self.fill_slots(event, order, rest.entries.drain(rest.entries.len().saturating_sub(rest.share)..))?;
        if !rest.entries.is_empty() {
            return Ok(Some(rest));
        }
        self.extend_claim(event, order, rest.lacking)?;
        PARTIAL_JOINS.of(self.id).delete(self.txn, join);
        self.cache.merges.clear();
        // An event that was checked only against its own auth events is judged again, even if no member was left out.
        self.start_rework(order, true)?;
        Ok(None)
    }

    /// Adds to the state that a peer once named before `id` what another now says of it.
    pub fn amend_claim(&mut self, id: &EventId, state: &[OwnedEventId]) -> Result<()> {
        let Some(event) = self.data().number(id)? else { return Ok(()) };
        let (entries, lacking) = self.whole_entries(state)?;
        self.fill_slots(event, 0, entries)?;
        self.extend_claim(event, 0, lacking)
    }

    /// Ends the wait of all who need the room's members, unless there is more to do first.
    pub fn declare_whole(&mut self) -> Result<()> {
        if !self.lacks.partial || self.lacks.is_reworking() || self.data().awaits_members()? {
            return Ok(());
        }
        self.lacks.partial = false;
        self.complete_departures()?;
        // What a user may see of such a room rests on their past memberships, which may only just have come.
        if matches!(self.data().visibility(self.head.mark.state)?, Visibility::Invited | Visibility::Joined) {
            self.retell(Retold::History);
        }
        NAMED_SERVERS.of(self.id).clear(self.txn)?;
        COMPLETED.of(self.id).stamp(self.txn, (), &());
        self.server_changes.any = true;
        self.txn.notify(Notice::Room(self.id.to_owned()));
        self.txn.notify(Notice::HistoryChanged(self.id.to_owned()));
        Ok(())
    }
}

weft_store::catalog!(CLAIMS, AWAITED, PARTIAL_JOINS, NAMED_SERVERS, COMPLETED);
