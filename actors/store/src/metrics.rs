//! Counters, for Prometheus and for the simulator's marks.

use std::time::Duration;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use ruma::OwnedServerName;

use crate::error::Error;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    registry: Registry,
    merges: Labelled,
    requests: Family<[(&'static str, &'static str); 3], Counter>,
    request_seconds: Family<[(&'static str, &'static str); 1], Histogram>,
    actors: Family<[(&'static str, &'static str); 1], Gauge>,
    mailbox_turns: Family<[(&'static str, &'static str); 1], Gauge>,
    link_lag_seconds: Family<[(&'static str, String); 1], Gauge>,
    pub refused_connections: Counter,
    pub commits: Counter,
    pub store_reads: Counter,
    pub store_written_bytes: Counter,
    pub sync_looks: Counter,
    pub hub_suspensions: Counter,
    pub hub_failovers: Counter,
    pub hub_equivocations: Counter,
    pub link_failures: Counter,
    pub resolutions: Counter,
    pub broken_invariants: Counter,
    pub busy_senders: Gauge,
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
        let store_reads = counter("store_reads", "Seeks and rows that were read from the store, past the row cache");
        let store_written_bytes = counter("store_written_bytes", "Bytes of keys and values written to the store");
        let sync_looks = counter("sync_looks", "Times that a sync looked for news: once, and again at each wake-up");
        let hub_suspensions = counter("hub_suspensions", "Times that this server gave up on a room's hub");
        let hub_failovers = counter("hub_failovers", "Times that this server took over as a room's hub");
        let hub_equivocations = counter("hub_equivocations", "Hubs proved to have signed two orders in a room");
        let link_failures = counter("link_failures", "Failed attempts to reach another server, or to deliver to it");
        let resolutions = counter("state_resolutions", "Calls to the state resolver");
        let broken_invariants = counter("broken_invariants", "Panics and other bugs that were contained");
        let refused_connections = counter("refused_connections", "Connections closed because there were too many");
        let merges = Labelled::default();
        registry.register("fork_merges", "Merges of room state, by the path that they took", merges.clone());
        let mut metrics = Self {
            registry,
            merges,
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            actors: Family::default(),
            mailbox_turns: Family::default(),
            link_lag_seconds: Family::default(),
            refused_connections,
            commits,
            store_reads,
            store_written_bytes,
            sync_looks,
            hub_suspensions,
            hub_failovers,
            hub_equivocations,
            link_failures,
            resolutions,
            broken_invariants,
            busy_senders: Gauge::default(),
        };
        let registry = &mut metrics.registry;
        registry.register("requests", "Requests answered", metrics.requests.clone());
        registry.register(
            "request_seconds",
            "Time to answer, waiting in long polls included",
            metrics.request_seconds.clone(),
        );
        registry.register("busy_senders", "Links and other senders with work to do", metrics.busy_senders.clone());
        registry.register("actors", "Actors that are running", metrics.actors.clone());
        registry.register("mailbox_turns", "Turns that are queued or awaiting the disk", metrics.mailbox_turns.clone());
        registry.register(
            "link_lag_seconds",
            "How long a server has been owed something and taken nothing",
            metrics.link_lag_seconds.clone(),
        );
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

    pub fn count_request(&self, method: &'static str, route: &'static str, class: &'static str, took: Duration) {
        self.requests.get_or_create(&[("method", method), ("route", route), ("status", class)]).inc();
        self.request_seconds.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub fn set_load(&self, kind: &'static str, actors: usize, turns: usize) {
        self.actors.get_or_create(&[("kind", kind)]).set(actors as i64);
        self.mailbox_turns.get_or_create(&[("kind", kind)]).set(turns as i64);
    }

    pub fn set_link_lags(&self, lags: Vec<(OwnedServerName, Duration)>) {
        self.link_lag_seconds.clear();
        for (server, lag) in lags {
            self.link_lag_seconds.get_or_create(&[("server", server.into())]).set(lag.as_secs().cast_signed());
        }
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

/// The path that a merge took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergeCase {
    Identical,
    Disjoint,
    Conflict,
    Overflow,
}

impl MergeCase {
    pub const ALL: [Self; 4] = [Self::Identical, Self::Disjoint, Self::Conflict, Self::Overflow];

    pub fn label(self) -> &'static str {
        match self {
            Self::Identical => "1",
            Self::Disjoint => "2",
            Self::Conflict => "3",
            Self::Overflow => "overflow",
        }
    }
}
