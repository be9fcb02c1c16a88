//! Seeds pass, and replay in another process.

use std::{collections::BTreeSet, process::Command};

use serde_json::Value;

use crate::command::weft_sim;

/// Runs a seed in two processes at once, and gives the report that they agree on.
fn run_twice(seed: u64, profile: &str) -> Value {
    let run = || weft_sim(&["run", "--seed", &seed.to_string(), "--profile", profile]);
    let (first, second) = std::thread::scope(|scope| {
        let second = scope.spawn(run);
        (run(), second.join().unwrap())
    });
    let (code, report, _) = &first;
    assert_eq!(*code, 0, "weft-sim run --seed {seed} --profile {profile}\n{}", report["violations"]);
    assert_eq!(first, second);
    first.1
}

#[test]
fn fifty_seeds_pass_with_the_same_digest_in_a_second_process() {
    let mut digests = BTreeSet::new();
    for seed in 0..50 {
        let report = run_twice(seed, "default");
        let reached = |mark: &str| report["marks"][mark].as_u64().unwrap() > 0;
        let merged = ["fork_case_2", "fork_case_3", "fork_overflow"].into_iter().any(reached);
        assert!(report["servers"].as_u64() >= Some(3) && reached("partition") && reached("heal") && merged, "{report}");
        assert_eq!(reached("rate_limited"), seed % 8 == 7, "{report}");
        assert!(digests.insert(report["digest"].to_string()), "two seeds share a digest");
    }
}

#[test]
fn chaos_and_hub_seeds_pass_with_the_same_digest_in_a_second_process() {
    for (seed, profile) in [(0, "chaos"), (1, "chaos"), (0, "hub")] {
        assert!(run_twice(seed, profile)["events"].as_u64() > Some(50));
    }
}

#[test]
fn wild_seeds_pass_with_the_same_digest_in_a_second_process() {
    let reports = Vec::from_iter((0..12).map(|seed| run_twice(seed, "wild")));
    for mark in ["death", "silent_death", "notary_asked", "partial_sync", "unverifiable_event", "odd_event"] {
        assert!(reports.iter().any(|report| report["marks"][mark].as_u64() > Some(0)), "no seed reaches {mark}");
    }
}

#[test]
fn cluster_seeds_pass_with_the_same_digest_in_a_second_process() {
    let reports = Vec::from_iter((0..8).map(|seed| run_twice(seed, "cluster")));
    for mark in ["failover", "lost_commit_reply", "leader_paused", "lagging_node", "disk_lost", "echo"] {
        assert!(reports.iter().any(|report| report["marks"][mark].as_u64() > Some(0)), "no seed reaches {mark}");
    }
}

#[test]
fn probes_pass_and_reach_every_verdict() {
    let explore = |part| weft_sim(&["explore", "--profile", "chaos", "--part", part, "--seeds", "0..12"]);
    let [rooms, accounts] = ["room-probes", "account-probes"].map(explore);
    assert_eq!((rooms.0, accounts.0), (0, 0), "{} {}", rooms.1["failures"], accounts.1["failures"]);
    for mark in
        ["request_refused", "push_accepted", "push_soft_failed", "push_rejected", "push_dropped", "history_withheld"]
    {
        assert!(rooms.1["marks"][mark].as_u64() > Some(0), "no seed reaches {mark}");
    }
    assert!(accounts.1["marks"]["account_refusal"].as_u64() > Some(0));
}

#[test]
fn seeds_that_draw_room_versions_1_and_2_pass() {
    for version in ["1", "2"] {
        let arguments = ["--part", "room-probes", "--room-versions", version, "--seeds", "0..40"];
        let (code, findings, _) = weft_sim(&[&["explore", "--profile", "chaos"], &arguments[..]].concat());
        assert_eq!(code, 0, "{}", findings["failures"]);
        assert!((1..20).contains(&findings["runs"].as_u64().unwrap()), "{}", findings["runs"]);
    }
}

#[test]
fn seeds_derived_from_the_commit_pass() {
    // Outside a checkout there is no commit, and the seeds are those of the empty name.
    let commit =
        Command::new("git").args(["rev-parse", "HEAD"]).output().map(|output| output.stdout).unwrap_or_default();
    let first = commit.iter().fold(1 << 20, |seed: u32, byte| seed.wrapping_mul(31).wrapping_add((*byte).into()));
    let (code, findings, _) = weft_sim(&["explore", "--seeds", &format!("{first}..{}", u64::from(first) + 4)]);
    assert_eq!((code, &findings["runs"]), (0, &4.into()), "{}", findings["failures"]);
}
