//! Ending a wait: queueing the events whose blocker is gone, and handing them to the mender.

use std::ops::{
    Bound,
    ControlFlow::{Break, Continue},
};

use ruma::{EventId, OwnedEventId, OwnedServerName};
use weft_event::Pdu;
use weft_store::{Result, db::Direction};

use super::waiting::{KEYLESS, Queue, Role, WAITING, WAITS, Waiting};
use crate::log::{
    receive::Placement,
    record::{data::RoomData, event::Fate},
    turn::Room,
};

const DUE_AT_ONCE: usize = 500;

/// A waiting event that is to be tried now.
pub struct DueEvent {
    pub id: OwnedEventId,
    pub depth: u64,
    pub json: Option<String>,
    /// The room's own copy, if it has verified one and no other waits.
    pub stored: Option<Pdu>,
    pub source: Option<OwnedServerName>,
    pub role: Role,
}

impl DueEvent {
    fn of(id: OwnedEventId, row: Waiting) -> Self {
        Self { id, depth: row.depth(), json: row.json, stored: None, source: row.source, role: row.role }
    }
}

impl RoomData<'_> {
    /// Up to `limit` of the events that wait for another try, from after the one with the given depth and ID.
    pub fn retries(&self, after: Option<(u64, OwnedEventId)>, limit: usize) -> Result<Vec<DueEvent>> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let rows = WAITS.of(self.id).within(Queue::Retry.name()).range(self.read, range, Direction::Forward, limit)?;
        let due = |id: OwnedEventId| WAITING.of(self.id).require(self.read, &id).map(|row| DueEvent::of(id, row));
        rows.into_iter().map(|((_, id), ())| due(id)).collect()
    }

    /// The shallowest events that are due for their place, and are less deep than `depth`.
    pub fn due_above(&self, depth: u64) -> Result<Vec<OwnedEventId>> {
        let mut due = Vec::new();
        WAITS.of(self.id).within(Queue::Place.name()).scan(
            self.read,
            ..,
            Direction::Forward,
            |(its_depth, id), ()| {
                due.extend((its_depth < depth).then_some(id));
                Ok(if its_depth < depth && due.len() < DUE_AT_ONCE { Continue(()) } else { Break(()) })
            },
        )?;
        Ok(due)
    }

    /// Whether the states that follow `id` still lack it, because it is a state event that others were judged past.
    pub(crate) fn is_passed_over(&self, id: &EventId) -> Result<bool> {
        let is_passed = |row: Waiting| row.order.is_some() && row.skeleton.is_some_and(|it| it.slot.is_some());
        Ok(self.waiting(id)?.is_some_and(is_passed) && self.find(id)?.is_none_or(|(_, it)| it.states.is_none()))
    }

    /// Whether such an event is due. A rework without it would end on a state that it has already replaced.
    pub fn has_due_state(&self) -> Result<bool> {
        let rows =
            WAITS.of(self.id).within(Queue::Place.name()).range(self.read, .., Direction::Forward, DUE_AT_ONCE)?;
        rows.iter().try_fold(false, |any, ((_, id), ())| Ok(any || self.is_passed_over(id)?))
    }
}

