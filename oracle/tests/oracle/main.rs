//! The daemon's room core, held against the oracle.

mod coverage;
mod explanations;
mod paths;
mod properties;
mod replay;
