//! The plans that are kept under `fixtures/plans/`, and the form that plans are written in.

#![expect(clippy::disallowed_methods, reason = "these tests read real files")]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use weft_sim::{Options, Plan, Profile, Status, run};
use weft_store::plants::PLANTS;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/plans")
}

fn read(path: &Path) -> Plan {
    let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    Plan::parse(&text).unwrap_or_else(|error| panic!("{}: {error:#}", path.display()))
}

#[test]
fn the_plans_of_bugs_that_were_fixed_pass() {
    let paths = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.is_file()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let report = run(&read(&path), &Options::default());
        assert_eq!(report.status, Status::Passed, "{}\n{report}", path.display());
    }
}

#[test]
fn each_planted_bug_fails_a_short_plan_that_passes_without_it_and_every_checker_catches_one() {
    let mut catchers = BTreeSet::new();
    for (name, _) in PLANTS {
        let mut plan = read(&folder().join(format!("plants/{name}.toml")));
        assert!(plan.size() <= 20, "{name}");
        // A change in the server's timing can move a race, so the plan has a few seeds in which to meet it.
        let caught = (0..20).find_map(|next| {
            plan.seed += next;
            run(&plan, &Options { plant: Some(name), logs: None }).violations.first().map(|first| first.checker)
        });
        catchers.insert(caught.unwrap_or_else(|| panic!("{name} is not caught")));
        let report = run(&plan, &Options::default());
        assert_eq!(report.status, Status::Passed, "{name}\n{report}");
    }
    assert_eq!(catchers.len(), 15, "{catchers:?}");
}

#[test]
fn every_drawn_plan_reads_back_as_itself() {
    for profile in [Profile::Default, Profile::Chaos, Profile::Hub, Profile::Wild, Profile::Cluster] {
        for seed in (0..10).chain([u64::MAX]) {
            let plan = Plan::draw(seed, profile);
            assert_eq!(Plan::parse(&plan.to_string()).unwrap(), plan);
        }
    }
}

#[test]
fn the_daemon_is_built_without_the_planted_bugs() {
    let features = |package| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args([
            "tree",
            "--offline",
            "--edges=normal",
            "--prefix=none",
            "--format={p} [{f}]",
            "--package",
            package,
        ]);
        let tree = String::from_utf8(cargo.output().unwrap().stdout).unwrap();
        tree.lines().find(|line| line.starts_with("weft-actors ")).unwrap().to_owned()
    };
    assert!(features("weft-sim").ends_with("[simulation]"));
    assert!(features("weft-server").ends_with("[]"));
}