impl Room<'_> {
    /// Whether something has come in that the current state does not show yet.
    pub(crate) fn is_catching_up(&self) -> Result<bool> {
        Ok(self.lacks.is_reworking() || self.lacks.waiting > 0 && self.data().is_queued(Queue::Store)?)
    }

    /// Has a verified event judged afresh, once the room has caught up.
    pub(crate) fn queue_again(&mut self, pdu: &Pdu, role: Role) -> Result<()> {
        let mut row = Self::row_of(pdu, self.waiting(&pdu.id)?, pdu.sender.server_name(), role);
        (row.json, row.waits_for) = (Some(pdu.json.get().to_owned()), row.queue().name().to_owned());
        self.wake_mender();
        self.put_waiting(&pdu.id, Some(&row))
    }

    /// Puts off a refusal. A soft failure has no bearing on the states that follow the event, so they need not wait for it.
    pub(crate) fn put_off(&mut self, pdu: &Pdu, placement: Option<Placement>) -> Result<()> {
        let followed = self.is_followed(&pdu.id)?.then(|| pdu.id.clone());
        if let Some(placement) = placement
            && self.data().is_passed_over(&pdu.id)?
        {
            self.place(pdu, placement, Fate::Outlier)?;
        }
        self.queue_again(pdu, Role::Pushed)?;
        self.follow_waiting(&followed.into_iter().collect())
    }

    /// Places an event beside the log. If no hole will ask for it, it stays due for its place in the log.
    pub(crate) fn place_ahead(&mut self, pdu: &Pdu, placement: Placement, fate: Fate) -> Result<()> {
        let row = self.waiting(&pdu.id)?.filter(|row| row.followed || matches!(row.role, Role::Past(_)));
        self.place(pdu, placement, fate)?;
        let Some(row) = row.filter(Waiting::is_for_log) else { return Ok(()) };
        self.queue_again(pdu, row.role)?;
        self.follow_waiting(&row.followed.then(|| pdu.id.clone()).into_iter().collect())
    }

    fn requeue(&mut self, id: &EventId, queue: impl Fn(&Waiting) -> Queue) -> Result<()> {
        let Some(mut row) = self.waiting(id)? else { return Ok(()) };
        row.waits_for = queue(&row).name().to_owned();
        self.wake_mender();
        self.put_waiting(id, Some(&row))
    }

    /// Has `id` stored beside the log, because another event needs it. What keeps it out of the log need not prevent that.
    pub(super) fn store_ahead(&mut self, id: &EventId) -> Result<()> {
        // Events whose IDs are no hashes can cite each other in a circle, and would queue each other without end.
        let row = self.waiting(id)?.filter(|row| self.ids_are_hashes() || !row.lacks_auth_event());
        let is_stalled = row.is_some_and(|row| row.is_for_log() && row.stalled_on().is_some());
        if is_stalled { self.requeue(id, |_| Queue::Store) } else { Ok(()) }
    }

    /// Queues the events that wait for `what`.
    fn release(&mut self, what: &str) -> Result<()> {
        for ((_, id), ()) in WAITS.of(self.id).within(what).all(self.txn)? {
            self.lacks.retry_since_ms = self.now_ms;
            self.requeue(&id, Waiting::queue)?;
        }
        Ok(())
    }

    /// Called when the room has stored `id`, or has learned that it never will.
    pub(crate) fn arrived(&mut self, id: &EventId) -> Result<()> {
        if self.waiting(id)?.is_some() {
            self.requeue(id, Waiting::queue)?;
            self.release(id.as_str())?;
        }
        Ok(())
    }

    /// Queues the events that wait for keys of `servers`.
    pub fn keys_arrived(&mut self, servers: &[OwnedServerName]) -> Result<()> {
        for server in servers {
            KEYLESS.of(self.id).delete(self.txn, server);
            self.release(server.as_str())?;
        }
        Ok(())
    }

    /// Queues the events that wait for keys of `servers`, some of whose keys are known. If the copies still don't verify,
    /// they wait on as before.
    pub fn doubt_copies(&mut self, servers: &[OwnedServerName]) -> Result<()> {
        for server in servers {
            for ((_, id), ()) in WAITS.of(self.id).within(server.as_str()).all(self.txn)? {
                self.requeue(&id, Waiting::queue)?;
            }
        }
        Ok(())
    }

    pub fn try_again(&mut self, ids: &[OwnedEventId]) -> Result<()> {
        ids.iter().try_for_each(|id| self.requeue(id, Waiting::queue))
    }

    /// Drops the kept copy of `id`, whose signatures have turned out to be false.
    pub fn drop_forged(&mut self, id: &EventId) -> Result<()> {
        let Some(mut row) = self.waiting(id)? else { return Ok(()) };
        row.json = None;
        let needed = row.named || row.order.is_some() || matches!(row.role, Role::Past(_));
        let needed = needed || self.data().is_awaited(id.as_str())?;
        self.put_waiting(id, needed.then_some(&row))
    }

    /// Called when all has been done for a pushed event that can be. Unless it has found something new to wait for, it is
    /// kept only if something needs it.
    pub fn finish_due_event(&mut self, id: &EventId) -> Result<()> {
        let Some(row) = self.waiting(id)?.filter(|row| row.waits_for == Queue::Retry.name()) else { return Ok(()) };
        if self.data().find(id)?.is_some_and(|(_, stored)| stored.states.is_some()) {
            self.stop_waiting(id).map(drop)
        } else if row.named || row.order.is_some() {
            Ok(())
        } else {
            self.drop_forged(id)
        }
    }

    /// Takes the shallowest events of `queue`, if they are less deep than `above`. They wait for another try until their
    /// outcome says otherwise. Ahead of a rework, only those are placed that it would have to do without. So it is in a
    /// room that we have left, where the others wait for our return, since nobody would give their history.
    pub fn due_events(&mut self, queue: Queue, above: Option<u64>) -> Result<Vec<DueEvent>> {
        let rows = WAITS.of(self.id).within(queue.name()).range(self.txn, .., Direction::Forward, DUE_AT_ONCE)?;
        let (mut due_events, mut named) = (Vec::new(), Vec::new());
        let has_left = !self.is_resident() && !self.lacks.partial;
        for ((_, id), ()) in rows.into_iter().take_while(|((depth, _), ())| above.is_none_or(|above| *depth < above)) {
            let is_spare = matches!(queue, Queue::Place) && !self.data().is_passed_over(&id)?;
            if is_spare && self.lacks.is_reworking() {
                continue;
            }
            let mut row = WAITING.of(self.id).require(self.txn, &id)?;
            let foreign = self.data().is_foreign(&id)?;
            if matches!(queue, Queue::Store) && self.data().number(&id)?.is_some() || foreign {
                named.extend(row.named.then(|| id.clone()));
                (row.named, row.waits_for) = (false, Queue::Place.name().to_owned());
                self.put_waiting(&id, (row.role != Role::Outlier && !foreign).then_some(&row))?;
                continue;
            }
            row.waits_for = Queue::Retry.name().to_owned();
            self.put_waiting(&id, Some(&row))?;
            if is_spare && has_left {
                continue;
            }
            let stored = self.data().find(&id)?.filter(|_| row.json.is_none());
            let stored = stored.map(|(_, stored)| stored.pdu(&self.rules)).transpose()?;
            due_events.push(DueEvent { stored, ..DueEvent::of(id, row) });
        }
        self.fill_claims(&named.into_iter().collect())?;
        Ok(due_events)
    }

    /// Called when `id` has been judged, with the state around it. Gives its turn in a rework, if it has one.
    pub(crate) fn stop_waiting(&mut self, id: &EventId) -> Result<Option<u64>> {
        let Some(mut row) = self.waiting(id)? else { return Ok(None) };
        (row.role, row.waits_for) = (Role::Outlier, Queue::Store.name().to_owned());
        self.wake_mender();
        self.put_waiting(id, row.named.then_some(&row))?;
        Ok(row.order)
    }
}
