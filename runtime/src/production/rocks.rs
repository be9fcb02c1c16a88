//! The store on RocksDB.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, Options, ReadOptions,
    WriteBatch, WriteOptions,
};

use super::{
    data_dir::{self, Lock, OpenError, STORE},
    live,
    wal::{self, ADVICE, Acknowledged, Unsynced},
};
use crate::{Batch, Direction, Op, Snapshot, Store, StoreError, Visitor};

struct Database {
    db: DB,
    /// `None` if the store is only read.
    acknowledged: Option<Acknowledged>,
    unsynced: Option<Unsynced>,
    /// Declared after `db`, so that the folder stays locked until RocksDB has closed.
    _lock: Option<Lock>,
}

pub struct RocksStore(Arc<Database>);

impl RocksStore {
    pub fn open(data_dir: &Path, format: u32, cache_bytes: usize) -> Result<Self, OpenError> {
        data_dir::claim(data_dir, format, |lock| Self::open_locked(data_dir, lock, cache_bytes))
    }

    /// Opens a store that is to take [unsynced writes](Store::write_unsynced).
    pub fn open_replica(data_dir: &Path, format: u32, cache_bytes: usize) -> Result<Self, OpenError> {
        let options = chained(options(cache_bytes)).map_err(OpenError::at(data_dir))?;
        data_dir::claim(data_dir, format, |lock| Self::open_with(data_dir, lock, options))
    }

    /// Opens a store whose write-ahead log is damaged, and drops all that follows the damage.
    pub fn salvage(data_dir: &Path, format: u32, cache_bytes: usize) -> Result<Self, OpenError> {
        data_dir::format(data_dir, format)?;
        let path = data_dir.join(STORE);
        let mut options = chained(options(cache_bytes)).map_err(OpenError::at(&path))?;
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        data_dir::claim(data_dir, format, |lock| {
            let db = DB::open(&options, &path).map_err(OpenError::at(&path))?;
            Self::writable(&path, db, lock)
        })
    }

    fn writable(path: &Path, db: DB, lock: Lock) -> Result<Self, OpenError> {
        let acknowledged = Some(Acknowledged::open(path, db.latest_sequence_number())?);
        let unsynced = Some(Unsynced::clear(path)?);
        Ok(Self(Arc::new(Database { db, acknowledged, unsynced, _lock: Some(lock) })))
    }

    /// A name that is drawn when a store is made, and that a restore keeps.
    pub fn identity(&self) -> Result<String, StoreError> {
        Ok(self.0.db.get_db_identity()?.escape_ascii().to_string())
    }

    pub(super) fn open_locked(data_dir: &Path, lock: Lock, cache_bytes: usize) -> Result<Self, OpenError> {
        Self::open_with(data_dir, lock, options(cache_bytes))
    }

    fn open_with(data_dir: &Path, lock: Lock, mut options: Options) -> Result<Self, OpenError> {
        let path = data_dir.join(STORE);
        if Unsynced::is_marked(&path) {
            options = chained(options).map_err(OpenError::at(&path))?;
            options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        } else if let Some(tail) = wal::find_torn_tail(&path)? {
            tail.set_aside(&path)?;
        }
        let db = DB::open(&options, &path).map_err(|error| match error.kind() {
            rocksdb::ErrorKind::Corruption => OpenError::at(&path)(format!("{error}; {ADVICE}")),
            _ => OpenError::at(&path)(error.into_string()),
        })?;
        require_acknowledged(&path, &db, Acknowledged::read(&path)?)?;
        Self::writable(&path, db, lock)
    }

    /// The store as it is now, whether a daemon has it open or not. This changes no file, and refuses writes.
    pub fn read_only(data_dir: &Path, format: u32, cache_bytes: usize) -> Result<Self, OpenError> {
        let found = data_dir::format(data_dir, format)?;
        if found != format {
            return Err(OpenError::at(data_dir)("its format is an earlier one; `weft serve` brings it up to date"));
        }
        let (path, mut options) = (data_dir.join(STORE), options(cache_bytes));
        options.create_if_missing(false);
        // Every table file is kept open, so that it stays readable if the running daemon deletes it.
        options.set_max_open_files(-1);
        let db = live::steadily(&path, || {
            let (acknowledged, mut options) = (Acknowledged::read(&path)?, options.clone());
            if Unsynced::is_marked(&path) || wal::find_torn_tail(&path)?.is_some() {
                options = chained(options).map_err(OpenError::at(&path))?;
                options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
            }
            let db = DB::open_for_read_only(&options, &path, false).map_err(OpenError::at(&path))?;
            require_acknowledged(&path, &db, acknowledged).map(|()| db)
        })?;
        Ok(Self(Arc::new(Database { db, acknowledged: None, unsynced: None, _lock: None })))
    }
}

