//! Tests of the simulator, and of the homeserver under it.

mod blobs_contract;
mod fixtures;
mod fuzz;
mod seeds;
mod store_contract;
