//! Tests of real `weft` processes, on RocksDB and over loopback.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests drive real processes")]

mod support;

mod aliases;
mod checks_on_receipt;
mod profiles;
mod two_servers;
