//! The steps of a plan: what users do, and what goes wrong.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Act;
use crate::runtime::Traffic;

/// How a browser is signed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Password,
    Provider,
    /// With a password that was set through a link in a mail.
    Mail,
}

/// How a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Revocation,
    /// An old refresh token is used again.
    Reuse,
    AccountPage,
}

/// Each server has one user of each role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Has power 100, and no step takes that or their membership away.
    Admin,
    /// Starts with power 50, and on a home server starts as a member.
    Bob,
    /// Starts outside, with no power.
    Carol,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Admin, Self::Bob, Self::Carol];

    pub fn name(self) -> &'static str {
        ["admin", "bob", "carol"][self as usize]
    }
}

/// A user as a plan names them: `bob2` is `@bob:hs2.test`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Person {
    pub server: usize,
    pub role: Role,
}

impl Person {
    pub fn admin(server: usize) -> Self {
        Self { server, role: Role::Admin }
    }

    pub fn all(servers: usize) -> impl Iterator<Item = Self> {
        (0..servers).flat_map(|server| Role::ALL.map(|role| Self { server, role }))
    }

    pub fn id(self) -> String {
        format!("@{}:{}", self.role.name(), crate::cluster::server_name(self.server))
    }
}

impl fmt::Display for Person {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.role.name(), self.server)
    }
}

impl From<Person> for String {
    fn from(person: Person) -> Self {
        person.to_string()
    }
}

impl TryFrom<String> for Person {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let named = |role: Role| Some(Self { server: name.strip_prefix(role.name())?.parse().ok()?, role });
        let person = Role::ALL.into_iter().find_map(named);
        person.ok_or_else(|| format!("`{name}` is no user: write admin, bob or carol, and a server's number"))
    }
}

/// What the rogue server sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lie {
    /// A valid message on a parent from long ago.
    StaleParents,
    BadSignature,
    /// A valid message whose content was changed after signing.
    AlteredContent,
    /// A state event that its sender has no power for.
    ForbiddenEvent,
    /// A message across a gap, with a state for the gap that holds a forbidden event.
    FalseState,
    /// A message across a gap, and then from inside the gap a state event that has been replaced. It needs power.
    Latecomer,
}

/// What Synapse takes, though the spec does not. The rogue server sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Oddity {
    /// Power levels with a mistyped user ID. It needs power.
    MistypedUser,
    /// Power levels with a level that is a string, or before version 6 a float. It needs power, and a version below 10.
    LooseLevel,
    /// Its own membership, with null for a name and an avatar.
    NullProfile,
    /// Public join rules that allow null. It needs power.
    NullAllow,
    /// A message with a float in it. It needs a version below 6.
    Float,
}

fn one() -> u32 {
    1
}

