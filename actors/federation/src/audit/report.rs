//! What an audit found, as the admin API and `weft room audit -o json` give it.

use ruma::{OwnedEventId, OwnedRoomId, OwnedServerName, ServerName};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Audit {
    pub room_id: OwnedRoomId,
    /// Whether the members are still being fetched after a join.
    pub partial_state: bool,
    /// How many events wait for a key or for their history.
    pub waiting: u32,
    pub repair: Option<Repair>,
    pub servers: Vec<Comparison>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Repair {
    /// Events that were stored.
    pub fetched: u32,
    /// Events that were rejected, and no longer are.
    pub accepted: usize,
    /// Slots of the current state that hold something else now.
    pub changed: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub server: OwnedServerName,
    /// Why it could not be asked.
    pub error: Option<String>,
    /// Its forward extremities.
    pub latest: Vec<OwnedEventId>,
    pub differences: Vec<Difference>,
    /// How many more there are.
    pub unlisted: usize,
}

impl Comparison {
    pub(super) fn with(server: &ServerName) -> Self {
        Self { server: server.to_owned(), error: None, latest: Vec::new(), differences: Vec::new(), unlisted: 0 }
    }
}

/// A slot of the state. With no `kind`, it is an event of theirs that fills none, or that they do not give.
#[derive(Debug, Serialize, Deserialize)]
pub struct Difference {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub state_key: Option<String>,
    pub ours: Option<OwnedEventId>,
    pub theirs: Option<OwnedEventId>,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Reason {
    /// We lack their event.
    Lacking,
    /// Their event is kept until a key of `server` can be had.
    AwaitsKey {
        server: OwnedServerName,
    },
    /// Their event is kept until the events that it cites can be had.
    AwaitsHistory,
    /// We rejected their event, because of `cause`: itself, or one in its auth chain. With no `rule`, that passes now.
    Rejected {
        cause: OwnedEventId,
        rule: Option<String>,
    },
    SoftFailed {
        rule: Option<String>,
    },
    /// We have their event and allow it, but a state that we were given came without it.
    LeftOut,
    /// We agree as far as they have got, and ours came later.
    Behind,
    /// They lack our event or rejected it, though they have gone past it.
    TheyLack,
    /// The two are on branches that one side has not merged yet.
    Fork,
    /// Both sides have both events, and come to different states after the same history.
    Diverged,
}
