//! What a run leaves behind: a digest of everything that happened, its marks, and its violations.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};

const MARKS: [&str; 7] = ["partition", "heal", "crash", "fork_case_1", "fork_case_2", "fork_case_3", "fork_overflow"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub seed: u64,
    pub status: Status,
    pub digest: String,
    pub servers: usize,
    /// Distinct room events.
    pub events: usize,
    pub sim_seconds: f64,
    pub marks: BTreeMap<&'static str, u64>,
    pub violations: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, status, digest, servers, events, sim_seconds, .. } = self;
        writeln!(
            out,
            "seed {seed}: {status:?}. {servers} servers, {events} events, {sim_seconds:.0} s, digest {digest}"
        )?;
        self.marks.iter().try_for_each(|(name, count)| writeln!(out, "  {name}: {count}"))?;
        self.violations.iter().try_for_each(|violation| writeln!(out, "violation: {violation}"))
    }
}

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    digest: Sha256,
    marks: BTreeMap<&'static str, u64>,
    violations: Vec<String>,
    events: usize,
}

impl Journal {
    /// Adds `bytes`, and the simulated time, to the digest.
    pub fn record(&self, bytes: &[u8]) {
        let digest = &mut self.0.lock().digest;
        digest.update(turmoil::sim_elapsed().unwrap_or_default().as_nanos().to_be_bytes());
        digest.update(bytes);
    }

    pub fn mark(&self, name: &'static str, count: u64) {
        *self.0.lock().marks.entry(name).or_default() += count;
    }

    pub fn violation(&self, what: impl fmt::Display) {
        self.0.lock().violations.push(what.to_string());
    }

    pub fn count_events(&self, events: usize) {
        self.0.lock().events += events;
    }

    pub fn report(&self, seed: u64, servers: usize, sim_seconds: f64) -> Report {
        let Entries { digest, marks, violations, events } = std::mem::take(&mut *self.0.lock());
        Report {
            seed,
            status: if violations.is_empty() { Status::Passed } else { Status::Failed },
            digest: hex::encode(digest.finalize()),
            servers,
            events,
            sim_seconds,
            marks: MARKS.map(|name| (name, 0)).into_iter().chain(marks).collect(),
            violations,
        }
    }
}
