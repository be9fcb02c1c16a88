//! Writing to a store that no homeserver runs on, and bringing one of an earlier format up to date.

use bytes::Bytes;
use weft_runtime::{Op, Snapshot, Store};

use super::{
    committer::{position_of, position_op},
    key::Position,
    txn::{Pending, Txn},
};
use crate::error::{Error, Result};

/// Does a bounded part of a migration, from a cursor that starts empty. Gives the next cursor, or `None` at the end.
pub type Step<'a> = &'a (dyn Fn(&mut Txn, &[u8]) -> Result<Option<Vec<u8>>> + Sync);

/// How many steps are done, and the cursor of the next. Without it, none are.
const MIGRATED_KEY: &[u8] = b"\0migrated";

/// Runs one turn and makes it durable, as the batch after the last or at `earliest`.
pub async fn write<T>(store: &dyn Store, earliest: Position, decide: impl FnOnce(&mut Txn) -> Result<T>) -> Result<T> {
    let mut txn = begin(store);
    let value = decide(&mut txn)?;
    commit(store, earliest, txn).await.map(|()| value)
}

/// The two halves of [`write`]. Nothing else may write between them.
pub fn begin(store: &dyn Store) -> Txn {
    Txn::new(store.snapshot(), Pending::new())
}

pub async fn commit(store: &dyn Store, earliest: Position, mut txn: Txn) -> Result<()> {
    let position = earliest.max(Position(position_of(&txn)?.0 + 1));
    let mut batch = txn.keep(position);
    batch.push(position_op(position));
    Ok(store.write(batch).await?)
}

pub fn migrated(read: &dyn Snapshot) -> Result<(usize, Vec<u8>)> {
    let stored = read.get(MIGRATED_KEY)?.map(|bytes| postcard::from_bytes(&bytes));
    Ok(stored.transpose().map_err(Error::invariant)?.unwrap_or_default())
}

fn record(done: usize, cursor: &[u8]) -> Result<Vec<u8>> {
    postcard::to_stdvec(&(done, cursor)).map_err(Error::invariant)
}

/// Each part of the work is one batch with the cursor after it, so a crash repeats nothing and skips nothing.
pub async fn run(store: &dyn Store, steps: &[Step<'_>]) -> Result<()> {
    if !steps.is_empty() && position_of(&*store.snapshot())? == Position(0) {
        store.write(vec![Op::Put(Bytes::from_static(MIGRATED_KEY), record(steps.len(), &[])?.into())]).await?;
    }
    for part in 0_u64.. {
        let (done, cursor) = migrated(&*store.snapshot())?;
        let Some(step) = steps.get(done) else { break };
        if part % 100 == 0 {
            tracing::info!(part, "migrating the store, in step {} of {}", done + 1, steps.len());
        }
        let written = write(store, Position(0), |txn| {
            let next = step(txn, &cursor)?;
            txn.set(
                MIGRATED_KEY.to_vec(),
                Some(record(done + usize::from(next.is_none()), &next.unwrap_or_default())?),
            );
            Ok(())
        });
        written.await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicIsize, Ordering},
    };

    use weft_runtime::{Batch, StoreError, production::RocksStore};

    use super::*;
    use crate::db::Direction;
    use crate::db::key::Global;
    use crate::db::table::Table;

    const NUMBERS: Table<Global, [u8; 1], u32> = Table::new("numbers");

    /// Changes three rows at a time, in a way that shows if it is done twice.
    fn change<const TIMES: u32, const PLUS: u32>(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
        let from = [cursor.first().copied().unwrap_or(0)];
        let rows = NUMBERS.of(&Global).range(txn, from.., Direction::Forward, 3)?;
        rows.iter().for_each(|(key, value)| NUMBERS.of(&Global).put(txn, key, &(value * TIMES + PLUS)));
        Ok(rows.last().map(|([key], _)| vec![key + 1]))
    }
    const TWO_STEPS: &[Step] = &[&change::<2, 0>, &change::<1, 7>];

    /// Stops just after some write, which is durable but is not acknowledged.
    struct Crashing(RocksStore, AtomicIsize);

    #[async_trait::async_trait]
    impl Store for Crashing {
        fn snapshot(&self) -> Arc<dyn Snapshot> {
            self.0.snapshot()
        }

        async fn write(&self, batch: Batch) -> Result<(), StoreError> {
            self.0.write(batch).await?;
            if self.1.fetch_sub(1, Ordering::Relaxed) > 0 { Ok(()) } else { Err(StoreError("crash".to_owned())) }
        }
    }

    async fn fill(store: &dyn Store) {
        let rows = |txn: &mut Txn| {
            (0..10).for_each(|number| NUMBERS.of(&Global).put(txn, [number], &number.into()));
            Ok(())
        };
        write(store, Position(0), rows).await.unwrap();
    }

    fn values(store: &dyn Store) -> Vec<u32> {
        NUMBERS.of(&Global).all(&*store.snapshot()).unwrap().into_iter().map(|(_, value)| value).collect()
    }

    #[tokio::test]
    async fn a_migration_resumes_after_a_crash_at_any_write() {
        for writes in 0..10 {
            let folder = tempfile::tempdir().unwrap();
            let open = |format| RocksStore::open(folder.path(), format, 1 << 20);
            fill(&open(1).unwrap()).await;
            run(&Crashing(open(3).unwrap(), AtomicIsize::new(writes)), TWO_STEPS).await.unwrap_err();
            assert!(open(1).is_err(), "an older weft must stay out");
            let store = open(3).unwrap();
            run(&store, TWO_STEPS).await.unwrap();
            assert_eq!(values(&store), Vec::from_iter((0..10).map(|number| number * 2 + 7)), "after {writes} writes");
        }
    }

    #[tokio::test]
    async fn a_new_store_is_never_migrated() {
        let folder = tempfile::tempdir().unwrap();
        let store = RocksStore::open(folder.path(), 3, 1 << 20).unwrap();
        run(&store, TWO_STEPS).await.unwrap();
        fill(&store).await;
        run(&store, TWO_STEPS).await.unwrap();
        assert_eq!(values(&store), Vec::from_iter(0..10));
    }
}
