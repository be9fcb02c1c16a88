//! What a run leaves behind: a digest of everything that happened, its marks, its story and its violations.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    Difference, Marks, Report, Status, Violation,
    check::History,
    report::{Happening, Kind},
};

/// One fault trips a checker many times over, and the first few say it all.
const KEPT_PER_CHECKER: usize = 3;

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    /// It only has to tell two runs of one build apart, and every byte that is stored or answered goes through it.
    digest: DefaultHasher,
    marks: Marks,
    violations: Vec<Violation>,
    happenings: Vec<Happening>,
    histories: Vec<History>,
    /// The events that went by `/send_join`.
    handshakes: BTreeSet<String>,
}

/// Simulated time since the run began. Zero outside a host.
pub(crate) fn now() -> Duration {
    turmoil::sim_elapsed().unwrap_or_default()
}

impl Journal {
    /// Adds `bytes`, and the simulated time, to the digest.
    pub fn record(&self, bytes: &[u8]) {
        (now(), bytes).hash(&mut self.0.lock().digest);
    }

    pub fn mark(&self, name: &'static str, count: u64) {
        self.0.lock().marks.add(name, count);
    }

    pub fn marked(&self, name: &str) -> u64 {
        self.0.lock().marks.count(name)
    }

    pub fn violation(&self, violation: Violation) {
        if let Some(Difference { holders, slots }) = &violation.difference {
            tracing::debug!(?holders, ?slots, "they differ");
        }
        let violations = &mut self.0.lock().violations;
        if violations.iter().filter(|known| known.checker == violation.checker).count() < KEPT_PER_CHECKER {
            violations.push(violation);
        }
    }

    pub(crate) fn tell(&self, happening: Happening) {
        self.0.lock().happenings.push(happening);
    }

    /// Tells of something that lasts until [`Self::end`].
    pub(crate) fn begin(&self, server: usize, kind: Kind, from: Duration, label: String) {
        self.tell(Happening { server, kind, from, until: Duration::MAX, label, event: None });
    }

    pub(crate) fn end(&self, server: usize, kind: Kind, at: Duration) {
        for happening in self.0.lock().happenings.iter_mut().filter(|one| (one.server, one.kind) == (server, kind)) {
            happening.until = happening.until.min(at);
        }
    }

    pub(crate) fn note_handshake(&self, event: String) {
        self.0.lock().handshakes.insert(event);
    }

    pub(crate) fn went_by_handshake(&self, event: &str) -> bool {
        self.0.lock().handshakes.contains(event)
    }

    pub(crate) fn keep(&self, history: History) {
        self.0.lock().histories.push(history);
    }

    pub(crate) fn report(&self, seed: u64, servers: usize, elapsed: Duration) -> Report {
        let Entries { digest, marks, mut violations, mut happenings, histories, .. } =
            std::mem::take(&mut *self.0.lock());
        violations.sort_by_key(|violation| violation.checker);
        happenings.iter_mut().for_each(|happening| happening.until = happening.until.min(elapsed));
        happenings.sort_by_key(|happening| happening.from);
        Report {
            seed,
            status: if violations.is_empty() { Status::Passed } else { Status::Failed },
            digest: format!("{:016x}", digest.finish()),
            servers,
            events: histories.iter().map(|history| history.events.len()).sum(),
            sim_seconds: elapsed.as_secs_f64(),
            marks,
            violations,
            happenings,
            histories,
        }
    }
}
