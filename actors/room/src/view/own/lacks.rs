//! What a room lacks: for the worker that fetches it.

use ruma::{EventId, OwnedEventId, OwnedServerName, ServerName, UserId};
use weft_core::log::{
    incomplete::{AWAITED, Blank, DueEvent, KEYLESS, Keyless, PARTIAL_JOINS, PartialJoin, Queue, Review, Waiting},
    record::roster::Roster,
};
use weft_event::{Membership, Pdu};
use weft_store::Result;

use super::OwnView;

/// What a room can do towards being whole, with what it has.
pub enum Chore {
    DueEvents(Queue),
    Review(Review),
    Rework,
    DeclareWhole,
    Tidy,
}

impl OwnView<'_> {
    pub fn is_partial(&self) -> Result<bool> {
        Ok(self.data().lacks()?.partial)
    }

    /// Whether the room has a state of its own, which one without members must not replace.
    pub fn has_whole_state(&self) -> Result<bool> {
        Ok(!self.head.extremities.is_empty() && !self.is_partial()?)
    }

    /// Whether it is not known yet how `user` stands in the room.
    pub fn is_unsure_of(&self, user: &UserId) -> Result<bool> {
        let data = self.data();
        Ok(data.membership(self.head.mark.state, user.as_str())?.is_none()
            && (self.is_partial()? || data.awaited_membership(user)?.is_some()))
    }

    /// As [`Self::is_unsure_of`], but also for a user whose membership may date from before our last member left.
    pub fn may_have_missed_news_of(&self, user: &UserId) -> Result<bool> {
        let data = self.data();
        Ok(match data.membership(self.head.mark.state, user.as_str())? {
            Some(Membership::Join) => false,
            Some(_) => self.is_partial()? || data.awaited_membership(user)? == Some(Membership::Ban),
            None => self.is_unsure_of(user)?,
        })
    }

    /// Whether `server` has a joined member, or will once the joins that a peer's state names can be verified.
    pub fn may_have_member_on(&self, server: &ServerName) -> Result<bool> {
        let data = self.data();
        // A join that has just stopped waiting is in the current state only when the rework ends.
        if Roster(&self.reader).has_member_on(&self.id, server)? || data.lacks()?.is_reworking() {
            return Ok(true);
        }
        for (((_, key), _), membership) in AWAITED.of(&self.id).all(&self.reader)? {
            if membership == Some(Membership::Join)
                && let Ok(user) = <&UserId>::try_from(key.as_str())
                && user.server_name() == server
                && data.awaited_membership(user)? == Some(Membership::Join)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `pdu` cites a join of its sender that a server in the room has sent, and that waits.
    pub fn awaits_join_for(&self, pdu: &Pdu) -> Result<bool> {
        for id in &pdu.auth_events {
            if let Some(skeleton) = self.data().waiting(id)?.filter(Waiting::is_for_log).and_then(|row| row.skeleton)
                && skeleton.membership == Some(Membership::Join)
                && skeleton.slot.is_some_and(|(_, user)| user == pdu.sender.as_str())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether nobody will give this server the room's history. One that was in the room while its members were left out may
    /// still ask for those.
    pub fn has_left(&self) -> Result<bool> {
        Ok(!self.is_resident() && !self.is_partial()?)
    }

    /// States are put right before anything more is judged by them.
    pub fn chore(&self) -> Result<Option<Chore>> {
        let (data, lacks) = (self.data(), self.data().lacks()?);
        Ok(if lacks.waiting > 0 && data.is_queued(Queue::Store)? {
            Some(Chore::DueEvents(Queue::Store))
        } else if let Some(review) = lacks.review {
            Some(Chore::Review(review))
        } else if lacks.is_reworking() {
            Some(Chore::Rework)
        } else if lacks.waiting > 0 && data.is_queued(Queue::Place)? {
            Some(Chore::DueEvents(Queue::Place))
        } else if lacks.partial && self.partial_joins()?.is_empty() {
            Some(Chore::DeclareWhole)
        } else {
            lacks.needs_tidying().then_some(Chore::Tidy)
        })
    }

    /// Whether a state event is due that a rework would have to do without.
    pub fn has_due_state(&self) -> Result<bool> {
        self.data().has_due_state()
    }

    pub fn due_above(&self, depth: u64) -> Result<Vec<OwnedEventId>> {
        self.data().due_above(depth)
    }

    pub fn partial_joins(&self) -> Result<Vec<(OwnedEventId, PartialJoin)>> {
        PARTIAL_JOINS.of(&self.id).all(&self.reader)
    }

    pub fn keyless(&self) -> Result<Vec<(OwnedServerName, Keyless)>> {
        KEYLESS.of(&self.id).all(&self.reader)
    }

    /// Since when some event has waited for another try, if one does.
    pub fn retrying_since_ms(&self) -> Result<Option<u64>> {
        Ok(self.data().is_queued(Queue::Retry)?.then_some(self.data().lacks()?.retry_since_ms))
    }

    pub fn retries(&self, after: Option<(u64, OwnedEventId)>, limit: usize) -> Result<Vec<DueEvent>> {
        self.data().retries(after, limit)
    }

    /// Each with the one server to ask for it, if there is only one.
    pub fn blanks(&self) -> Result<Vec<(Blank, Option<OwnedServerName>)>> {
        let data = self.data();
        data.lacks()?.blanks.into_iter().map(|blank| data.source_of(&blank).map(|source| (blank, source))).collect()
    }

    pub fn pressing_stray(&self) -> Result<Option<(Option<u32>, u64)>> {
        self.data().pressing_stray(&self.data().lacks()?)
    }

    /// Whether an event that follows `id` can be judged, as far as `id` goes.
    pub fn can_follow(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().bypass(id)?.is_some())
    }

    /// Whether a copy of `id` waits.
    pub fn is_kept(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().waiting(id)?.is_some_and(|row| row.json.is_some()))
    }

    /// Whether a copy of `id` waits for another event.
    pub fn is_stalled(&self, id: &EventId) -> Result<bool> {
        Ok(self.stalled_on(id)?.is_some())
    }

    /// The event that a copy of `id` waits for.
    pub fn stalled_on(&self, id: &EventId) -> Result<Option<OwnedEventId>> {
        Ok(self.data().waiting(id)?.and_then(|row| row.stalled_on()))
    }

    /// How many events a rework may have to go through.
    pub fn provisional_events(&self) -> Result<u64> {
        Ok(self.data().lacks()?.placed)
    }

    /// Whether some event waits for a key of `server`.
    pub fn waits_for(&self, server: &ServerName) -> Result<bool> {
        self.data().is_awaited(server.as_str())
    }

    /// Whether an event that cites `id` can be judged, as far as `id` goes.
    pub fn is_settled(&self, id: &EventId) -> Result<bool> {
        Ok(self.has(id)? || self.data().is_foreign(id)?)
    }

    /// Whether there is no use in fetching `id`: a copy waits, or it is another room's.
    pub fn has_met(&self, id: &EventId) -> Result<bool> {
        Ok(self.has(id)? || self.is_kept(id)? || self.data().is_foreign(id)?)
    }

    /// One of `ids` that waits, and that the room must not be shown without.
    pub fn vital_among<'a>(&self, ids: impl IntoIterator<Item = &'a OwnedEventId>) -> Result<Option<OwnedEventId>> {
        let waiting = self.data().lacks()?.waiting > 0;
        for id in ids.into_iter().filter(|_| waiting) {
            let row = self.data().waiting(id)?;
            if row.and_then(|row| row.skeleton).is_some_and(|skeleton| skeleton.is_vital()) && !self.has(id)? {
                return Ok(Some(id.clone()));
            }
        }
        Ok(None)
    }
}
