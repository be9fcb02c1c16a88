//! No actor panics, no invariant breaks, and no queue passes its bound. The text of a panic comes through the logs.

use std::sync::atomic::Ordering;

use serde_json::Value;
use weft_store::metrics::Metrics;

use crate::{
    Checker, Journal,
    cluster::{Machine, Reply, items},
};

/// Far more than the connections and actors of a simulated server, so that only a leak gets there.
const MAX_TASKS: usize = 2000;

/// Called when a life of a server ends.
pub fn of_life(journal: &Journal, machine: &Machine, metrics: &Metrics) {
    let report = |what: String| {
        journal.violation(Checker::Health.says(format!("hs{} {what}", machine.number)).on(machine.number))
    };
    if metrics.broken_invariants.get() > 0 {
        report(format!("counted {} broken invariants", metrics.broken_invariants.get()));
    }
    let tasks = machine.hardware.most_tasks.load(Ordering::Relaxed);
    if tasks > MAX_TASKS {
        report(format!("had {tasks} tasks alive at once"));
    }
}

/// Only a failed write excuses a 500. The client waits out rate limits, so a 429 here means that a queue is full.
pub fn of_reply(journal: &Journal, server: usize, path: &str, reply: &Reply) {
    if reply.status == 429 || reply.status == 500 && journal.marked("failed_write") == 0 {
        let message = format!("hs{server} answered {path} with {} {}", reply.status, reply.body);
        journal.violation(Checker::Health.says(message).on(server));
    }
}

/// Called with each transaction that the rogue server is sent.
pub fn of_transaction(journal: &Journal, transaction: &Value) {
    let (pdus, edus) = (items(&transaction["pdus"]).len(), items(&transaction["edus"]).len());
    if pdus > 50 || edus > 100 {
        journal.violation(
            Checker::Health.says(format!("{} sent {pdus} PDUs and {edus} EDUs at once", transaction["origin"])),
        );
    }
}
