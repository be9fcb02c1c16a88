//! `weft-sim shrink`.

use std::{
    cell::Cell,
    fmt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use indicatif::ProgressBar;
use serde::Serialize;
use weft_sim::{Options, Plan, Profile, page};

use super::{
    Output,
    choice::{Planted, write},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    seed: u64,
    #[arg(long, default_value_t)]
    profile: Profile,
    #[command(flatten)]
    planted: Planted,
    /// Where to write the shrunk plan
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Also write its page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Shrunk {
    steps_before: usize,
    steps_after: usize,
    violation: String,
    replay: String,
}

impl fmt::Display for Shrunk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { steps_before, steps_after, violation, replay } = self;
        writeln!(out, "{steps_before} steps shrank to {steps_after}\n{violation}\n    {replay}")
    }
}

pub fn main(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let Arguments { seed, profile, planted, out, html } = arguments;
    output.print(&shrink_to(&Plan::draw(seed, profile), &planted.options()?, &out, html.as_deref())?);
    Ok(ExitCode::SUCCESS)
}

pub fn shrink_to(plan: &Plan, options: &Options, out: &Path, html: Option<&Path>) -> anyhow::Result<Shrunk> {
    let spinner = ProgressBar::new_spinner();
    let saved = Cell::new(usize::MAX);
    let progress = |best: &Plan| {
        spinner.set_message(format!("shrinking seed {}: {} steps", plan.seed, best.size()));
        // A shrink that is interrupted leaves its best plan. The last write reports a file that can't be written.
        if saved.replace(best.size()) != best.size() {
            drop(write(out, &best.to_string()));
        }
    };
    let shrunk = weft_sim::shrink(plan, options, progress);
    spinner.finish_and_clear();
    let (small, report) =
        shrunk.with_context(|| format!("seed {} passes, so there is nothing to shrink", plan.seed))?;
    let violation = report.violations[0].to_string();
    let plant = options.plant.map(|plant| format!(" --plant {plant}")).unwrap_or_default();
    write(out, &format!("# {}\n{small}", violation.replace(char::is_control, " ")))?;
    if let Some(path) = html {
        write(path, &page::render(&small, &report, options.plant))?;
    }
    let replay = format!("weft-sim replay {}{plant}", out.display());
    Ok(Shrunk { steps_before: plan.size(), steps_after: small.size(), violation, replay })
}
