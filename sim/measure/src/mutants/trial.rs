//! Plays the seeds, first with no mutant and then with each.

use std::{
    collections::{BTreeMap, VecDeque},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::{
    Arguments,
    journal::{BASELINE, Journal, Standing, Verdict},
    mutant::Mutant,
    report::{Report, Row},
};
use crate::runner::Outcome;

/// A mutant hangs if it takes this many times as long as the baseline, and at least `--hang`.
const SLOWDOWN: f64 = 10.0;
const BASELINE_CPU_SECONDS: u64 = 300;
const BETWEEN_REPORTS: Duration = Duration::from_secs(15);

pub struct Trial<'a> {
    pub arguments: &'a Arguments,
    pub binary: &'a Path,
    pub out: &'a Path,
    pub mutants: &'a [Mutant],
    /// The reason for each mutant that is listed as equivalent.
    pub equivalent: BTreeMap<String, String>,
    pub journal: Mutex<Journal>,
}

impl Trial<'_> {
    pub fn run(&self) -> Result<Report<'_>> {
        self.baseline()?;
        self.mutate()?;
        self.report()
    }

    fn baseline(&self) -> Result<()> {
        let Arguments { runner, profiles, .. } = self.arguments;
        let seeds = Mutex::new(runner.seeds().filter(|seed| self.journal.lock().get(BASELINE, *seed).is_none()));
        eprintln!("playing seeds {:?} of {} with no mutant", runner.seeds(), profiles.join(", "));
        runner.repeat(|| {
            let Some(seed) = seeds.lock().next() else { return Ok(false) };
            let profile = self.arguments.profile(seed);
            let run = runner.play(self.binary, (profile, seed), ("WEFT_REACH", "1"), BASELINE_CPU_SECONDS)?;
            if let Outcome::Failed { by, message } = &run.outcome {
                eprintln!("seed {seed} of {profile} is left out, since it fails with no mutant: {by}: {message:.200}");
            }
            self.journal.lock().add(BASELINE, seed, run).map(|()| true)
        })?;
        ensure!((self.failing().len() as u64) < runner.runs, "no seed passes with no mutant");
        Ok(())
    }

    /// The mutants take turns, a run each, so that the easy kills all come first.
    fn mutate(&self) -> Result<()> {
        let Arguments { runner, hang, .. } = self.arguments;
        let (queue, reported) = (Mutex::new(VecDeque::from_iter(self.mutants)), Mutex::new(Instant::now()));
        runner.repeat(|| {
            let Some(mutant) = queue.lock().pop_front() else { return Ok(false) };
            let Some(seed) = self.standing(mutant).next else { return Ok(true) };
            let usual = self.journal.lock().get(BASELINE, seed).map_or(0.0, |run| run.seconds);
            let limit = u64::from(hang.get()).max((usual * SLOWDOWN) as u64);
            let profile = self.arguments.profile(seed);
            let run = runner.play(self.binary, (profile, seed), ("WEFT_MUTANT", &mutant.id), limit)?;
            self.journal.lock().add(&mutant.id, seed, run)?;
            match self.standing(mutant) {
                Standing { next: Some(_), .. } => queue.lock().push_back(mutant),
                standing => eprintln!("{}", Row { mutant, standing, reason: None }),
            }
            let mut reported = reported.lock();
            if reported.elapsed() > BETWEEN_REPORTS {
                self.report()?;
                *reported = Instant::now();
            }
            Ok(true)
        })
    }

    /// A mutant that is listed as equivalent is played only if `--only` names it, and a kill overrules the list.
    fn standing(&self, mutant: &Mutant) -> Standing {
        let Arguments { runner, tries, only, .. } = self.arguments;
        let mut standing = self.journal.lock().standing(&mutant.id, runner.seeds());
        if self.equivalent.contains_key(&mutant.id) && !matches!(standing.verdict, Verdict::Killed { .. }) {
            standing.verdict = Verdict::Equivalent;
            standing.next = standing.next.filter(|_| only.contains(&mutant.id));
        }
        standing.next = standing.next.filter(|_| tries.is_none_or(|tries| standing.played < tries));
        standing
    }

    /// The seeds that fail with no mutant.
    fn failing(&self) -> Vec<u64> {
        let journal = self.journal.lock();
        let fails =
            |seed: &u64| journal.get(BASELINE, *seed).is_some_and(|run| matches!(run.outcome, Outcome::Failed { .. }));
        self.arguments.runner.seeds().filter(fails).collect()
    }

    fn report(&self) -> Result<Report<'_>> {
        let rows = self.mutants.iter().map(|mutant| Row {
            mutant,
            standing: self.standing(mutant),
            reason: self.equivalent.get(&mutant.id).map(String::as_str),
        });
        let report = Report::new(self.arguments, self.failing(), rows.collect());
        report.write(self.out).map(|()| report)
    }
}
