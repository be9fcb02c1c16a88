//! Tests of the log that a cluster's nodes share, and of scripts on a simulated cluster.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "one of the logs is a real process")]

mod log_contract;
#[path = "../../../server/tests/server/support/postgres.rs"]
#[expect(dead_code, reason = "the tests of the daemon use the rest")]
mod postgres;
mod scripts;
