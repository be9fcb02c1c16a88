//! The outcome of one run.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use serde::{Serialize, Serializer};

use crate::{Marks, check::History};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
}

/// In the order of blame: a fault that an earlier one sees tends to cause what later ones see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checker {
    Health,
    Time,
    Durability,
    State,
    Liveness,
    Privacy,
    Sync,
    Devices,
    Hub,
    Wild,
    Acts,
    Sessions,
    Model,
    Disk,
    Thrift,
}

impl fmt::Display for Checker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub checker: Checker,
    pub message: String,
    pub server: Option<usize>,
    /// The event at which things went wrong.
    pub event: Option<String>,
    pub difference: Option<Difference>,
    /// The rule of the model that broke, what it expected, and what was seen.
    pub breach: Option<[String; 3]>,
}

/// Two states that should be equal.
#[derive(Clone, Debug)]
pub struct Difference {
    /// Who holds each.
    pub holders: [String; 2],
    /// Each slot that differs, and its event on each side.
    pub slots: Vec<(String, [Option<String>; 2])>,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots: Vec<_> = self.slots.iter().map(|(slot, _)| slot.as_str()).collect();
        write!(out, "{} and {} differ in {}", self.holders[0], self.holders[1], slots.join(", "))
    }
}

impl Checker {
    pub fn says(self, message: impl fmt::Display) -> Violation {
        let message = message.to_string();
        Violation { checker: self, message, server: None, event: None, difference: None, breach: None }
    }
}

impl Violation {
    pub fn on(self, server: usize) -> Self {
        Self { server: Some(server), ..self }
    }

    pub fn at(self, event: &str) -> Self {
        Self { event: Some(event.to_owned()), ..self }
    }

    pub fn showing(self, difference: Difference) -> Self {
        Self { difference: Some(difference), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.checker, self.message)
    }
}

impl Serialize for Violation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Action,
    Refusal,
    Fault,
    Partition,
    Down,
}

/// Something that happened on one server, at a moment or for a while.
#[derive(Clone, Debug)]
pub struct Happening {
    pub server: usize,
    pub kind: Kind,
    pub from: Duration,
    pub until: Duration,
    pub label: String,
    /// The event that it made.
    pub event: Option<String>,
}

#[derive(Serialize)]
pub struct Report {
    pub seed: u64,
    pub status: Status,
    pub digest: String,
    pub servers: usize,
    /// Distinct room events.
    pub events: usize,
    pub sim_seconds: f64,
    pub marks: Marks,
    pub violations: Vec<Violation>,
    #[serde(skip)]
    pub(crate) happenings: Vec<Happening>,
    #[serde(skip)]
    pub(crate) histories: Vec<History>,
}

impl Report {
    /// Counts in an `earlier` part of the same run, which passed.
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        let mut digest = DefaultHasher::new();
        (&earlier.digest, &self.digest).hash(&mut digest);
        self.digest = format!("{:016x}", digest.finish());
        self.events += earlier.events;
        self.marks.add_all(&earlier.marks);
        self
    }

    /// The ID of the room that the plan knows by `number`.
    pub fn room_id(&self, number: usize) -> Option<String> {
        self.histories.iter().find(|history| history.room == number).map(|history| history.room_id.clone())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, digest, servers, events, sim_seconds, marks, .. } = self;
        let status = if self.status == Status::Passed { "passed" } else { "FAILED" };
        writeln!(out, "seed {seed} {status}: {servers} servers, {events} events, {sim_seconds:.0} simulated seconds")?;
        write!(out, "digest {digest}\n{marks}")?;
        self.violations.iter().try_for_each(|violation| writeln!(out, "{violation}"))
    }
}
