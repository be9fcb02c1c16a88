//! Removing a room from the store. The caller has closed the room, and keeps it closed until [`erase`] is done.

use std::ops::{Bound, ControlFlow};

use ruma::{OwnedEventId, OwnedUserId, RoomId};

use super::{
    Membership, Pass, Room, RoomCache, Roster, Standing,
    core::Turn,
    data::RoomData,
    incomplete::INCOMPLETE,
    index::PEOPLE,
    standing,
    standing::{Cause, STANDINGS, STOOD},
    tables::{HEAD, INVITED_MEMBERS, INVITED_ROOMS, JOINED_ROOMS, NUMBERS, ROOM_OF},
};
use crate::{
    Error, Hs, Result,
    appservice::queue::{Owed, QUEUE},
    db::{Direction, Global, Notice, Seq, Snapshot, Stamped, span_of},
    delayed,
    directory::public,
    ephemeral::typing,
    link,
};

const EVENTS_PER_BATCH: usize = 2000;

/// The local users who are joined, invited or knocking.
pub(crate) fn present(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<(OwnedUserId, Membership)>> {
    let mut present = Vec::new();
    for (user, ()) in STOOD.of(room).all(read)? {
        let membership = standing(read, &user, room)?.map(|standing| standing.value.membership);
        present.extend(
            membership.filter(|membership| *membership < Membership::Leave).map(|membership| (user, membership)),
        );
    }
    Ok(present)
}

/// The room's events that application services are still owed.
fn passes(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<((String, Seq), Pass)>> {
    let mut passes = Vec::new();
    QUEUE.of(&Global).scan(read, .., Direction::Forward, |row, owed| {
        if let Owed::Event(pass) = owed
            && pass.room == room
        {
            passes.push((row, pass));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(passes)
}

/// How many of the room's events wait for other servers and for application services.
pub(crate) fn count_owed(read: &dyn Snapshot, room: &RoomId) -> Result<usize> {
    Ok(link::count_owed(read, room)? + passes(read, room)?.len())
}

/// In one batch, makes the room unknown, and removes or detaches all that points into it.
pub(crate) async fn retire(hs: &Hs, id: &RoomId) -> Result<()> {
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
        for user in Roster(self.txn).members(self.id)? {
            JOINED_ROOMS.of(&user).delete(self.txn, self.id);
            PEOPLE.of(&Global).delete(self.txn, (&user, self.id));
        }
        for (user, ()) in INVITED_MEMBERS.of(self.id).all(self.txn)? {
            INVITED_ROOMS.of(&user).delete(self.txn, self.id);
        }
        for (row, pass) in passes(self.txn, self.id)? {
            let copy = Owed::Event(Pass { cause: self.copied(pass.cause)?, ..pass });
            QUEUE.of(&Global).put(self.txn, row, &copy);
        }
        INCOMPLETE.of(&Global).delete(self.txn, self.id);
        delayed::forget_room(self)?;
        public::forget_room(self.txn, self.id)?;
        typing::forget_room(self.txn, self.id)?;
        let (env, id) = (self.env, self.id);
        link::detach_room(self.txn, id, |read, event| Ok(RoomData { read, env, id }.event(event)?.json))
    }
}

/// Deletes the rows of a retired room, and has the store give their space back.
pub(crate) async fn erase(hs: &Hs, id: &RoomId) -> Result<()> {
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
        Ok(())
    });
    erased.await?;
    hs.push.forget_room(id);
    Ok(hs.rt.store.reclaim(start, end).await?)
}
