//! `./x sim-coverage`: the lines of the actor crates that simulation runs.

use std::{
    collections::BTreeMap,
    env,
    fmt::{self, Write},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use crate::{
    cargo::{self, Cargo},
    files,
    runner::{Outcome, Runner},
    scope,
};

const CPU_SECONDS: u64 = 300;

#[derive(clap::Args)]
pub struct Arguments {
    /// The profiles, each of which plays every seed
    #[arg(long, value_delimiter = ',', default_value = "chaos,wild,hub")]
    profiles: Vec<String>,
    #[command(flatten)]
    runner: Runner,
    /// Give a row to each file, not to each folder
    #[arg(long)]
    files: bool,
    /// Also print the lines that never ran, of the files under this path
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = "actors")]
    uncovered: Option<PathBuf>,
    /// Where the reports go [default: target/coverage]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    cargo: Cargo,
}

/// For each file, whether each of its lines of code ran.
type Lines = BTreeMap<String, BTreeMap<usize, bool>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
struct Tally {
    covered: usize,
    lines: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = 100.0 * self.covered as f64 / self.lines.max(1) as f64;
        write!(out, "{percent:5.1}% {:6} of {:6}", self.covered, self.lines)
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    let (root, folder) = (env::current_dir()?, cargo::target().join("coverage"));
    let _lock = files::lock(&folder)?;
    let llvm = PathBuf::from(files::output(&mut Command::new("sim/llvm-tools.sh"))?.trim());
    let built = arguments.cargo.build(&root, &root.join("sim/instrument.sh"), &folder)?;
    let binary = built.map_err(|errors| cargo::failure(&errors))?;
    if arguments.cargo.build_only {
        return Ok(());
    }
    let (raw, merged) = (tempfile::tempdir_in(&folder)?, folder.join("merged.profdata"));
    let failures = play(&arguments, &binary, raw.path())?;
    let profiles = fs::read_dir(&raw)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    ensure!(!profiles.is_empty(), "no run left its counts");
    files::output(Command::new(llvm.join("llvm-profdata")).args(["merge", "-o"]).arg(&merged).args(profiles))?;
    let mut export = Command::new(llvm.join("llvm-cov"));
    export.args(["export", "--format=lcov", "--skip-functions", "--skip-branches", "--instr-profile"]);
    let lcov = files::output(export.arg(merged).arg(binary).arg(root.join("actors")))?;
    let lines = parse(&lcov, &root)?;

    let Arguments { profiles, runner, .. } = &arguments;
    let modules =
        tally(&lines, |file| if arguments.files { file } else { file.rsplit_once('/').unzip().0.unwrap_or(file) });
    let totals =
        tally(
            &lines,
            |file| {
                if scope::is_under(file, scope::CORE) { "room, federation and commit code" } else { "the rest" }
            },
        );
    let mut text = String::new();
    for table in [&modules, &totals] {
        table.iter().try_for_each(|(name, tally)| writeln!(text, "{tally}  {name}"))?;
        text.push('\n');
    }
    failures.iter().try_for_each(|failure| writeln!(text, "{failure}"))?;
    writeln!(text, "seeds {:?} of {}; {} failed", runner.seeds(), profiles.join(", "), failures.len())?;
    let report = json!({
        "profiles": profiles, "first": runner.first, "runs": runner.runs, "failures": failures,
        "totals": totals, "modules": modules,
    });
    let out = arguments.out.unwrap_or(folder);
    files::write(&out.join("report.txt"), &text)?;
    files::write(&out.join("report.json"), format!("{report:#}\n"))?;
    files::write(&out.join("uncovered.txt"), uncovered(&lines, Path::new("actors"))?)?;
    files::write(&out.join("lcov.info"), lcov)?;
    if let Some(path) = &arguments.uncovered {
        files::print(&uncovered(&lines, path)?);
    }
    files::print(&text);
    Ok(())
}

/// Gives the runs that failed. Counters are not atomic, so each run is a process, which adds its counts to a file in `raw`.
fn play(Arguments { profiles, runner, .. }: &Arguments, binary: &Path, raw: &Path) -> Result<Vec<String>> {
    let runs = runner.seeds().flat_map(|seed| profiles.iter().map(move |profile| (profile.as_str(), seed)));
    let (runs, failures) = (Mutex::new(runs), Mutex::new(Vec::new()));
    runner.repeat(|| {
        let Some((profile, seed)) = runs.lock().next() else { return Ok(false) };
        let run = runner.play(binary, (profile, seed), ("LLVM_PROFILE_FILE", raw.join("%m.profraw")), CPU_SECONDS)?;
        if let Outcome::Failed { by, message } = run.outcome {
            failures.lock().push(format!("seed {seed} of {profile}: {by}: {message}"));
        }
        Ok(true)
    })?;
    let mut failures = failures.into_inner();
    failures.sort();
    Ok(failures)
}

fn parse(lcov: &str, root: &Path) -> Result<Lines> {
    let (mut lines, mut file) = (Lines::new(), String::new());
    for line in lcov.lines() {
        if let Some(path) = line.strip_prefix("SF:") {
            let path = Path::new(path).strip_prefix(root).with_context(|| format!("{path} is in another tree"))?;
            file = path.display().to_string();
        } else if let Some((number, count)) = line.strip_prefix("DA:").and_then(|rest| rest.split_once(',')) {
            lines.entry(file.clone()).or_default().insert(number.parse()?, count != "0");
        }
    }
    Ok(lines)
}

fn tally(lines: &Lines, group: impl Fn(&str) -> &str) -> BTreeMap<&str, Tally> {
    let mut tallies = BTreeMap::<_, Tally>::new();
    for (file, lines) in lines {
        let tally = tallies.entry(group(file)).or_default();
        tally.covered += lines.values().filter(|ran| **ran).count();
        tally.lines += lines.len();
    }
    tallies
}

fn uncovered(lines: &Lines, under: &Path) -> Result<String> {
    let mut text = String::new();
    for (file, lines) in lines.iter().filter(|(file, _)| scope::is_under(file, &[under])) {
        for (number, line) in (1..).zip(files::read(file)?.lines()) {
            if lines.get(&number) == Some(&false) {
                writeln!(text, "{file}:{number}: {line}")?;
            }
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_tallied_by_group() {
        let lcov = "SF:/w/a/x.rs\nDA:1,0\nDA:2,10\nLF:2\nend_of_record\nSF:/w/a/y.rs\nDA:7,1\nSF:/w/b/z.rs\nDA:1,0\n";
        let lines = parse(lcov, Path::new("/w")).unwrap();
        let expected = [("a", Tally { covered: 2, lines: 3 }), ("b", Tally { covered: 0, lines: 1 })];
        assert_eq!(tally(&lines, |file| &file[..1]), BTreeMap::from(expected));
    }
}
