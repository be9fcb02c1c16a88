//! Subscriptions to threads. An unsubscription names a place in a log, so these come after the rooms.

use anyhow::Result;
use ruma::{OwnedEventId, OwnedRoomId, OwnedUserId};
use weft_accounts::account_data::threads::{self, Subscription};
use weft_room::import::place_after_stream;

use crate::{
    run::{Run, Stage},
    source::Db,
};

pub fn import(run: &mut Run<'_>, db: &mut Db) -> Result<()> {
    if !db.has("thread_subscriptions", "user_id")? {
        return run.skip(1);
    }
    let ended = "unsubscribed_at_stream_ordering";
    let ended = if db.has("thread_subscriptions", ended)? { ended } else { "NULL" };
    let sql = &format!(
        "SELECT user_id, room_id, event_id, subscribed, automatic, {ended} FROM thread_subscriptions ORDER BY stream_id"
    );
    type Row = (OwnedUserId, OwnedRoomId, OwnedEventId, bool, bool, Option<i64>);
    run.rows(db, Stage { what: "subscriptions to threads", named_by: 3, sql }, |run, row: Row| {
        let (user, room, root, subscribed, automatic, ended) = row;
        let subscription = match (subscribed, automatic) {
            (true, true) => Subscription::Automatic,
            (true, false) => Subscription::Manual,
            (false, _) => Subscription::Ended(place_after_stream(&run.txn, &room, ended.unwrap_or(i64::MAX))?),
        };
        Ok(threads::put(&mut run.txn, &user, &(room, root), subscription)?)
    })
}
