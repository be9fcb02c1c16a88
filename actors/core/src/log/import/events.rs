//! Storing Synapse's events.

use std::collections::BTreeSet;

use ruma::{EventId, OwnedEventId};
use weft_event::{CREATE, Membership, Pdu};
use weft_store::{
    Result,
    db::{Position, Seq},
};

use super::{ORDER, UNFOUNDED};
use crate::log::{
    append::REFUSED_WALK,
    receive::Placement,
    record::{
        event::{EventNo, Fate, LogPos, Mark, StoredEvent},
        state::StateId,
        tables::{MARKS, WANTED},
    },
    send::Sending,
    turn::Room,
};

/// An event's depth and its stream ordering.
pub type Order = (i64, i64);

/// What Synapse made of an event that it has a state for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Judged {
    Accepted,
    SoftFailed,
    Rejected,
}

pub struct Imported<'a> {
    pub pdu: &'a Pdu,
    pub judged: Judged,
    /// Those of its auth events that the room has.
    pub auth: Vec<EventNo>,
    pub before: StateId,
    pub order: Order,
    /// The request that made it.
    pub sending: Option<Sending>,
    /// Whether that is so recent that its client may send it again.
    pub may_be_repeated: bool,
}

/// An event that has entered the log.
pub struct Logged {
    /// Whoever has synced up to here has it, and all that comes before it in the log.
    pub at: Seq,
    /// For a membership event, the membership that it replaces.
    pub replaced: Option<Membership>,
}

impl Room<'_> {
    pub fn number_of(&self, id: &EventId) -> Result<Option<EventNo>> {
        self.data().number(id)
    }

    /// Stores a new event beside the log. `auth` has those of its auth events that the room has.
    pub fn import_outlier(&mut self, pdu: &Pdu, auth: Vec<EventNo>, rejected: bool) -> Result<EventNo> {
        let is_unfounded = auth.len() < pdu.auth_events.len();
        let fate = if rejected { Fate::Rejected } else { Fate::Outlier };
        let (event, mut stored) = (self.enrol(pdu)?, StoredEvent::new(pdu, auth, fate));
        if is_unfounded {
            UNFOUNDED.of(self.id).put(self.txn, event, &());
        }
        self.apply_early_redactions(&mut stored)?;
        self.save(event, &stored);
        if !rejected {
            self.carry_out_redaction(event, &stored)?;
        }
        Ok(event)
    }

    /// Whether `before` is other than the state after each parent of `pdu`, and the ancestors that open a hole before it. Those are
    /// looked for behind refused events too.
    fn imported_ancestry(&mut self, pdu: &Pdu, before: StateId) -> Result<(bool, Vec<OwnedEventId>)> {
        let (mut claimed, mut absent, mut seen) = (false, Vec::new(), BTreeSet::new());
        let mut stack = Vec::from_iter(pdu.prev_events.iter().map(|id| (id.clone(), true)));
        while let Some((id, is_parent)) = stack.pop() {
            let found = self.data().find(&id)?.map(|(_, stored)| stored);
            claimed |= is_parent && found.as_ref().and_then(|it| it.states).is_none_or(|states| states.after != before);
            match found.filter(|stored| stored.fate != Fate::Outlier) {
                Some(stored) if matches!(stored.fate, Fate::Logged(_)) => {}
                _ if seen.len() >= REFUSED_WALK || !seen.insert(id.clone()) => {}
                Some(refused) => stack.extend(refused.parents()?.into_iter().map(|id| (id, false))),
                None if WANTED.of(self.id).get(self.txn, &id)?.is_none() => absent.push(id),
                None => {}
            }
        }
        Ok((claimed, absent))
    }

    /// Gives an event its states, and appends it if it was accepted. Also gives the state after it.
    ///
    /// `reached` is the latest position of an event in the log. One that came late from an old fork is early in the log, so a
    /// client whose token is from before it is sent again what follows it there.
    pub fn import_event(&mut self, event: Imported<'_>, reached: &mut Position) -> Result<(StateId, Option<Logged>)> {
        let Imported { pdu, judged, auth, before, order, sending, may_be_repeated } = event;
        if auth.len() < pdu.auth_events.len() && self.number_of(&pdu.id)?.is_none() {
            self.import_outlier(pdu, auth.clone(), judged == Judged::Rejected)?;
        }
        let (claimed, absent) = self.imported_ancestry(pdu, before)?;
        let placement = Placement { auth, before, claimed };
        if judged != Judged::Accepted {
            let fate = if judged == Judged::Rejected { Fate::Rejected } else { Fate::SoftFailed };
            let (event, stored) = self.place(pdu, placement, fate)?;
            if judged == Judged::SoftFailed {
                self.carry_out_redaction(event, &stored)?;
            }
            self.stop_wanting(&pdu.id)?;
            return Ok((stored.states.map_or(before, |states| states.after), None));
        }

        if !absent.is_empty() {
            self.head.mark.end = LogPos { segment: self.head.mark.end.segment + 1, offset: 0 };
        }
        let pos = self.head.mark.end;
        for parent in absent {
            self.want(&parent, pos.segment)?;
        }
        let txn = sending.as_ref().map(|sending| (sending.device.clone(), sending.txn_id.clone()));
        let (event, stored) = self.enter(pdu, placement, pos, txn)?;
        self.note_sent(&pdu.sender, sending.as_ref().filter(|_| may_be_repeated), event);
        if pos.segment > 0 {
            self.stop_wanting(&pdu.id)?;
        }
        let after = stored.states.map_or(before, |states| states.after);
        (self.head.mark, self.marked) = (Mark { end: pos.next(), state: after }, true);
        *reached = Position(reached.0.max(order.1.try_into().unwrap_or(0)));
        MARKS.of(self.id).put(self.txn, Seq { position: *reached, index: 0 }, &self.head.mark);
        ORDER.of(self.id).put(self.txn, order, &pos);
        let replaced = pdu.membership().map(|(user, _)| self.data().membership(before, user.as_str())).transpose()?;
        Ok((after, Some(Logged { at: Seq { position: *reached, index: event.0 }, replaced: replaced.flatten() })))
    }

    /// What [`Self::import_event`] had `reached`, for an import that is resumed.
    pub fn imported_position(&self) -> Result<Position> {
        Ok(MARKS.of(self.id).last(self.txn, ..)?.map(|(seq, _)| seq.position).unwrap_or_default())
    }

    /// Redacts `target` on Synapse's word. `cause` is a redaction, or a ban or a kick that asks for that.
    pub fn import_redaction(&mut self, target: &EventId, cause: &EventId) -> Result<()> {
        if let Some(((event, mut stored), cause)) = self.data().find(target)?.zip(self.number_of(cause)?)
            && stored.kind != CREATE
            && stored.redacted_by.is_none()
        {
            self.strip(&mut stored, cause)?;
            self.save(event, &stored);
        }
        Ok(())
    }

    /// The last place in the log that a client has which has synced up to `position`.
    pub fn place_at(&self, position: Position) -> Result<Option<LogPos>> {
        Ok(MARKS.of(self.id).last(self.txn, ..Seq::after(position))?.map(|(_, mark)| mark.end.previous()))
    }
}