fn is_one(times: &u32) -> bool {
    *times == 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A step about a room that does not exist, or an event that was not sent, does nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub enum Step {
    Say { user: Person, room: usize, #[serde(default = "one", skip_serializing_if = "is_one")] times: u32 },
    SetState { user: Person, room: usize, #[serde(rename = "type")] kind: String, text: String },
    SetPower { user: Person, room: usize, target: Person, level: u8 },
    SetJoinRule { user: Person, room: usize, rule: String },
    SetVisibility { user: Person, room: usize, visibility: String },
    SetAcl { user: Person, room: usize },
    SetEncryption { user: Person, room: usize },
    Rename { user: Person, room: usize, text: String },
    Join { user: Person, room: usize },
    /// Joins, through `via` first. Then at once speaks, and asks for the members and the state.
    Arrive { user: Person, room: usize, via: usize },
    Knock { user: Person, room: usize },
    Leave { user: Person, room: usize },
    Invite { user: Person, room: usize, target: Person },
    Kick { user: Person, room: usize, target: Person },
    Ban { user: Person, room: usize, target: Person },
    Unban { user: Person, room: usize, target: Person },
    /// These three are aimed at the latest message of `target`.
    Redact { user: Person, room: usize, target: Person },
    React { user: Person, room: usize, target: Person },
    MarkRead { user: Person, room: usize, target: Person },
    Type { user: Person, room: usize },
    /// Pages back and reads the state, member or not.
    Read { user: Person, room: usize },
    /// `user` asks for a profile field and an alias that `target` sets, and for the public rooms of their server.
    LookUp { user: Person, room: usize, target: Person },
    SayLater { user: Person, room: usize, ms: u64 },
    /// The successor becomes room number `into`.
    Upgrade { user: Person, room: usize, version: u32, into: usize },
    /// Names a hub and its successors, or with none ends hub mode.
    Charter { user: Person, room: usize, hubs: Vec<usize> },

    ToDevice { user: Person, target: Person, #[serde(default = "one", skip_serializing_if = "is_one")] times: u32 },
    UploadKeys { user: Person },
    ClaimKey { user: Person, target: Person, #[serde(default = "one", skip_serializing_if = "is_one")] times: u32 },
    AddDevice { user: Person },
    RemoveDevice { user: Person },
    /// `target` downloads what `user` uploads.
    ShareFile { user: Person, target: Person },

    Partition {
        side: Vec<usize>,
        #[serde(default, skip_serializing_if = "is_default")] one_way: bool,
        #[serde(default, skip_serializing_if = "is_default")] reset: bool,
    },
    /// Partitions and heals `times` over, `ms` each way, while the next steps go on.
    Flap { side: Vec<usize>, times: u32, ms: u64 },
    Heal {},
    Delay { server: usize, ms: u64 },
    CutRequests { server: usize, of: Traffic, times: u32 },
    LoseReplies { server: usize, of: Traffic, times: u32 },
    /// Stays down for `ms`.
    Crash { server: usize, #[serde(default, skip_serializing_if = "is_default")] in_write: u32, ms: u64 },
    /// Users of its own do `act`, and the server crashes in the write with the number `in_write`.
    Interrupt { server: usize, act: Act, in_write: u32 },
    /// A user of its own has their content erased, and then one of `via` joins their room.
    Erase { server: usize, via: usize },
    /// A user of its own signs in twice through OAuth 2.0 and ends one session, and then the server crashes. The provider and the
    /// mail server are down for the first `outage_ms`.
    SignIn { server: usize, way: Way, ending: Ending, #[serde(default, skip_serializing_if = "is_default")] outage_ms: u64 },
    /// Never comes back. Its host refuses connections, or if `silent` takes them and never answers.
    Die { server: usize, #[serde(default, skip_serializing_if = "is_default")] silent: bool },
    /// Leaves every request of another server unanswered for `ms`.
    Hush { server: usize, ms: u64 },
    SlowDisk { server: usize, ms: u64 },
    FailWrites { server: usize, times: u32 },
    /// Puts the clock `ms` from true time.
    SetClock { server: usize, ms: u64, #[serde(default, skip_serializing_if = "is_default")] behind: bool },
    /// With `hold_clock`, the clock does not go back until the server has started with the new key.
    RotateKey { server: usize, #[serde(default, skip_serializing_if = "is_default")] hold_clock: bool },
    /// A fault of `ms` for the leader of a server that is a cluster, or for another of its nodes.
    HitNode { server: usize, fault: crate::cluster::NodeFault, #[serde(default, skip_serializing_if = "is_default")] leader: bool, ms: u64 },
    /// A new user signs up, writes and logs out, and looks for each at once.
    Echo { server: usize },
    Forge { server: usize, room: usize, lie: Lie },
    SendOdd { server: usize, room: usize, oddity: Oddity },
    /// The hub that `server` follows shows it one order, and the server of `target` another.
    Equivocate { server: usize, target: Person, room: usize },
    /// Leaves every submission unanswered for `ms`.
    Stall { server: usize, ms: u64 },
    /// Leaves the submissions and transactions of the server of `target` unanswered for `ms`.
    Censor { server: usize, target: Person, ms: u64 },
    Wait { ms: u64 },
}

impl Step {
    pub fn number(&self, field: &str) -> Option<u64> {
        json!(self)[field].as_u64()
    }

    /// The same step with another value in a numeric field.
    pub fn with(&self, field: &str, number: u64) -> Option<Self> {
        let mut fields = json!(self);
        fields[field] = number.into();
        serde_json::from_value(fields).ok()
    }

    pub fn person(&self, field: &str) -> Option<Person> {
        Person::deserialize(&json!(self)[field]).ok()
    }

    /// The servers that the step names, the one where it happens first.
    pub fn servers(&self) -> Vec<usize> {
        let mut servers: Vec<_> =
            ["user", "target"].iter().filter_map(|field| Some(self.person(field)?.server)).collect();
        servers.extend(["server", "via"].iter().filter_map(|field| Some(self.number(field)? as usize)));
        if let Self::Partition { side, .. } | Self::Flap { side, .. } | Self::Charter { hubs: side, .. } = self {
            servers.extend(side);
        }
        servers
    }

    /// Whether a hub stays within every participant's reach, and in time, whatever this step does.
    pub fn leaves_hubs_healthy(&self) -> bool {
        match self {
            Self::Delay { ms, .. } | Self::SlowDisk { ms, .. } => *ms <= 50,
            Self::CutRequests { of, times, .. } | Self::LoseReplies { of, times, .. } => {
                *of != Traffic::Federation || *times == 1
            }
            Self::SetClock { .. } | Self::Wait { .. } => true,
            Self::Charter { .. } => false,
            step => step.person("user").is_some(),
        }
    }

    pub(super) fn unseats_an_admin(&self) -> bool {
        match self {
            Self::Leave { user, .. } | Self::Rename { user, .. } => user.role == Role::Admin,
            Self::SetPower { target, .. } | Self::Kick { target, .. } | Self::Ban { target, .. } => {
                target.role == Role::Admin
            }
            _ => false,
        }
    }
}

/// An inline TOML table.
impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&crate::probe::inline(self))
    }
}
