//! The daemon among other servers.

mod audit;
mod backfill;
mod checks_on_receipt;
mod dead_servers;
mod federation_reads;
mod first_versions;
mod fork_injection;
mod gaps;
mod handshakes;
mod hub;
mod incomplete;
mod links;
pub(crate) mod network;
mod odd_answers;
mod odd_events;
mod peers_word;
mod policy_servers;
mod server_keys;
mod two_servers;
