//! The threads that a user has subscribed to or unsubscribed from (MSC4306), and the order of those changes (MSC4308).

use std::ops::Range;

use http::StatusCode;
use ruma::{EventId, OwnedEventId, OwnedRoomId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use weft_room::{LogPos, RoomView, Viewer};
use weft_store::{
    Error, Result,
    db::{Direction, Notice, Position, Seq, Snapshot, Stamped, Table, Tracked, Txn},
    plants::planted,
    report::ensure,
};

use crate::AccountLayer;

/// A room, and the root of a thread in it.
pub type Thread = (OwnedRoomId, OwnedEventId);

const SUBSCRIPTIONS: Table<UserId, Thread, Stamped<Subscription>> = Table::new("threads");
const CHANGES: Table<UserId, Seq, Thread> = Table::new("thread_changes");
const COUNT: Table<UserId, (), u64> = Table::new("thread_count");
/// When a subscription in each room last changed.
const ROOMS: Table<UserId, OwnedRoomId, Stamped<()>> = Table::new("thread_rooms");
const FIRST_USED: Table<UserId, (), Stamped<()>> = Table::new("threads_first_used");

/// Apps subscribe unasked, so a refusal would leave a user stuck. Past this many, the oldest change is forgotten.
const MAX_THREADS: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subscription {
    Manual,
    Automatic,
    /// With where the room's log ended then. Only a later event can subscribe the user automatically.
    Ended(LogPos),
}

impl Subscription {
    /// `None` if it has ended.
    pub fn is_automatic(self) -> Option<bool> {
        (!matches!(self, Self::Ended(_))).then_some(self == Self::Automatic)
    }
}

/// When the user first subscribed or unsubscribed. Until then, the push rules for threads do not apply to them, so
/// that someone whose apps know no subscriptions is notified of replies.
pub fn first_used(read: &dyn Snapshot, user: &UserId) -> Result<Option<Position>> {
    FIRST_USED.of(user).written_at(read, ())
}

/// When one of the user's subscriptions in `room` last changed.
pub fn changed_at(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<Option<Position>> {
    ROOMS.of(user).written_at(read, room)
}

fn stored(read: &dyn Snapshot, user: &UserId, room: &RoomId, root: &EventId) -> Result<Option<Subscription>> {
    Ok(SUBSCRIPTIONS.of(user).get(read, (room, root))?.map(|row| row.value))
}

pub fn is_subscribed(read: &dyn Snapshot, user: &UserId, room: &RoomId, root: &EventId) -> Result<bool> {
    Ok(stored(read, user, room, root)?.and_then(Subscription::is_automatic).is_some())
}

/// Whether the viewer's subscription is automatic. Refuses if they have none.
pub fn get(hs: &AccountLayer, viewer: &Viewer, (room, root): &Thread) -> Result<bool> {
    RoomView::open_for_event(hs, viewer, room)?.require_thread(root)?;
    let subscription = stored(&hs.reader(), &viewer.user, room, root)?.and_then(Subscription::is_automatic);
    subscription.ok_or_else(|| Error::not_found("You are not subscribed to that thread."))
}

/// With a `cause`, which is a reply in the thread, the subscription is automatic.
pub async fn subscribe(hs: &AccountLayer, viewer: &Viewer, thread: Thread, cause: Option<OwnedEventId>) -> Result<()> {
    let cause = {
        let view = RoomView::open_for_event(hs, viewer, &thread.0)?;
        view.require_thread(&thread.1)?;
        let outside =
            || Error::bad_request("IO.ELEMENT.MSC4306.M_NOT_IN_THREAD".into(), "That is no reply in the thread.");
        cause.map(|cause| view.place_in_thread(&thread.1, &cause)?.ok_or_else(outside)).transpose()?
    };
    let turn = hs.user(&viewer.user, move |txn, user| match (cause, stored(txn, user, &thread.0, &thread.1)?) {
        (None, _) => put(txn, user, &thread, Subscription::Manual),
        (Some(_), Some(Subscription::Manual)) => Ok(()),
        (Some(cause), Some(Subscription::Ended(end))) if cause < end && !planted!("old_reply_resubscribes") => {
            let code = "IO.ELEMENT.MSC4306.M_CONFLICTING_UNSUBSCRIPTION".into();
            Err(Error::refuse(StatusCode::CONFLICT, code, "You have unsubscribed since that reply."))
        }
        (Some(_), _) => put(txn, user, &thread, Subscription::Automatic),
    });
    turn.await
}

pub async fn unsubscribe(hs: &AccountLayer, viewer: &Viewer, thread: Thread) -> Result<()> {
    let end = {
        let view = RoomView::open_for_event(hs, viewer, &thread.0)?;
        view.require_thread(&thread.1).map(|()| view.reach().end)?
    };
    hs.user(&viewer.user, move |txn, user| put(txn, user, &thread, Subscription::Ended(end))).await
}

/// It must be called in the user's turn.
pub fn put(txn: &mut Txn, user: &UserId, thread: &Thread, new: Subscription) -> Result<()> {
    let old = stored(txn, user, &thread.0, &thread.1)?;
    if old == Some(new) {
        return Ok(());
    }
    if old.is_none() {
        make_room(txn, user)?;
    }
    Tracked { rows: SUBSCRIPTIONS.of(user), log: CHANGES.of(user) }.put(txn, thread, &new)?;
    note_change(txn, user, &thread.0);
    if FIRST_USED.of(user).get(txn, ())?.is_none() {
        FIRST_USED.of(user).stamp(txn, (), &());
        txn.notify(Notice::PushRules(user.to_owned()));
    }
    Ok(())
}

fn note_change(txn: &mut Txn, user: &UserId, room: &RoomId) {
    ROOMS.of(user).stamp(txn, room, &());
    txn.notify(Notice::User { user: user.to_owned(), room: Some(room.to_owned()) });
}

/// Counts one more row.
fn make_room(txn: &mut Txn, user: &UserId) -> Result<()> {
    let count = COUNT.of(user).get(txn, ())?.unwrap_or(0);
    if count >= MAX_THREADS
        && let Some((seq, (room, root))) = CHANGES.of(user).first(txn, ..)?
    {
        CHANGES.of(user).delete(txn, seq);
        SUBSCRIPTIONS.of(user).delete(txn, (&room, root));
        note_change(txn, user, &room);
    } else {
        COUNT.of(user).put(txn, (), &(count + 1));
    }
    Ok(())
}

/// The latest change of each thread that lies in `range`, the newest `limit` of them, newest first.
pub fn changes(
    read: &dyn Snapshot,
    user: &UserId,
    range: Range<Seq>,
    limit: usize,
) -> Result<Vec<(Seq, Thread, Subscription)>> {
    let log = CHANGES.of(user);
    // The row cache can answer this, since it names no position.
    if range.is_empty() || log.last(read, ..)?.is_none_or(|(last, _)| last < range.start) {
        return Ok(Vec::new());
    }
    let with_value = |(seq, thread)| SUBSCRIPTIONS.of(user).require(read, &thread).map(|row| (seq, thread, row.value));
    log.range(read, range, Direction::Backward, limit)?.into_iter().map(with_value).collect()
}

/// For a room that is being deleted.
pub async fn forget_room(hs: &AccountLayer, user: &UserId, room: OwnedRoomId) -> Result<()> {
    if changed_at(&hs.reader(), user, &room)?.is_none() {
        return Ok(());
    }
    let turn = hs.user(user, move |txn, user| {
        let (gone, kept): (Vec<_>, Vec<_>) =
            CHANGES.of(user).all(txn)?.into_iter().partition(|(_, (of, _))| *of == room);
        for (seq, thread) in gone {
            CHANGES.of(user).delete(txn, seq);
            SUBSCRIPTIONS.of(user).delete(txn, thread);
        }
        COUNT.of(user).put(txn, (), &(kept.len() as u64));
        ROOMS.of(user).delete(txn, room);
        Ok(())
    });
    turn.await
}

pub(crate) fn forget_all(txn: &mut Txn, user: &UserId) -> Result<()> {
    SUBSCRIPTIONS.of(user).clear(txn)?;
    CHANGES.of(user).clear(txn)?;
    ROOMS.of(user).clear(txn)?;
    COUNT.of(user).clear(txn)?;
    FIRST_USED.of(user).clear(txn)
}

/// Checks that the log of changes names each subscription once, and that they are counted.
pub fn check(read: &dyn Snapshot, user: &UserId) -> Result<()> {
    let mut logged =
        Vec::from_iter(CHANGES.of(user).all(read)?.into_iter().map(|(seq, thread)| (thread, seq.position)));
    logged.sort();
    ensure(COUNT.of(user).get(read, ())?.unwrap_or(0) == logged.len() as u64, "its threads are miscounted")?;
    let stored = SUBSCRIPTIONS.of(user).all(read)?.into_iter().map(|(thread, row)| (thread, row.at));
    ensure(stored.eq(logged), "its threads differ from their log of changes")
}

weft_store::catalog!(SUBSCRIPTIONS, CHANGES, COUNT, ROOMS, FIRST_USED);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::alice;

    #[test]
    fn past_the_limit_the_thread_that_changed_longest_ago_is_forgotten() {
        let txn = &mut Txn::in_memory();
        let thread =
            |number: u64| -> Thread { ("!r:a.test".try_into().unwrap(), format!("${number}").try_into().unwrap()) };
        for (position, number) in (1..).zip(0..MAX_THREADS) {
            put(txn, alice(), &thread(number), Subscription::Automatic).unwrap();
            txn.keep(Position(position));
        }
        for (position, number) in (MAX_THREADS + 1..).zip([0, MAX_THREADS]) {
            put(txn, alice(), &thread(number), Subscription::Manual).unwrap();
            txn.keep(Position(position));
        }
        let held =
            [0, 1, 2, MAX_THREADS].map(thread).map(|(room, root)| is_subscribed(txn, alice(), &room, &root).unwrap());
        assert_eq!(held, [true, false, true, true]);
        check(txn, alice()).unwrap();
    }
}
