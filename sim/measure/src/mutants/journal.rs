//! Every run that one build has played, a line for each, and what they say of a mutant.

use std::{collections::BTreeMap, fs::File, io::Write, ops::Range, path::Path};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    files,
    runner::{Outcome, Run},
};

/// Stands where a mutant's ID would, for the runs with no mutant on.
pub const BASELINE: &str = "";

pub struct Journal {
    file: File,
    runs: BTreeMap<String, BTreeMap<u64, Run>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
pub enum Verdict {
    /// `run` counts every seed from 1, played or not.
    Killed {
        by: String,
        run: u64,
        seed: u64,
        message: String,
    },
    /// No checker failed, but the digest of `seed`, and of `changed` runs in all, is not the baseline's.
    Changed {
        seed: u64,
        changed: usize,
    },
    Unchanged,
    Unreached,
    Equivalent,
    /// Some seed reaches it, and none has been played.
    Waiting,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub verdict: Verdict,
    /// How many of the seeds that pass unmutated reach it.
    pub reaching: usize,
    pub played: usize,
    /// The first of them that is still to be played.
    #[serde(skip)]
    pub next: Option<u64>,
}

impl Journal {
    /// A line that an interruption cut short is ignored.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let mut journal =
            Self { file: file.with_context(|| format!("can't write {}", path.display()))?, runs: BTreeMap::new() };
        for (id, seed, run) in files::read(path)?.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            journal.runs.entry(id).or_default().insert(seed, run);
        }
        Ok(journal)
    }

    pub fn add(&mut self, id: &str, seed: u64, run: Run) -> Result<()> {
        self.file.write_all(format!("\n{}", serde_json::to_string(&(id, seed, &run))?).as_bytes())?;
        self.runs.entry(id.to_owned()).or_default().insert(seed, run);
        Ok(())
    }

    pub fn get(&self, id: &str, seed: u64) -> Option<&Run> {
        self.runs.get(id)?.get(&seed)
    }

    pub fn standing(&self, id: &str, seeds: Range<u64>) -> Standing {
        let mut standing = Standing { verdict: Verdict::Unreached, reaching: 0, played: 0, next: None };
        let (mut kill, mut changed) = (None, Vec::new());
        for seed in seeds.clone() {
            let Some(Run { outcome: usual @ Outcome::Passed { .. }, reached, .. }) = self.get(BASELINE, seed) else {
                continue;
            };
            if !reached.contains(id) {
                continue;
            }
            standing.reaching += 1;
            let Some(Run { outcome, .. }) = self.get(id, seed) else {
                standing.next.get_or_insert(seed);
                continue;
            };
            standing.played += 1;
            match outcome.clone() {
                Outcome::Failed { by, message } => {
                    kill.get_or_insert(Verdict::Killed { by, run: seed - seeds.start + 1, seed, message });
                }
                Outcome::Passed { .. } => changed.extend((outcome != usual).then_some(seed)),
            }
        }
        standing.next = standing.next.filter(|_| kill.is_none());
        standing.verdict = kill.unwrap_or(match changed.first() {
            Some(&seed) => Verdict::Changed { seed, changed: changed.len() },
            None if standing.played > 0 => Verdict::Unchanged,
            None if standing.reaching > 0 => Verdict::Waiting,
            None => Verdict::Unreached,
        });
        standing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A run with no digest fails.
    fn run(digest: Option<&str>, reached: &[&str]) -> Run {
        let failed = Outcome::Failed { by: "state".into(), message: "m".into() };
        let outcome = digest.map_or(failed, |digest| Outcome::Passed { digest: digest.into() });
        Run { outcome, seconds: 1.0, reached: reached.iter().map(|id| (*id).to_owned()).collect() }
    }

    #[test]
    fn only_seeds_that_pass_and_reach_are_played_until_a_kill_and_across_an_interruption() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let mut journal = Journal::open(&path).unwrap();
        journal.add(BASELINE, 10, run(None, &["a", "b"])).unwrap();
        journal.add(BASELINE, 11, run(Some("d"), &[])).unwrap();
        (12..16).for_each(|seed| journal.add(BASELINE, seed, run(Some("d"), &["a"])).unwrap());
        let of = |journal: &Journal, id| {
            let standing = journal.standing(id, 10..16);
            (standing.verdict, standing.next)
        };
        assert_eq!(of(&journal, "b"), (Verdict::Unreached, None));
        assert_eq!(of(&journal, "a"), (Verdict::Waiting, Some(12)));
        journal.add("a", 12, run(Some("d"), &[])).unwrap();
        assert_eq!(of(&journal, "a"), (Verdict::Unchanged, Some(13)));

        journal.file.write_all(b"\n[\"a\",13,{\"outc").unwrap();
        Journal::open(&path).unwrap().add("a", 13, run(Some("other"), &[])).unwrap();
        let mut journal = Journal::open(&path).unwrap();
        assert_eq!(of(&journal, "a"), (Verdict::Changed { seed: 13, changed: 1 }, Some(14)));
        journal.add("a", 14, run(None, &[])).unwrap();
        let killed = Verdict::Killed { by: "state".into(), run: 5, seed: 14, message: "m".into() };
        assert_eq!(of(&journal, "a"), (killed, None));
    }
}
