//! Room state worked out the slow, obvious way: whole maps, and full `ruma-state-res` at every merge.
//!
//! It shares no code with `weft-actors`, so that the two can't be wrong together.

mod event;
mod room;

pub use room::{Room, State};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    fn from(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
