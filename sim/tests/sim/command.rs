//! The `weft-sim` command, from a failing seed to its page.

#![expect(clippy::disallowed_methods, reason = "these tests drive a real process on real files")]

use std::{fs, process::Command};

use serde_json::Value;

/// The exit code, the JSON document and the standard error of `weft-sim ARGUMENTS`.
pub fn weft_sim(arguments: &[&str]) -> (i32, Value, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_weft-sim")).args(arguments).args(["-o", "json"]).output().unwrap();
    let document = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code().unwrap(), document, String::from_utf8(output.stderr).unwrap())
}

const FORK: &str = r#"seed = 1
steps = [
    { do = "partition", side = [0], reset = true },
    { do = "set_state", user = "admin0", room = 0, type = "m.room.topic", text = "<script>alert(0)</script>" },
    { do = "set_state", user = "admin1", room = 0, type = "m.room.name", text = "</svg><img src=x>" },
]
"#;

fn replay(plan: &str, arguments: &[&str]) -> (i32, Value, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, plan).unwrap();
    weft_sim(&[&["replay", file.path().to_str().unwrap()], arguments].concat())
}

#[test]
fn a_failure_that_explore_finds_replays_and_shrinks_to_a_plan_that_fails_only_with_its_bug() {
    let plant = ["--plant", "state_ids_one_branch"];
    let (code, findings, _) = weft_sim(&[&["explore", "--seeds", "7..9"], &plant[..]].concat());
    assert_eq!((code, &findings["runs"]), (1, &2.into()), "{findings}");
    let failure = &findings["failures"][0];
    let (code, report, _) = weft_sim(&Vec::from_iter(failure["replay"].as_str().unwrap().split(' ').skip(1)));
    assert_eq!((code, &report["violations"][0]), (1, &failure["violation"]));

    let folder = tempfile::tempdir().unwrap();
    let (seed, out) = (failure["seed"].to_string(), folder.path().join("new/small.toml").display().to_string());
    let (code, shrunk, _) = weft_sim(&[&["shrink", "--seed", &seed, "--out", &out], &plant[..]].concat());
    assert!(
        code == 0 && shrunk["steps_before"].as_u64() > Some(30) && shrunk["steps_after"].as_u64() < Some(6),
        "{shrunk}"
    );
    assert_eq!(weft_sim(&["replay", &out, plant[0], plant[1]]).0, 1);
    assert_eq!(weft_sim(&["replay", &out]).0, 0);
}

#[test]
fn the_page_shows_the_differing_state_and_keeps_users_text_as_text() {
    let page = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(replay(FORK, &["--plant", "state_ids_one_branch", "--html", page.path().to_str().unwrap()]).0, 1);
    let page = fs::read_to_string(page).unwrap();
    for wanted in ["First point of divergence", "<th>hs0<th>the oracle", "class=Partition", "&lt;script&gt;", "&lt;img"]
    {
        assert!(page.contains(wanted), "{wanted}");
    }
    assert!(!page.contains("<script") && !page.contains("<img") && !page.contains("http:") && !page.contains("https:"));
}

#[test]
fn logs_can_be_kept_to_one_server_or_room_and_do_not_change_the_run() {
    // The partition must last until an attempt to connect has failed.
    let plan = FORK.replace("\n]", "\n    { do = \"wait\", ms = 15000 },\n]");
    let (_, quiet, nothing) = replay(&plan, &[]);
    let (_, logged, one_server) = replay(&plan, &["--server", "hs1"]);
    assert_eq!((&quiet["digest"], nothing.as_str()), (&logged["digest"], ""));
    assert!(one_server.contains(" hs1 ") && one_server.contains("will try again") && !one_server.contains(" hs0 "));
    let one_room = replay(&plan, &["--room", "0"]).2;
    assert!(one_room.contains(" hs0 ") && one_room.contains("merged") && !one_room.contains("will try again"));
}

#[test]
fn a_plan_saved_with_a_byte_order_mark_and_crlf_is_the_same_plan() {
    let saved = format!("\u{feff}{}", FORK.replace('\n', "\r\n"));
    let (code, report, _) = replay(&saved, &[]);
    assert_eq!((code, report), (0, replay(FORK, &[]).1));
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    for (from, to, cause) in [
        ("partition", "partytion", "unknown variant `partytion`"),
        ("admin1", "admin9", "step 3"),
        ("admin1", "dave1", "`dave1` is no user"),
        ("reset", "rest", "unknown field `rest`"),
        ("seed = 1", "seed = 1\nworld.homes = 0", "homes is 0"),
    ] {
        let (code, document, said) = replay(&FORK.replace(from, to), &[]);
        assert!(code == 2 && said.contains(cause) && document["status"] == "error", "{to}: {said}");
    }
    assert_eq!(weft_sim(&["replay", "no-such-plan.toml"]).0, 2);
    assert_eq!(weft_sim(&["run", "--seed", "1", "--plant", "no_such_bug"]).0, 2);
    assert_eq!(weft_sim(&["explore", "--seeds", "5..5"]).0, 2);
}
