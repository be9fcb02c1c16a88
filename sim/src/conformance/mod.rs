//! Commitments to the bytes that outlive a process: what is stored, what is handed out, and what is sent.

mod events;
mod exchange;
mod hub;
mod ledger;
mod specimen;
mod stored;

use anyhow::Result;

pub use self::ledger::{Commitment, Drift, Ledger};

/// Something that turns a seed into bytes, which must not change by accident.
pub trait Conformance {
    /// Its key in `fixtures/conformance.toml`. What is stored starts with `store.`.
    fn name(&self) -> String;

    /// The seeds are the numbers below this.
    fn cases(&self) -> u64;

    fn commit(&self, seed: u64) -> Result<Vec<u8>>;
}

/// A commitment that is a function.
struct Rule<F>(String, u64, F);

impl<F: Fn(u64) -> Result<Vec<u8>>> Conformance for Rule<F> {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn cases(&self) -> u64 {
        self.1
    }

    fn commit(&self, seed: u64) -> Result<Vec<u8>> {
        self.2(seed)
    }
}

fn rule(
    name: impl Into<String>,
    cases: u64,
    commit: impl Fn(u64) -> Result<Vec<u8>> + 'static,
) -> Box<dyn Conformance> {
    Box::new(Rule(name.into(), cases, commit))
}

pub fn all() -> Vec<Box<dyn Conformance>> {
    [stored::all(), events::all(), exchange::all(), hub::all()].into_iter().flatten().collect()
}
