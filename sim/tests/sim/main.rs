//! Tests of the simulator, and of the homeserver under it.

mod fixtures;
mod blobs_contract;
mod seeds;
mod store_contract;
