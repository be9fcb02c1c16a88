//! The daemon's room core, held against the oracle.

mod coverage;
mod explanations;
mod first_version;
mod paths;
mod properties;
mod replay;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
