//! Tests of real `weft` processes, on RocksDB and over loopback.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "these tests drive real processes")]

mod support;

mod accounts;
mod admin;
mod aliases;
mod appservices;
mod audit;
mod backfill;
mod bad_input;
mod bad_requests;
mod calls;
mod checks_on_receipt;
mod config;
mod credentials;
mod data_dir;
mod dead_servers;
mod doctor;
mod encryption;
mod federation_reads;
mod fork_injection;
mod gaps;
mod growth;
mod handshakes;
mod hub;
mod incomplete;
mod inspection;
mod install;
mod invitations;
mod keep;
mod kept_store;
mod kill;
mod limits;
mod links;
mod media;
mod monitoring;
mod network;
mod odd_answers;
mod odd_content;
mod odd_events;
mod peers_word;
mod policy_servers;
mod profiles;
mod push;
mod relations;
mod room_life;
mod search;
mod server_keys;
mod server_notices;
mod spaces;
mod sync;
mod torture;
mod two_servers;
mod upgrades;
