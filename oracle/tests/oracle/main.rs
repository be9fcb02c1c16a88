//! The daemon's room core, held against the oracle.

mod coverage;
mod paths;
mod properties;
mod replay;
