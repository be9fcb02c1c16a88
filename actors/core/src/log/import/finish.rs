//! The end of a room's import.

use std::collections::BTreeSet;

use ruma::{OwnedEventId, UserId};
use serde_json::value::RawValue;
use weft_event::{MEMBER, Membership, Pdu};
use weft_store::{
    Error, Result,
    db::{Position, Seq, Stamped},
};

use crate::log::{
    record::{
        event::{Fate, Mark, StoredEvent},
        standing::{Cause, STANDINGS, Standing},
        state::{Part, StateId},
        tables::{Extremity, LOG, MARKS},
    },
    turn::Room,
};

/// A local user's latest membership event.
pub struct ImportedStanding<'a> {
    pub pdu: &'a Pdu,
    pub at: Position,
    /// The stripped state that came with an invite or a knock.
    pub preview: Option<&'a [Box<RawValue>]>,
    pub forgotten: bool,
}

/// What an import is held against Synapse by.
pub struct Tally {
    pub events: u64,
    /// Joined members of this server.
    pub local: u32,
    pub state: BTreeSet<OwnedEventId>,
}

impl Room<'_> {
    /// Makes `tips` the extremities, and their merge the current state. Without any, the log's last event stands in.
    pub fn finish_import(&mut self, tips: &[OwnedEventId]) -> Result<()> {
        let mut events = Vec::new();
        for id in tips {
            events.extend(self.data().find(id)?.filter(|(_, stored)| matches!(stored.fate, Fate::Logged(_))));
        }
        if events.is_empty()
            && let Some((_, last)) = LOG.of(self.id).last(self.txn, ..)?
        {
            events.push((last, self.data().event(last)?));
        }
        events.sort_by_key(|(event, _)| *event);
        for (event, stored) in events {
            let state = stored.states.ok_or_else(|| Error::invariant("a logged event has no state"))?.after;
            self.head.extremities.push(Extremity { event, depth: stored.depth()?, id: stored.id, state });
        }
        let (current, last) = (self.merge(self.head.extremities.iter().map(Extremity::tip).collect())?, self.head.mark);
        // No row follows from the states that the import went through, so all of the current one is new.
        (self.head.mark.state, self.marked, self.reshaped) = (StateId::default(), true, true);
        self.move_state(current, self.head.next, self.head.mark)?;
        if self.head.mark != last {
            MARKS.of(self.id).put(self.txn, Seq { position: self.imported_position()?, index: 1 }, &self.head.mark);
        }
        Ok(())
    }

    /// The room as `user` last stopped being joined, if that is in the log.
    fn departure(&self, user: &UserId) -> Result<Option<Mark>> {
        let mut later = self.data().lookup(self.head.mark.state, MEMBER, user.as_str())?;
        let mut seen = BTreeSet::new();
        while let Some(entry) = later.filter(|entry| seen.insert(entry.event)) {
            let stored = self.data().shared(entry.event)?;
            let (Fate::Logged(pos), Some(states)) = (stored.fate, stored.states) else { break };
            later = self.data().lookup(states.before, MEMBER, user.as_str())?;
            let [was, is] = [later, Some(entry)].map(|it| it.and_then(|it| it.membership) == Some(Membership::Join));
            if was && !is {
                return Ok(Some(Mark { end: pos.next(), state: states.after }));
            }
        }
        Ok(None)
    }

    /// Follows [`Self::finish_import`]. It is refused where it disagrees with the current state on whether the user is joined.
    pub fn import_standing(
        &mut self,
        ImportedStanding { pdu, at, preview, forgotten }: ImportedStanding,
    ) -> Result<()> {
        let (user, membership) = pdu.membership().ok_or_else(|| Error::bad_json("it is no membership event"))?;
        if (membership == Membership::Join) != (self.membership(user)? == Some(Membership::Join)) {
            return Err(Error::forbidden("the room's state says otherwise"));
        }
        let cause = match self.data().find(&pdu.id)? {
            Some((event, stored)) if stored.states.is_some() || membership == Membership::Join => Cause::Inside(event),
            _ => Cause::Outside(Box::new(StoredEvent::new(pdu, Vec::new(), Fate::Outlier))),
        };
        let own =
            if preview.is_none() && membership != Membership::Join { self.preview(&pdu.sender)? } else { Vec::new() };
        self.write_standing(user, membership, pdu, cause, preview.unwrap_or(&own), self.head.mark)?;
        let written = STANDINGS.of(user).require(self.txn, self.id)?.value;
        let forgotten = forgotten && membership >= Membership::Leave;
        let value = Standing { departed: self.departure(user)?.filter(|_| !forgotten), forgotten, ..written };
        STANDINGS.of(user).put(self.txn, self.id, &Stamped { at, value });
        Ok(())
    }

    pub fn tally(&self) -> Result<Tally> {
        let data = self.data();
        let state = data.holders(self.head.mark.state, Part::All)?.into_iter();
        let state = state.map(|event| Ok(data.event(event)?.id)).collect::<Result<_>>()?;
        Ok(Tally { events: self.head.next.0.into(), local: self.head.local, state })
    }
}
