//! The batches of an import, and its record of how far it has got.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use weft_actors::migrations::FORMAT;
use weft_room::import::Order;
use weft_runtime::{
    Clock,
    production::{Importing, SystemClock},
};
use weft_store::{
    Error,
    db::{Global, Position, Txn, offline},
    imported::{self, LOSSES, PROGRESS},
};

use crate::{
    Job, Progress,
    source::{Db, FromRow, Row},
};

const BATCH_ROWS: u64 = 10_000;
const BATCH_BYTES: usize = 8 << 20;
const BATCH_TIME: Duration = Duration::from_secs(2);
/// RocksDB's block cache. Its write buffers are a quarter as large.
const CACHE_BYTES: usize = 192 << 20;
/// The room between the last number that Synapse stored and the store's own positions. A token can be ahead of the former.
const GAP: u64 = 1 << 32;

/// Numbers that nearly any activity of Synapse changes. The first three become positions.
const COUNTERS: [&str; 10] = [
    "MAX(stream_ordering) FROM events",
    "MAX(stream_id) FROM device_inbox",
    "MAX(id) FROM event_reports",
    "MAX(stream_id) FROM device_lists_stream",
    "MAX(stream_id) FROM receipts_linearized",
    "MAX(stream_id) FROM account_data",
    "MAX(id) FROM access_tokens",
    "MAX(last_seen) FROM devices",
    "COUNT(*) FROM e2e_one_time_keys_json",
    "COUNT(*) FROM local_media_repository",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The version of Weft, and [`COUNTERS`] as they were at the start.
    source: (String, Vec<i64>),
    /// When the import began. Some queries depend on it.
    now_ms: u64,
    /// How many stages are done, and how many rows or rooms of the next.
    stages: usize,
    pub done: u64,
    /// The last event that is in, of the room that is under way.
    pub event: Option<Order>,
    pub brought: BTreeMap<String, u64>,
}

pub struct Run<'a> {
    pub txn: Txn,
    pub folder: Importing,
    pub cursor: Cursor,
    pub now_ms: u64,
    /// After all of Synapse's positions, and before all of the import's.
    pub boundary: Position,
    pub progress: Progress<'a>,
    /// How many stages this process has come to.
    entered: usize,
}

/// A stage that reads one query.
pub struct Stage<'a> {
    /// What its rows are, in the plural.
    pub what: &'a str,
    /// How many of the first columns name a row in a message. They must hold no secret.
    pub named_by: usize,
    /// Its order must be total.
    pub sql: &'a str,
}

/// An offline store does its work at once.
pub fn at_once<T>(write: impl Future<Output = weft_store::Result<T>>) -> Result<T> {
    Ok(write.now_or_never().context("a write to the store had to wait")??)
}

/// Gives back the fault of one row, and passes on any other.
pub fn cause_of_loss(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Err(error) if matches!(error.downcast_ref(), Some(Error::Refused(_))) => Ok(Some(error.to_string())),
        outcome => outcome.map(|()| None),
    }
}

fn source(db: &mut Db) -> Result<(String, Vec<i64>)> {
    let counters = COUNTERS.iter().map(|counter| db.number(&format!("SELECT {counter}"), &[]));
    Ok((env!("CARGO_PKG_VERSION").to_owned(), counters.collect::<Result<_>>()?))
}

impl<'a> Run<'a> {
    pub fn open(job: &Job<'_>, db: &mut Db, progress: Progress<'a>) -> Result<Self> {
        let (source, dir) = (source(db)?, &job.config.data_dir);
        let folder = Importing::open(dir, FORMAT, CACHE_BYTES)?;
        at_once(weft_actors::import::begin(&*folder.store))?;
        let mut txn = offline::begin(&*folder.store);
        let stored =
            PROGRESS.of(&Global).get(&txn, ())?.map(|json| serde_json::from_str::<Cursor>(&json)).transpose()?;
        ensure!(
            stored.as_ref().is_none_or(|stored| stored.source == source),
            "Synapse has run, or Weft has changed, since the import into {} began. Delete that folder, and start again",
            dir.display()
        );
        let boundary = Position(source.1[..3].iter().max().map_or(0, |last| last.max(&0).cast_unsigned()) + GAP);
        weft_store::claim::put_name(&mut txn, &job.config.server_name);
        imported::set_boundary(&mut txn, boundary);
        let cursor = stored.unwrap_or(Cursor { source, now_ms: SystemClock::default().now_ms(), ..Cursor::default() });
        Ok(Self { txn, folder, now_ms: cursor.now_ms, cursor, boundary, progress, entered: 0 })
    }

