//! Removing a room from the store. The caller has closed the room, and keeps it closed until [`erase`] is done.

use std::{ops::Bound, sync::Arc};

use ruma::{OwnedEventId, OwnedUserId, RoomId};
use weft_event::Membership;
use weft_store::{
    Error, Result,
    db::{Direction, Global, Notice, Snapshot, Stamped, span_of},
};

use super::{
    actor::RoomLayer,
    grant::EventGrant,
    incomplete::INCOMPLETE,
    record::{
        data::RoomData,
        event::EventNo,
        roster::Roster,
        standing::{Cause, STANDINGS, STOOD, Standing, standing},
        tables::{HEAD, INVITED_MEMBERS, INVITED_ROOMS, JOINED_ROOMS, NUMBERS, ROOM_OF},
    },
    turn::{Room, RoomCache, Turn},
};

const EVENTS_PER_BATCH: usize = 2000;

/// The local users who have ever had a membership.
pub fn known(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<OwnedUserId>> {
    Ok(STOOD.of(room).all(read)?.into_iter().map(|(user, ())| user).collect())
}

/// The local users who are joined, invited or knocking.
pub fn present(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<(OwnedUserId, Membership)>> {
    let mut present = Vec::new();
    for user in known(read, room)? {
        let membership = standing(read, &user, room)?.map(|standing| standing.value.membership);
        present.extend(
            membership.filter(|membership| *membership < Membership::Leave).map(|membership| (user, membership)),
        );
    }
    Ok(present)
}

/// In one batch, makes the room unknown, and removes or detaches all that points into it.
pub async fn retire(hs: &Arc<RoomLayer>, id: &RoomId) -> Result<()> {
    let (env, now_ms, id) = (hs.env.clone(), hs.now_ms(), id.to_owned());
    let turn = hs.rooms.turn(id.clone(), move |txn, cache| {
        Turn { txn, env: &env, cache, now_ms }.run(&id, None, |room| room.detach())?;
        HEAD.of(&id).delete(txn, ());
        *cache = RoomCache::default();
        Ok(())
    });
    turn.await
}

impl Room<'_> {
    /// The same event, with nothing in it that names another by its number.
    fn copied(&self, cause: Cause) -> Result<Cause> {
        let mut event = match cause {
            Cause::Inside(event) => Box::new(self.data().event(event)?),
            Cause::Outside(event) => event,
        };
        (event.replaces, event.redacted_by) = (None, None);
        Ok(Cause::Outside(event))
    }

    fn detach(&mut self) -> Result<()> {
        if !present(self.txn, self.id)?.is_empty() {
            return Err(Error::busy("Someone came into the room while it was emptied."));
        }
        // A client that has not synced yet must still hear of its leave, so each standing gets a copy of its event.
        for (user, ()) in STOOD.of(self.id).all(self.txn)? {
            let Stamped { at, value: old } = STANDINGS.of(&user).require(self.txn, self.id)?;
            let value = Standing { cause: self.copied(old.cause)?, departed: None, forgotten: true, ..old };
            STANDINGS.of(&user).put(self.txn, self.id, &Stamped { at, value });
            self.txn.notify(Notice::Standing { user, room: self.id.to_owned(), joined: false });
        }
        let members = Roster(self.txn).members(self.id)?;
        members.iter().for_each(|user| JOINED_ROOMS.of(user).delete(self.txn, self.id));
        self.unindex_members(&members)?;
        for (user, ()) in INVITED_MEMBERS.of(self.id).all(self.txn)? {
            INVITED_ROOMS.of(&user).delete(self.txn, self.id);
        }
        INCOMPLETE.of(&Global).delete(self.txn, self.id);
        self.features().deleting(self)
    }

    /// The same grant, with a copy of its event, so that it outlives the room. `None` if the event has expired.
    pub fn detach_grant(&self, grant: EventGrant) -> Result<Option<EventGrant>> {
        if let Cause::Inside(event) = grant.cause
            && self.data().unless_expired(event)?.is_none()
        {
            return Ok(None);
        }
        Ok(Some(EventGrant { cause: self.copied(grant.cause)?, ..grant }))
    }
}

impl<'a> Room<'a> {
    /// Reads the JSON of the room's events, for a caller that holds the transaction itself.
    pub fn event_reader(&self) -> impl Fn(&dyn Snapshot, EventNo) -> Result<Option<String>> + use<'a> {
        let (env, id) = (self.env, self.id);
        move |read, event| Ok(RoomData { read, env, id }.unless_expired(event)?.map(|stored| stored.json.clone()))
    }
}

/// Deletes the rows of a retired room, and has the store give their space back.
pub async fn erase(hs: &Arc<RoomLayer>, id: &RoomId) -> Result<()> {
    let mut after = Bound::<OwnedEventId>::Unbounded;
    loop {
        let range = (after, Bound::Unbounded);
        let events = NUMBERS.of(id).range(&hs.reader(), range, Direction::Forward, EVENTS_PER_BATCH)?;
        let Some((last, _)) = events.last() else { break };
        after = Bound::Excluded(last.clone());
        let deleted = hs.db.write(|txn| {
            events.iter().for_each(|(event, _)| ROOM_OF.of(&Global).delete(txn, event));
            Ok(())
        });
        deleted.await?;
    }
    let (start, end) = span_of(id);
    let erased = hs.db.write(|txn| {
        txn.erase(start.clone(), end.clone());
        txn.notify(weft_store::db::Notice::Erased(id.to_owned()));
        Ok(())
    });
    erased.await?;
    Ok(hs.rt.store.reclaim(start, end).await?)
}
