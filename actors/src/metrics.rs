//! Counters, for Prometheus and for the simulator's marks.

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{Error, room::MergeCase};

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    registry: Registry,
    merges: Labelled,
    pub commits: Counter,
    pub broken_invariants: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("weft");
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let commits = counter("commits", "Synced writes to the store");
        let broken_invariants = counter("broken_invariants", "Panics and other bugs that were contained");
        let merges = Labelled::default();
        registry.register("fork_merges", "Merges of room state, by the path that they took", merges.clone());
        let metrics = Self { registry, merges, commits, broken_invariants };
        for case in MergeCase::ALL {
            metrics.merges(case);
        }
        metrics
    }
}

impl Metrics {
    pub fn merges(&self, case: MergeCase) -> Counter {
        self.merges.get_or_create(&[("case", case.label())]).clone()
    }

    /// Logs and counts `error` if it is a broken invariant. Call it wherever an error stops travelling.
    pub fn note(&self, error: &Error) {
        if let Error::Invariant(_) = error {
            tracing::error!(%error);
            self.broken_invariants.inc();
        }
    }

    /// The Prometheus text form.
    pub fn render(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string can't fail");
        text
    }
}
