//! Tests of real `weft` processes, on RocksDB and over loopback.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests drive real processes")]

mod support;

mod accounts;
mod admin;
mod appservices;
mod cluster;
mod credentials;
mod encryption;
mod federation;
mod media;
mod operating;
mod profiles;
mod push;
mod robustness;
mod rooms;
mod sign_in;
mod sync;
mod torture;
