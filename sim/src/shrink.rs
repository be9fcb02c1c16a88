//! Cuts a failing plan down to the steps that matter.

use crate::{
    Options, Plan, Report,
    plan::{Step, World},
    run,
};

/// Ways to make a world plainer.
const PLAINER: &[fn(&mut World)] = &[
    |world| (world.servers, world.homes) = (world.servers - 1, world.homes.min(world.servers - 1)),
    |world| world.homes -= 1,
    |world| world.rooms.truncate(world.rooms.len() - 1),
    |world| world.rogue = false,
    |world| world.founder = 0,
    |world| world.notaries.truncate(world.notaries.len().saturating_sub(1)),
    |world| world.lazy_members = false,
    |world| world.plain.clear(),
    |world| world.hubs.truncate(world.hubs.len().saturating_sub(1)),
    |world| world.sliding_sync = false,
    |world| world.presence = false,
    |world| world.rate_limits = false,
    |world| world.max_fork_window = World::default().max_fork_window,
    |world| world.crowd_size = World::default().crowd_size,
    |world| world.state_nodes = World::default().state_nodes,
    |world| world.idle_seconds = World::default().idle_seconds,
    |world| world.timeline_limit = World::default().timeline_limit,
];

/// A plan with more steps than this is given further chances under other seeds.
const SHORT: usize = 12;
const RESEEDS: u64 = 3;

struct Shrinker<'a, F> {
    plan: Plan,
    report: Report,
    options: &'a Options,
    progress: F,
    /// How many other seeds a candidate is tried under. Taking out a step moves everything after it in time, which
    /// can lose a failure that does not need the step.
    reseeds: u64,
}

/// The smallest plan found that the same checker fails, and its report. `None` if `plan` passes.
pub fn shrink(plan: &Plan, options: &Options, progress: impl Fn(&Plan)) -> Option<(Plan, Report)> {
    let report = Some(run(plan, options)).filter(|report| !report.violations.is_empty())?;
    let mut shrinker = Shrinker { plan: plan.clone(), report, options, progress, reseeds: 0 };
    loop {
        let before = shrinker.plan.clone();
        shrinker.drop_from(|plan| &mut plan.steps);
        shrinker.drop_from(|plan| &mut plan.account_probes);
        shrinker.drop_from(|plan| &mut plan.room_probes);
        shrinker.merge_waits();
        shrinker.simplify();
        if shrinker.plan == before {
            if shrinker.plan.size() <= SHORT || shrinker.reseeds > 0 {
                return Some((shrinker.plan, shrinker.report));
            }
            shrinker.reseeds = RESEEDS;
        }
    }
}

impl<F: Fn(&Plan)> Shrinker<'_, F> {
    /// Keeps `change` if the plan still fails with it.
    fn attempt(&mut self, change: impl FnOnce(&mut Plan)) -> bool {
        let mut plan = self.plan.clone();
        change(&mut plan);
        if plan == self.plan || plan.validate().is_err() {
            return false;
        }
        for _ in 0..=self.reseeds {
            let report = run(&plan, self.options);
            (self.progress)(&self.plan);
            if report.violations.first().is_some_and(|found| found.checker == self.report.violations[0].checker) {
                (self.plan, self.report) = (plan, report);
                return true;
            }
            plan.seed ^= plan.seed % 997 + 1;
        }
        false
    }

    /// Takes out ever smaller stretches, from the end, since what follows a fault's cause is the likeliest to be idle.
    fn drop_from<T>(&mut self, list: fn(&mut Plan) -> &mut Vec<T>) {
        let mut size = list(&mut self.plan).len();
        while size > 0 {
            let mut end = list(&mut self.plan).len();
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(|plan| drop(list(plan).drain(start..end)));
                end = start;
            }
            size = size.min(list(&mut self.plan).len()) / 2;
        }
    }

    /// Steps that only pass time can go as one wait.
    fn merge_waits(&mut self) {
        for size in [8, 4, 2] {
            let mut start = 0;
            while start + size <= self.plan.steps.len() && self.plan.steps.len() > SHORT {
                let pace = self.plan.world.pace_ms;
                let time = |step: &Step| if let Step::Wait { ms } = step { *ms } else { pace };
                let ms = self.plan.steps[start..start + size].iter().map(time).sum();
                if !self.attempt(|plan| drop(plan.steps.splice(start..start + size, [Step::Wait { ms }]))) {
                    start += size / 2;
                }
            }
        }
    }

    fn simplify(&mut self) {
        for plainer in PLAINER {
            while self.attempt(|plan| plainer(&mut plan.world)) {}
        }
        for index in 0..self.plan.steps.len() {
            let step = &self.plan.steps[index];
            if let Some(once) = step.with("times", 1).filter(|_| step.number("times") > Some(1)) {
                self.attempt(|plan| plan.steps[index] = once);
            }
        }
    }
}
