//! `weft-sim explore`.

use std::{num::NonZeroUsize, ops::Range, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use weft_sim::{Part, Profile, explore::Campaign};

use super::{Output, choice::Planted, exit_code, shrink::shrink_to};

/// Where standard error is no terminal, a line is printed after this many runs.
const RUNS_PER_LINE: u64 = 500;

#[derive(clap::Args)]
pub struct Arguments {
    /// From A up to but not including B; with --for, B may be left out
    #[arg(long, value_name = "A..B", value_parser = seed_range)]
    seeds: Range<u64>,
    /// Stop after this much real time, such as 90s or 10m
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    limit: Option<Duration>,
    #[arg(long, default_value_t)]
    profile: Profile,
    /// Play only this part of each plan
    #[arg(long, value_enum, default_value_t)]
    part: Part,
    /// Play only the seeds that draw a room of one of these versions, such as 1,2
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=12))]
    room_versions: Vec<u32>,
    #[command(flatten)]
    planted: Planted,
    /// Stop after this many failures
    #[arg(long, value_name = "N")]
    max_failures: Option<NonZeroUsize>,
    /// How many runs at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Shrink each failure, and write its plan and its page to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Vary the plans that reach rare marks. A failure then replays only from its file
    #[arg(long, requires = "out")]
    guided: bool,
}

fn seed_range(text: &str) -> anyhow::Result<Range<u64>> {
    let (start, end) = text.split_once("..").context("write it as A..B")?;
    let range = start.parse()?..if end.is_empty() { u64::MAX } else { end.parse()? };
    ensure!(!range.is_empty(), "it holds no seed, since B is left out of A..B");
    Ok(range)
}

pub fn main(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let Arguments { seeds, limit, profile, part, room_versions, planted, max_failures, jobs, out, guided } = arguments;
    let options = planted.options()?;
    ensure!(seeds.end < u64::MAX || limit.is_some() || max_failures.is_some(), "seeds with no end need --for");
    let bar = ProgressBar::new(limit.map_or(seeds.end - seeds.start, |limit| limit.as_secs()));
    bar.set_style(ProgressStyle::with_template("{elapsed} {wide_bar} {msg}")?);
    let jobs = jobs.map_or_else(std::thread::available_parallelism, Ok)?.get();
    let campaign = Campaign {
        seeds,
        profile,
        part,
        room_versions,
        plant: options.plant,
        limit,
        max_failures: max_failures.map(NonZeroUsize::get),
        jobs,
        guided,
    };
    let findings = campaign.explore(|so_far, failure| {
        let failed = so_far.failures.len() + usize::from(failure.is_some());
        bar.set_position(if limit.is_some() { so_far.real_seconds as u64 } else { so_far.runs });
        bar.set_message(format!("{} runs, {failed} failed, {:.1} runs/s", so_far.runs, so_far.runs_per_second));
        if let Some(failure) = failure {
            bar.suspend(|| eprintln!("{failure}"));
        }
        if bar.is_hidden() && so_far.runs % RUNS_PER_LINE == 0 {
            eprintln!("{}", bar.message());
        }
    });
    bar.finish_and_clear();
    for (folder, failure) in out.iter().flat_map(|folder| findings.failures.iter().map(move |one| (folder, one))) {
        let [plan, page] = ["toml", "html"].map(|kind| folder.join(format!("{profile}-{}.{kind}", failure.seed)));
        eprint!("{}", shrink_to(&failure.plan, &options, &plan, Some(&page))?);
    }
    output.print(&findings);
    Ok(exit_code(findings.failures.is_empty()))
}
