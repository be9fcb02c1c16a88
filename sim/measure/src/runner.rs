//! Plays a seed in a process of its own, with limits on time and memory.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io::{Read, Seek},
    num::NonZeroUsize,
    ops::Range,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{Child, Command, ExitStatus},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// A process that waits uses no CPU, so it is ended after this many times its limit in real time.
const PATIENCE: u64 = 6;
const SIGXCPU: i32 = 24;
/// SIGHUP, SIGINT, SIGKILL and SIGTERM, which say nothing about the run.
const FROM_OUTSIDE: [i32; 4] = [1, 2, 9, 15];

#[derive(clap::Args)]
pub struct Runner {
    /// How many seeds to play
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub runs: u64,
    /// The first of them
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    pub first: u64,
    /// How many runs at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The address space of a run
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    pub memory: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed {
        digest: String,
    },
    /// `by` is a checker, `hang` or `abort`.
    Failed {
        by: String,
        message: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub outcome: Outcome,
    pub seconds: f64,
    /// The mutants that would have made a difference, if the run was asked for them.
    pub reached: BTreeSet<String>,
}

impl Runner {
    pub fn seeds(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.runs)
    }

    /// Calls `step` on every job's thread, until it gives false there or fails anywhere.
    pub fn repeat(&self, step: impl Fn() -> Result<bool> + Sync) -> Result<()> {
        let (jobs, failed) = (self.jobs.map_or_else(thread::available_parallelism, Ok)?, AtomicBool::new(false));
        let work = || {
            let mut more = true;
            while more && !failed.load(Ordering::Relaxed) {
                more = step().inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..jobs.get()).map(|_| scope.spawn(work)));
            threads.into_iter().try_for_each(|thread| thread.join().expect("a job does not panic"))
        })
    }

    /// Plays `seed` for at most `cpu_seconds`, with one variable set.
    pub fn play(
        &self,
        binary: &Path,
        (profile, seed): (&str, u64),
        (name, value): (&str, impl AsRef<OsStr>),
        cpu_seconds: u64,
    ) -> Result<Run> {
        let kibibytes = u64::from(self.memory) * 1024;
        let limits = format!("ulimit -c 0; ulimit -S -t {cpu_seconds}; ulimit -v {kibibytes}; exec \"$@\"");
        let (out, errors, start) = (tempfile::tempfile()?, tempfile::tempfile()?, Instant::now());
        let mut command = Command::new("sh");
        command.args(["-c", &limits, "sh"]).arg(binary).env_remove("WEFT_MUTANT").env(name, value);
        command.args(["run", "-o", "json", "--profile", profile, "--seed", &seed.to_string()]);
        let child = command.stdout(out.try_clone()?).stderr(errors.try_clone()?).spawn()?;
        let status = wait(child, Duration::from_secs(cpu_seconds * PATIENCE))?;
        let (seconds, errors) = (start.elapsed().as_secs_f64(), text(errors)?);
        let outcome = outcome(status, &text(out)?, &errors).with_context(|| format!("seed {seed} of {profile}"))?;
        let reached = errors.lines().filter_map(|line| line.strip_prefix("reached mutant ")).map(str::to_owned);
        Ok(Run { outcome, seconds, reached: reached.collect() })
    }
}

fn wait(mut child: Child, limit: Duration) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}

fn text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn outcome(status: Option<ExitStatus>, out: &str, errors: &str) -> Result<Outcome> {
    #[derive(Deserialize)]
    struct Report {
        digest: String,
        violations: Vec<String>,
    }
    let failed = |by: &str, message: &str| Outcome::Failed { by: by.to_owned(), message: message.to_owned() };
    let Some(status) = status.filter(|status| status.signal() != Some(SIGXCPU)) else {
        return Ok(failed("hang", "the run did not end in time"));
    };
    if status.code() == Some(101) || status.signal().is_some_and(|signal| !FROM_OUTSIDE.contains(&signal)) {
        let words = errors.lines().filter(|line| !line.starts_with("reached mutant ") && !line.is_empty());
        return Ok(failed("abort", &format!("{status}: {}", Vec::from_iter(words.take(2)).join(" "))));
    }
    if !matches!(status.code(), Some(0 | 1)) {
        bail!("weft-sim ended with {status}: {}", errors.trim());
    }
    let Report { digest, violations } = serde_json::from_str(out).context("weft-sim gave no report")?;
    let Some(violation) = violations.first() else { return Ok(Outcome::Passed { digest }) };
    let (checker, message) = violation.split_once(": ").context("a violation names no checker")?;
    Ok(failed(checker, message))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn hangs_and_aborts_are_failures_and_bad_usage_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let (binary, runner) = (folder.path().join("sim"), Runner { runs: 1, first: 0, jobs: None, memory: 512 });
        fs::write(&binary, "#!/bin/sh\neval \"$SCRIPT\"").unwrap();
        fs::set_permissions(&binary, fs::Permissions::from_mode(0o700)).unwrap();
        let play = |script| runner.play(&binary, ("chaos", 0), ("SCRIPT", script), 1);
        let by = |script| match play(script).unwrap().outcome {
            Outcome::Failed { by, .. } => by,
            Outcome::Passed { digest } => panic!("passed with {digest}"),
        };
        let run = play(r#"echo reached mutant a1 >&2; echo '{"digest": "d", "violations": []}'"#).unwrap();
        assert_eq!((run.outcome, run.reached), (Outcome::Passed { digest: "d".into() }, ["a1".to_owned()].into()));
        assert_eq!(by(r#"echo '{"digest": "d", "violations": ["state: it differs"]}'; exit 1"#), "state");
        assert_eq!(by("while :; do :; done"), "hang");
        assert_eq!(by("kill -ABRT $$"), "abort");
        assert!(play("exit 2").is_err() && play("kill -TERM $$").is_err());
    }

    #[test]
    fn a_process_that_only_waits_is_ended() {
        assert_eq!(wait(Command::new("sleep").arg("60").spawn().unwrap(), Duration::from_millis(20)).unwrap(), None);
    }
}
