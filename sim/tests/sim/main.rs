//! Tests of the simulator, and of the homeserver under it.

mod acts;
mod blobs_contract;
mod cluster;
mod command;
mod conformance;
mod fixtures;
mod fuzz;
mod hub;
mod isolation;
mod layers;
mod links;
mod media;
mod plans;
mod seeds;
mod store_contract;
