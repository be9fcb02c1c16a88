//! Many seeds, on every core.

use std::{
    fmt,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;

use crate::{Marks, Options, Part, Plan, Profile, Report, guide::Guide, run};

pub struct Campaign {
    pub seeds: Range<u64>,
    pub profile: Profile,
    pub part: Part,
    /// Unless this is empty, a seed is passed over if its plan starts with no room of one of these versions.
    pub room_versions: Vec<u32>,
    pub plant: Option<&'static str>,
    /// No run starts after this much real time.
    pub limit: Option<Duration>,
    pub max_failures: Option<usize>,
    pub jobs: usize,
    /// Whether plans that reach rare marks are varied. Which those are depends on the order in which runs end.
    pub guided: bool,
}

#[derive(Serialize)]
pub struct Failure {
    pub seed: u64,
    pub violation: String,
    /// The command that shows it again.
    pub replay: String,
    #[serde(skip)]
    pub plan: Plan,
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub runs: u64,
    pub events: u64,
    pub sim_seconds: f64,
    pub real_seconds: f64,
    pub runs_per_second: f64,
    pub events_per_second: f64,
    /// Simulated time over real time.
    pub speedup: f64,
    pub marks: Marks,
    pub unreached: Vec<&'static str>,
    pub failures: Vec<Failure>,
}

impl Campaign {
    /// Calls `progress` after each run, with the failure if it was one.
    #[expect(clippy::disallowed_methods, reason = "a campaign is limited and measured in real time")]
    pub fn explore(&self, progress: impl Fn(&Findings, Option<&Failure>) + Sync) -> Findings {
        let (start, stop) = (Instant::now(), AtomicBool::new(false));
        let (seeds, findings) = (Mutex::new(self.seeds.clone()), Mutex::new(Findings::default()));
        let guide = Mutex::new(Guide::default());
        let next = || seeds.lock().next().filter(|_| !stop.load(Ordering::Relaxed));
        let work = || {
            while let Some(seed) = next() {
                let drawn = self.part.of(Plan::draw(seed, self.profile));
                let is_wanted = |version| self.room_versions.contains(version);
                if !self.room_versions.is_empty() && !drawn.world.rooms.iter().any(is_wanted) {
                    continue;
                }
                let plan = guide.lock().choose(drawn);
                let report = run(&plan, &Options { plant: self.plant, logs: None });
                let findings = &mut *findings.lock();
                findings.add(&report, start.elapsed());
                let failure = self.failure(&plan, &report);
                if self.guided && failure.is_none() {
                    guide.lock().learn(plan, &report.marks);
                }
                progress(findings, failure.as_ref());
                findings.failures.extend(failure);
                let late = self.limit.is_some_and(|limit| start.elapsed() >= limit);
                stop.fetch_or(
                    late || self.max_failures.is_some_and(|most| findings.failures.len() >= most),
                    Ordering::Relaxed,
                );
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..self.jobs {
                // As much stack as the main thread has, so that no seed fails here alone.
                std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, work).expect("a thread starts");
            }
        });
        let mut findings = findings.into_inner();
        findings.failures.sort_by_key(|failure| failure.seed);
        findings.unreached = findings.marks.unreached();
        findings
    }

    fn failure(&self, plan: &Plan, report: &Report) -> Option<Failure> {
        let (seed, violation, profile) = (report.seed, report.violations.first()?.to_string(), self.profile);
        let plant = self.plant.map(|plant| format!(" --plant {plant}")).unwrap_or_default();
        let replay = match self.guided {
            true => format!("weft-sim replay {profile}-{seed}.toml{plant}"),
            false => format!("weft-sim run --seed {seed} --profile {profile}{plant}"),
        };
        Some(Failure { seed, violation, replay, plan: plan.clone() })
    }
}

impl Findings {
    fn add(&mut self, report: &Report, elapsed: Duration) {
        self.runs += 1;
        self.events += report.events as u64;
        self.sim_seconds += report.sim_seconds;
        self.marks.add_all(&report.marks);
        self.real_seconds = elapsed.as_secs_f64();
        self.runs_per_second = self.runs as f64 / self.real_seconds;
        self.events_per_second = self.events as f64 / self.real_seconds;
        self.speedup = self.sim_seconds / self.real_seconds;
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "seed {}: {}\n    {}", self.seed, self.violation, self.replay)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, events, real_seconds, runs_per_second, events_per_second, speedup, .. } = self;
        write!(out, "{}", self.marks)?;
        if !self.unreached.is_empty() {
            writeln!(out, "never reached: {}", self.unreached.join(", "))?;
        }
        self.failures.iter().try_for_each(|failure| writeln!(out, "{failure}"))?;
        writeln!(
            out,
            "{runs} runs, {} failed, {events} events in {real_seconds:.1} s: {runs_per_second:.1} runs/s, \
             {events_per_second:.0} events/s, {speedup:.0} times real time",
            self.failures.len()
        )
    }
}