    /// Makes all that was written durable, with the cursor.
    pub fn commit(&mut self) -> Result<()> {
        self.folder.sync_blobs()?;
        PROGRESS.of(&Global).put(&mut self.txn, (), &serde_json::to_string(&self.cursor)?);
        let txn = std::mem::replace(&mut self.txn, Txn::in_memory());
        at_once(offline::commit(&*self.folder.store, Position(self.boundary.0 + 1), txn))?;
        self.txn = offline::begin(&*self.folder.store);
        Ok(())
    }

    pub fn lose(&mut self, loss: &String) {
        LOSSES.of(&Global).append(&mut self.txn, loss);
    }

    pub fn count(&mut self, what: &str, count: u64) {
        *self.cursor.brought.entry(what.to_owned()).or_default() += count;
    }

    /// Runs the next stage, unless an earlier process finished it.
    pub fn stage(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.entered += 1;
        if self.entered <= self.cursor.stages {
            return Ok(());
        }
        work(self)?;
        (self.cursor.stages, self.cursor.done) = (self.entered, 0);
        self.commit()
    }

    /// Passes over `stages` that have nothing to do. They still count, since a setting may change before an import is resumed.
    pub fn skip(&mut self, stages: usize) -> Result<()> {
        (0..stages).try_for_each(|_| self.stage(|_| Ok(())))
    }

    /// A stage that hands each row to `bring`. A row that is refused must have written nothing.
    pub fn rows<T: FromRow>(
        &mut self,
        db: &mut Db,
        stage: Stage<'_>,
        mut bring: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.runs(db, &stage, 0, &mut |run, rows| {
            rows.into_iter().try_for_each(|row| run.bring(&stage, row, &mut |run, row| bring(run, row.take()?)))
        })
    }

    /// As [`Self::rows`], with the rows that share their first `keys` columns taken together, in one batch.
    pub fn runs(
        &mut self,
        db: &mut Db,
        stage: &Stage<'_>,
        keys: usize,
        bring: &mut dyn FnMut(&mut Self, Vec<Row>) -> Result<()>,
    ) -> Result<()> {
        self.stage(|run| {
            let (mut skipped, mut held) = (run.cursor.done, Vec::<Row>::new());
            let (mut since, mut bytes) = ((Instant::now(), skipped), 0);
            db.each(stage.sql, &[], &mut |row| {
                if skipped > 0 {
                    skipped -= 1;
                    return Ok(());
                }
                if held.first().is_some_and(|first| keys == 0 || first.0[..keys] != row.0[..keys]) {
                    let count = held.len() as u64;
                    bring(run, std::mem::take(&mut held))?;
                    run.cursor.done += count;
                    if run.cursor.done - since.1 >= BATCH_ROWS
                        || bytes >= BATCH_BYTES
                        || since.0.elapsed() >= BATCH_TIME
                    {
                        run.commit()?;
                        (run.progress)(stage.what, run.cursor.done, 0);
                        (since, bytes) = ((Instant::now(), run.cursor.done), 0);
                    }
                }
                bytes += row.bytes();
                held.push(row);
                Ok(())
            })?;
            if held.is_empty() { Ok(()) } else { bring(run, held) }
        })
    }

    /// Counts one row as brought or lists it as lost, by the outcome of `bring`.
    pub fn bring(
        &mut self,
        stage: &Stage<'_>,
        row: Row,
        bring: &mut dyn FnMut(&mut Self, Row) -> Result<()>,
    ) -> Result<()> {
        let name = row.name(stage.named_by);
        match cause_of_loss(bring(self, row))? {
            Some(cause) => self.lose(&format!("{}: {name}: {cause}", stage.what)),
            None => self.count(stage.what, 1),
        }
        Ok(())
    }

    pub fn losses(&self) -> Result<Vec<String>> {
        Ok(LOSSES.of(&Global).all(&self.txn)?.into_iter().map(|(_, loss)| loss).collect())
    }

    /// Leaves a list of any `losses` in the folder, and opens it to the daemon. Gives what was brought.
    pub fn finish(self, db: &mut Db, losses: &[String]) -> Result<BTreeMap<String, u64>> {
        let is_same = source(db)? == self.cursor.source;
        ensure!(is_same, "Synapse has run during the import. Stop it, delete data_dir, and start again");
        self.folder.finish(&String::from_iter(
            losses.iter().map(|loss| format!("{}\n", loss.replace(char::is_control, " "))),
        ))?;
        Ok(self.cursor.brought)
    }
}
