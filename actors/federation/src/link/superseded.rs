//! Thinning the outbox of a server that is down, so that it holds one status per topic.

use std::ops::Bound;

use ruma::ServerName;
use weft_store::{
    Result, StoreLayer,
    db::{Direction, Seq, Table},
};

use super::outbox::{OUTBOX, Owed};

/// The newest row on each topic that a sweep has seen. It may have been delivered since.
const LATEST: Table<ServerName, String, Seq> = Table::new("outbox_latest");
const ROWS_AT_ONCE: usize = 200;

/// Deletes what the rows after `swept` supersede, and gives the last of those rows. Only the server's link calls this.
pub(super) async fn sweep(hs: &StoreLayer, server: &ServerName, mut swept: Seq) -> Result<Seq> {
    let (outbox, latest) = (OUTBOX.of(server), LATEST.of(server));
    loop {
        let unseen = (Bound::Excluded(swept), Bound::Unbounded);
        let rows = outbox.range(&hs.reader(), unseen, Direction::Forward, ROWS_AT_ONCE)?;
        let statuses: Vec<_> = rows
            .iter()
            .filter_map(|(row, owed)| if let Owed::Status { topic, .. } = owed { Some((row, topic)) } else { None })
            .collect();
        if !statuses.is_empty() {
            let thinned = hs.db.write(|txn| {
                for (row, topic) in statuses {
                    if let Some(older) = latest.get(txn, topic)?.filter(|older| older < row) {
                        outbox.delete(txn, older);
                    }
                    latest.put(txn, topic, row);
                }
                Ok(())
            });
            thinned.await?;
        }
        swept = rows.last().map_or(swept, |(row, _)| *row);
        if rows.len() < ROWS_AT_ONCE {
            return Ok(swept);
        }
    }
}

weft_store::catalog!(LATEST);
