//! Whole Weft servers under a seeded, replayable simulation.
//!
//! A seed draws a [`Plan`]. [`run`] starts the plan's servers under turmoil, through the function that the daemon
//! starts with, plays the plan at them over HTTP, and checks the outcome from outside.

mod check;
mod client;
pub mod dag;
mod driver;
pub mod fixtures;
mod journal;
mod plan;
pub mod runtime;
mod world;

pub use journal::{Journal, Report, Status};
pub use plan::Plan;
pub use world::run;
