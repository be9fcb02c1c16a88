//! The score, and what became of each mutant.

use std::{collections::BTreeMap, fmt, ops::Range, path::Path};

use anyhow::Result;
use serde::Serialize;

use super::{
    Arguments,
    journal::{Standing, Verdict},
    mutant::{Kind, Mutant},
};
use crate::files;

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    pub mutant: &'a Mutant,
    #[serde(flatten)]
    pub standing: Standing,
    /// Why it is listed as equivalent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
}

#[derive(Default, Serialize)]
struct Totals {
    all: usize,
    killed: usize,
    changed: usize,
    unchanged: usize,
    unreached: usize,
    equivalent: usize,
    waiting: usize,
    /// Survivors with a reaching seed that has not been played.
    unfinished: usize,
    /// The share that was killed, of those that are not listed as equivalent.
    score: f64,
}

#[derive(Serialize)]
pub struct Report<'a> {
    /// None if the mutants were named.
    sample_seed: Option<u64>,
    /// Seed N is played with the profile at N modulo their number.
    profiles: &'a [String],
    seeds: Range<u64>,
    failing_seeds: Vec<u64>,
    totals: Totals,
    kinds: BTreeMap<Kind, Totals>,
    killed_by: BTreeMap<String, usize>,
    mutants: Vec<Row<'a>>,
}

impl Totals {
    fn add(&mut self, Standing { verdict, reaching, played, .. }: &Standing) {
        self.all += 1;
        *match verdict {
            Verdict::Killed { .. } => &mut self.killed,
            Verdict::Changed { .. } => &mut self.changed,
            Verdict::Unchanged => &mut self.unchanged,
            Verdict::Unreached => &mut self.unreached,
            Verdict::Equivalent => &mut self.equivalent,
            Verdict::Waiting => &mut self.waiting,
        } += 1;
        let settled = matches!(verdict, Verdict::Killed { .. } | Verdict::Equivalent);
        self.unfinished += usize::from(!settled && played < reaching);
        self.score = self.killed as f64 / (self.all - self.equivalent).max(1) as f64;
    }
}

impl<'a> Report<'a> {
    pub fn new(arguments: &'a Arguments, failing_seeds: Vec<u64>, mut mutants: Vec<Row<'a>>) -> Self {
        mutants.sort_by_key(|row| (&row.mutant.file, row.mutant.range.start));
        let (mut totals, mut kinds, mut killed_by) = (Totals::default(), BTreeMap::<_, Totals>::new(), BTreeMap::new());
        for Row { mutant, standing, .. } in &mutants {
            totals.add(standing);
            kinds.entry(mutant.kind).or_default().add(standing);
            if let Verdict::Killed { by, .. } = &standing.verdict {
                *killed_by.entry(by.clone()).or_default() += 1;
            }
        }
        let sample_seed = (arguments.only.is_empty() && arguments.survivors_of.is_none()).then_some(arguments.seed);
        let (profiles, seeds) = (&arguments.profiles, arguments.runner.seeds());
        Self { sample_seed, profiles, seeds, failing_seeds, totals, kinds, killed_by, mutants }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write(&folder.join("report.txt"), self.to_string())?;
        files::write(&folder.join("report.json"), serde_json::to_string_pretty(self)? + "\n")
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Standing { verdict, reaching, played, .. } = &self.standing;
        write!(out, "{}\n    ", self.mutant)?;
        match verdict {
            Verdict::Killed { by, run, seed, message } => {
                write!(out, "killed by {by} in run {run} (seed {seed}): {message:.160}")?;
                self.reason.map_or(Ok(()), |_| write!(out, "\n    so it is wrongly listed as equivalent"))
            }
            Verdict::Changed { seed, changed } => {
                write!(out, "changed {changed} of {played} runs, first seed {seed}; {reaching} reach it")
            }
            Verdict::Unchanged => write!(out, "changed none of {played} runs; {reaching} reach it"),
            Verdict::Unreached => write!(out, "no run reaches it"),
            Verdict::Equivalent => write!(out, "equivalent: {}", self.reason.unwrap_or_default()),
            Verdict::Waiting => write!(out, "not played; {reaching} runs reach it"),
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { all, killed, changed, unchanged, unreached, equivalent, waiting, .. } = self;
        [all, killed, changed, unchanged, unreached, equivalent, waiting]
            .iter()
            .try_for_each(|n| write!(out, "{n:11}"))?;
        write!(out, "{:10.1}%", 100.0 * self.score)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sections = BTreeMap::<_, Vec<_>>::new();
        for row in &self.mutants {
            let section = match row.standing.verdict {
                Verdict::Killed { .. } => (0, "Killed"),
                Verdict::Equivalent => (1, "Listed as equivalent"),
                Verdict::Waiting => (2, "Not played"),
                Verdict::Unreached => (3, "Survived: never reached"),
                Verdict::Unchanged => (4, "Survived: reached, and every digest is unchanged"),
                Verdict::Changed { .. } => (5, "Survived: changed behaviour, and not caught"),
            };
            sections.entry(section).or_default().push(row);
        }
        for ((_, title), rows) in sections {
            writeln!(out, "== {title}")?;
            rows.iter().try_for_each(|row| writeln!(out, "{row}"))?;
            writeln!(out)?;
        }
        let columns = ["", "all", "killed", "changed", "unchanged", "unreached", "equivalent", "waiting", "score"];
        writeln!(out, "{}", columns.map(|name| format!("{name:>11}")).concat())?;
        self.kinds.iter().try_for_each(|(kind, totals)| writeln!(out, "{kind:11}{totals}"))?;
        writeln!(out, "{:11}{}\n", "all", self.totals)?;
        let checkers = Vec::from_iter(self.killed_by.iter().map(|(by, count)| format!("{by} {count}")));
        if !checkers.is_empty() {
            writeln!(out, "killed by: {}", checkers.join(", "))?;
        }
        let sample = self.sample_seed.map_or("named mutants".to_owned(), |seed| format!("sample seed {seed}"));
        let Self { seeds, profiles, failing_seeds, .. } = self;
        let profiles = profiles.join(", ");
        writeln!(
            out,
            "{sample}, on seeds {seeds:?} of {profiles} in turn, of which {} fail with no mutant",
            failing_seeds.len()
        )?;
        if self.totals.unfinished > 0 {
            writeln!(
                out,
                "survivors with seeds left to play: {}, so the score is a lower bound",
                self.totals.unfinished
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_equivalents_are_left_out_of_the_score() {
        let killed = Verdict::Killed { by: "state".into(), run: 1, seed: 0, message: String::new() };
        let changed = Verdict::Changed { seed: 0, changed: 1 };
        let mut totals = Totals::default();
        for verdict in [killed, changed, Verdict::Unchanged, Verdict::Unreached, Verdict::Equivalent] {
            totals.add(&Standing { verdict, reaching: 1, played: 1, next: None });
        }
        assert_eq!((totals.all, totals.score), (5, 0.25));
    }
}