fn require_acknowledged(path: &Path, db: &DB, acknowledged: u64) -> Result<(), OpenError> {
    if db.latest_sequence_number() < acknowledged {
        return Err(OpenError::at(path)(format!(
            "Corruption: its last acknowledged writes are damaged or gone; {ADVICE}"
        )));
    }
    Ok(())
}

/// Each file of the write-ahead log then states the length of the one before. A power cut can take the unsynced end of one
/// file and leave the next, and RocksDB would replay both.
fn chained(mut options: Options) -> Result<Options, rocksdb::Error> {
    options.get_options_from_string("track_and_verify_wals=true")
}

fn options(cache_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_lru_cache(cache_bytes));
    table.set_bloom_filter(10.0, false);
    // Indexes and filters count against the cache, in parts, so that memory does not grow with the store.
    table.set_cache_index_and_filter_blocks(true);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    // An event repeats most of its neighbours, so a block of several packs far better than a block of few.
    table.set_block_size(16 << 10);
    let mut options = Options::default();
    options.create_if_missing(true);
    // Damage inside the write-ahead log is an error, where RocksDB would take it for the log's end.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_block_based_table_factory(&table);
    // Hashes and signatures are base64, which only an entropy coder shrinks.
    options.set_compression_type(DBCompressionType::Zstd);
    // There are two buffers at most, so they add half of the cache to it.
    options.set_write_buffer_size((cache_bytes / 4).clamp(1 << 20, 64 << 20));
    // The write buffer gets a Bloom filter, because every new event looks up its ID and its transaction ID, which are
    // usually absent.
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options.set_keep_log_file_num(3);
    options
}

impl From<rocksdb::Error> for StoreError {
    fn from(error: rocksdb::Error) -> Self {
        Self(error.into_string())
    }
}

#[async_trait]
impl Store for RocksStore {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        Arc::new(RocksSnapshot::new(self.0.clone(), |database| database.db.snapshot()))
    }

    async fn reclaim(&self, start: bytes::Bytes, end: bytes::Bytes) -> Result<(), StoreError> {
        let database = self.0.clone();
        let compact = move || {
            let mut options = rocksdb::CompactOptions::default();
            options.set_bottommost_level_compaction(rocksdb::BottommostLevelCompaction::Force);
            database.db.flush()?;
            database.db.compact_range_opt(Some(start), Some(end), &options);
            Ok(())
        };
        tokio::task::spawn_blocking(compact).await.map_err(|error| StoreError(error.to_string()))?
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.0.db.write_opt(writes(batch), &options)?;
        // The write is durable whether or not this succeeds.
        if let Some(Err(error)) = self.0.acknowledged.as_ref().map(|it| it.set(self.0.db.latest_sequence_number())) {
            tracing::warn!(%error, "the last acknowledged write could not be noted");
        }
        Ok(())
    }

    async fn write_unsynced(&self, batch: Batch) -> Result<(), StoreError> {
        self.0.unsynced.iter().try_for_each(Unsynced::mark).map_err(|error| StoreError(error.to_string()))?;
        Ok(self.0.db.write(writes(batch))?)
    }
}

fn writes(batch: Batch) -> WriteBatch {
    let mut writes = WriteBatch::default();
    for op in batch {
        match op {
            Op::Put(key, value) => writes.put(key, value),
            Op::Delete(key) => writes.delete(key),
            Op::DeleteRange(start, end) => writes.delete_range(start, end),
        }
    }
    writes
}

type Pinned<'a> = rocksdb::Snapshot<'a>;

self_cell::self_cell!(
    struct RocksSnapshot {
        owner: Arc<Database>,
        #[covariant]
        dependent: Pinned,
    }
);

impl Snapshot for RocksSnapshot {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.borrow_dependent().get(key)?)
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        if start >= end {
            return Ok(());
        }
        let mut options = ReadOptions::default();
        options.set_iterate_lower_bound(start);
        options.set_iterate_upper_bound(end);
        let mut cursor = self.borrow_dependent().raw_iterator_opt(options);
        match direction {
            Direction::Forward => cursor.seek_to_first(),
            Direction::Backward => cursor.seek_to_last(),
        }
        while cursor.item().is_some_and(|(key, value)| visit(key, value)) {
            match direction {
                Direction::Forward => cursor.next(),
                Direction::Backward => cursor.prev(),
            }
        }
        Ok(cursor.status()?)
    }
}
