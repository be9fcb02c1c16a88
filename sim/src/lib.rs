//! Whole Weft servers under a seeded, replayable simulation.
//!
//! [`cluster`] starts servers under turmoil, through the function that the daemon starts with, and hands a script
//! their HTTP and their faults. A seed draws a [`Plan`], and [`run`] is the script that plays one and checks the
//! outcome from outside. `docs/internals/simulation.md` is the manual.

mod check;
pub mod cluster;
pub mod conformance;
pub mod dag;
pub mod explore;
pub mod fixtures;
mod guide;
mod journal;
mod marks;
pub mod page;
mod pdu;
mod plan;
mod play;
mod probe;
mod report;
pub mod runtime;
mod shrink;

pub use journal::Journal;
pub use marks::Marks;
pub use plan::{Act, Part, Plan, Profile, Step, World};
pub use play::{Options, run};
pub use report::{Checker, Difference, Report, Status, Violation};
pub use shrink::shrink;
