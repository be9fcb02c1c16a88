//! The file of commitments, and how two of them differ.

use std::{collections::BTreeMap, fmt, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Conformance;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commitment {
    pub cases: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Ledger(pub BTreeMap<String, Commitment>);

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Drift {
    pub name: String,
    /// `changed`, `new` or `gone`.
    pub how: &'static str,
    /// What the commit that accepts it must be labelled. Something new breaks nothing.
    pub label: Option<&'static str>,
}

impl Ledger {
    pub fn of(subjects: &[Box<dyn Conformance>]) -> Result<Self> {
        let mut ledger = Self::default();
        for subject in subjects {
            let (name, cases, mut hash) = (subject.name(), subject.cases(), Sha256::new());
            for seed in 0..cases {
                hash.update(Sha256::digest(subject.commit(seed).with_context(|| format!("{name}, case {seed}"))?));
            }
            let commitment =
                Commitment { cases, sha256: hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect() };
            ensure!(ledger.0.insert(name.clone(), commitment).is_none(), "two things are called {name}");
        }
        Ok(ledger)
    }

    pub fn read(path: &Path) -> Result<Self> {
        crate::dag::read_text(path).and_then(|text| Ok(toml::from_str(&text)?)).context(path.display().to_string())
    }

    /// How `self` differs from what was `committed`.
    pub fn drift_from(&self, committed: &Self) -> Vec<Drift> {
        let names: std::collections::BTreeSet<_> = self.0.keys().chain(committed.0.keys()).collect();
        let drift = names.into_iter().filter_map(|name| {
            let breaks = Some(if name.starts_with("store.") { "breaking-format" } else { "breaking-api" });
            let (how, label) = match (committed.0.get(name), self.0.get(name)) {
                (old, new) if old == new => return None,
                (None, _) => ("new", None),
                (_, None) => ("gone", breaks),
                _ => ("changed", breaks),
            };
            Some(Drift { name: name.clone(), how, label })
        });
        drift.collect()
    }
}

/// The file's text.
impl fmt::Display for Ledger {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "# Written by `./x conformance-update`. docs/internals/conformance.md says when to run it.")?;
        self.0.iter().try_for_each(|(name, Commitment { cases, sha256 })| {
            writeln!(out, "{name:?} = {{ cases = {cases}, sha256 = {sha256:?} }}")
        })
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:8}{}", self.how, self.name)?;
        self.label.map_or(Ok(()), |label| write!(out, " ({label})"))
    }
}
