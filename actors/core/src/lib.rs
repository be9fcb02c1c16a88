//! The room core. A `Room` exists for one turn, never waits, and is the only writer of its rows and of its local members'
//! standings. Everything else that follows from an event is done by the `Features` that the top layer supplies.
//!
//! Its tables are public for the views in `weft-room`. No other crate of the daemon depends on this one.

pub mod inspect;
pub mod log;
