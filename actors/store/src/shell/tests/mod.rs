//! The shells on real threads and RocksDB.

mod registry;
mod workers;
