//! Room state worked out the slow, obvious way: whole maps, ruma's rules, and full resolution at every merge.
//!
//! It shares no code with `weft-actors`, so that the two can't be wrong together.

pub mod account;
mod author;
mod dag;
mod event;
pub mod generate;
pub mod model;
mod resolve;
mod resolve_v1;
mod room;
mod rules;

use ruma::{RoomVersionId, room_version_rules::RoomVersionRules};

pub use author::{Act, Author};
pub use dag::{Dag, Vertex};
pub use event::{citations, cited_ids};
pub use room::{Room, State};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

fn rules(version: &RoomVersionId) -> Result<RoomVersionRules, Error> {
    version.rules().ok_or_else(|| Error(format!("room version {version} is not known")))
}

impl Error {
    fn from(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
