//! Pruning the logs of device changes. A client is only told who has changed, so a user's later change stands for
//! their earlier ones, however old the client's token is. Joins and leaves stay, as their events do.

use std::collections::BTreeSet;

use ruma::{OwnedUserId, RoomId, UserId};
use weft_store::{
    Result, StoreLayer,
    db::{Direction, Position, Seq, Snapshot, Txn},
};

use super::device_lists::{News, OWN_NEWS, ROOM_NEWS};

const ROWS_AT_ONCE: usize = 1000;

/// Walks a log back from `upto`. `page` gives the rows before a place, each with the user who changed, if that is its news.
async fn prune(
    hs: &StoreLayer,
    upto: Position,
    page: impl Fn(&dyn Snapshot, Seq) -> Result<Vec<(Seq, Option<OwnedUserId>)>>,
    delete: impl Fn(&mut Txn, Seq),
) -> Result<()> {
    let (mut seen, mut before) = (BTreeSet::new(), Seq::after(upto));
    loop {
        let rows = page(&hs.reader(), before)?;
        let Some((last, _)) = rows.last() else { return Ok(()) };
        before = *last;
        let mut outdated = Vec::new();
        for (row, user) in rows {
            outdated.extend(user.is_some_and(|user| !seen.insert(user)).then_some(row));
        }
        if outdated.is_empty() {
            tokio::task::yield_now().await;
            continue;
        }
        let deleted = hs.db.write(|txn| {
            outdated.iter().for_each(|row| delete(txn, *row));
            Ok(())
        });
        deleted.await?;
    }
}

/// Leaves alone what came after `upto`, so that `/keys/changes` is exact between tokens from then on.
pub async fn prune_room(hs: &StoreLayer, room: &RoomId, upto: Position) -> Result<()> {
    let page = |read: &dyn Snapshot, before: Seq| {
        let rows = ROOM_NEWS.of(room).range(read, ..before, Direction::Backward, ROWS_AT_ONCE)?.into_iter();
        Ok(rows.map(|(row, (news, user))| (row, (news == News::Changed).then_some(user))).collect())
    };
    prune(hs, upto, page, |txn, row| ROOM_NEWS.of(room).delete(txn, row)).await
}

/// As [`prune_room`], for what one user alone is told.
pub async fn prune_user(hs: &StoreLayer, user: &UserId, upto: Position) -> Result<()> {
    let page = |read: &dyn Snapshot, before: Seq| {
        let rows = OWN_NEWS.of(user).range(read, ..before, Direction::Backward, ROWS_AT_ONCE)?.into_iter();
        Ok(rows.map(|(row, about)| (row, Some(about))).collect())
    };
    prune(hs, upto, page, |txn, row| OWN_NEWS.of(user).delete(txn, row)).await
}
