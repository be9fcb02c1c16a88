//! `./x mutants`: which mechanical mutants the simulator kills.

mod build;
mod journal;
mod mutant;
mod report;
mod rewrite;
mod sites;
mod syntax;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::Deserialize;

use self::{build::Build, journal::Journal, mutant::Mutant, trial::Trial};
use crate::{
    cargo::{self, Cargo},
    files,
    runner::Runner,
    scope,
};

const EQUIVALENT: &str = "sim/measure/equivalent.toml";

#[derive(clap::Args)]
pub struct Arguments {
    /// The files and folders to mutate, under actors/
    #[arg(default_values = scope::CORE)]
    paths: Vec<PathBuf>,
    /// How many mutants to draw
    #[arg(long, value_name = "N", default_value_t = 200)]
    sample: usize,
    /// The seed that draws them
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Take these mutants, and no sample
    #[arg(long, value_name = "ID,..", value_delimiter = ',')]
    only: Vec<String>,
    /// Take the mutants that were not killed in an earlier report.json, and no sample
    #[arg(long, value_name = "FILE")]
    survivors_of: Option<PathBuf>,
    /// Print the mutants, and build nothing
    #[arg(long)]
    list: bool,
    /// The simulator's profiles, which take the seeds in turn
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "chaos,wild,chaos,wild,hub")]
    profiles: Vec<String>,
    #[command(flatten)]
    runner: Runner,
    /// Play at most this many of the seeds that reach each mutant
    #[arg(long, value_name = "N")]
    tries: Option<usize>,
    /// A run hangs once it has taken this much CPU time, and ten times as long as with no mutant
    #[arg(long, value_name = "SECONDS", default_value = "10")]
    hang: NonZeroU32,
    /// Where the reports go [default: target/mutants]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    cargo: Cargo,
}

impl Arguments {
    fn profile(&self, seed: u64) -> &str {
        &self.profiles[(seed % self.profiles.len() as u64) as usize]
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    let sources = files::of_workspace()?.into_iter().filter(|file| scope::is_source(file));
    let sources = sources.map(|file| Ok((file.clone(), files::read(file)?))).collect::<Result<_>>()?;
    let mut order = find(&sources, &arguments.paths)?;
    mutant::shuffle(&mut order, arguments.seed);
    let (only, equivalent) = (named(&arguments, &order)?, equivalent()?);
    let known = |id: &String| order.iter().any(|mutant| mutant.id == *id);
    for id in equivalent.keys().filter(|id| !known(id)) {
        eprintln!("{EQUIVALENT} lists {id}, which is no mutant of these paths");
    }
    eprintln!("{} places can be mutated", order.len());

    let folder = cargo::target().join("mutants");
    let chosen = |build: &Build<'_>| {
        let all = build.sample(if only.is_empty() { arguments.sample } else { usize::MAX });
        Vec::from_iter(all.into_iter().filter(|it| only.is_empty() || only.contains(&it.id)).cloned())
    };
    if arguments.list {
        let mutants = chosen(&Build::open(&folder, &sources, &order));
        files::print(&String::from_iter(mutants.iter().map(|mutant| format!("{mutant}\n"))));
        return Ok(());
    }
    let _lock = files::lock(&folder)?;
    let mut build = Build::open(&folder, &sources, &order);
    let binary = build.run(&arguments.cargo, arguments.sample, &only)?;
    let mutants = chosen(&build);
    ensure!(mutants.len() >= only.len(), "{} of the named mutants don't compile", only.len() - mutants.len());
    if arguments.cargo.build_only {
        return Ok(());
    }
    let trial = Trial {
        arguments: &arguments,
        binary: &binary,
        out: arguments.out.as_ref().unwrap_or(&folder),
        mutants: &mutants,
        equivalent,
        journal: Mutex::new(journal(&arguments, &binary, &folder)?),
    };
    files::print(&trial.run()?.to_string());
    Ok(())
}

fn find(sources: &BTreeMap<String, String>, paths: &[PathBuf]) -> Result<Vec<Mutant>> {
    let (offline, mut mutants) = (scope::offline_names(sources), Vec::<Mutant>::new());
    for (file, source) in sources {
        if scope::is_under(file, paths) && scope::is_under(file, &["actors"]) && !scope::is_offline(file) {
            mutants.extend(sites::find(file, source, &offline).with_context(|| format!("can't parse {file}"))?);
        }
    }
    for path in paths {
        let any = mutants.iter().any(|mutant| scope::is_under(&mutant.file, &[path]));
        ensure!(any, "nothing under {} can be mutated", path.display());
    }
    Ok(mutants)
}

/// The mutants that stand in for a sample, if any do.
fn named(arguments: &Arguments, all: &[Mutant]) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Earlier {
        mutants: Vec<Row>,
    }
    #[derive(Deserialize)]
    struct Row {
        id: String,
        verdict: String,
    }
    let (known, mut named) = (BTreeSet::from_iter(all.iter().map(|mutant| &mutant.id)), BTreeSet::new());
    for id in &arguments.only {
        ensure!(known.contains(id), "{id} is no mutant of these paths");
        named.insert(id.clone());
    }
    if let Some(path) = &arguments.survivors_of {
        let earlier = serde_json::from_str(&files::read(path)?);
        let Earlier { mutants } = earlier.with_context(|| format!("{} is no report", path.display()))?;
        named.extend(mutants.into_iter().filter(|it| it.verdict != "killed" && known.contains(&it.id)).map(|it| it.id));
        ensure!(!named.is_empty(), "{} has no survivor that the code still has", path.display());
    }
    Ok(named)
}

fn equivalent() -> Result<BTreeMap<String, String>> {
    let listed: BTreeMap<String, String> = toml::from_str(&files::read(EQUIVALENT)?).context(EQUIVALENT)?;
    for (id, reason) in &listed {
        ensure!(!reason.trim().is_empty(), "{EQUIVALENT} gives no reason for {id}");
    }
    Ok(listed)
}

/// Runs count again only for the same binary, profiles and limits.
fn journal(Arguments { profiles, hang, runner, .. }: &Arguments, binary: &Path, folder: &Path) -> Result<Journal> {
    let built = fs::metadata(binary)?;
    let key = mutant::hash(format!("{:?} {} {profiles:?} {hang} {}", built.modified()?, built.len(), runner.memory));
    Journal::open(&folder.join(format!("journal-{key}.jsonl")))
}
