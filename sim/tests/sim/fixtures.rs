//! `weft-sim dag` and `weft-sim fixtures`, and the fixtures themselves.

#![expect(clippy::disallowed_methods, reason = "these tests run a real command on real files")]

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use weft_sim::{
    dag::{Answer, Dag},
    fixtures::Folder,
};
use weft_store::config;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");
const SAMPLE: &str = "ban-voids-topic.json";

/// A folder with one fixture, `one`, and its answer.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        fs::create_dir(scratch.path("expected")).unwrap();
        fs::copy(format!("{FIXTURES}/{SAMPLE}"), scratch.path("one.json")).unwrap();
        fs::copy(format!("{FIXTURES}/expected/{SAMPLE}"), scratch.path("expected/one.json")).unwrap();
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weft-sim"));
        command.current_dir(self.0.path()).args(line.split(' ')).args(["-o", "json"]);
        command
    }

    #[track_caller]
    fn run(&self, line: &str, exit_code: i32) -> Value {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(exit_code), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[track_caller]
fn assert_says(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{text} lacks {part:?}");
}

fn oracle_answer(dag: &Dag) -> Answer {
    let (mut oracle, mut answer) = (weft_oracle::Room::new(&dag.room_version).unwrap(), Answer::default());
    let names = |state: &weft_oracle::State| state.values().map(|id| dag.name(id)).collect();
    for json in &dag.events {
        let pdu: ruma::CanonicalJsonObject = serde_json::from_str(json.get()).unwrap();
        let id = oracle.add(&pdu).unwrap();
        answer.rejected.extend(oracle.is_rejected(&id).unwrap().then(|| dag.name(&id)));
        if pdu["prev_events"].as_array().unwrap().len() > 1 {
            answer.state_before.insert(dag.name(&id), names(oracle.state_before(&id).unwrap()));
        }
        answer.final_state = names(oracle.state_after(&id).unwrap());
    }
    answer
}

#[test]
fn every_fixture_gives_its_expected_answer() {
    let summary = Folder(FIXTURES.into()).run(None, false).unwrap();
    assert!(summary.exit_code == 0 && summary.totals.passed >= 20, "{summary}");
}

#[test]
fn every_fixture_gives_the_oracles_answer_however_narrow_the_window() {
    for path in Folder(FIXTURES.into()).fixtures().unwrap() {
        let dag = Dag::read(&path).unwrap();
        for window in ["max_fork_window = 1", ""] {
            let config: config::Rooms = toml::from_str(window).unwrap();
            assert_eq!(dag.answer(&config).unwrap(), oracle_answer(&dag), "{} {window}", path.display());
        }
    }
}

#[test]
fn a_skeleton_fills_in_to_the_same_signed_events_everywhere() {
    let scratch = Scratch::new();
    scratch.write("full.json", scratch.run("dag one.json --canonical", 0).to_string());
    // The last event's ID is a hash over all the others.
    let merges = scratch.run("dag full.json", 0)["state_before"].take();
    assert_eq!(Vec::from_iter(merges.as_object().unwrap().keys()), ["$buoJ0l0pnJzgqb8PbGP_Pqs9NLetM3HSgmLWz0xMAJs"]);
}

#[test]
fn a_canonical_file_is_refused_for_a_bad_signature_or_a_missing_event() {
    let scratch = Scratch::new();
    let sound = scratch.run("dag one.json --canonical", 0);
    let refuses = |spoil: fn(&mut Value), cause: &str| {
        let mut dag = sound.clone();
        spoil(&mut dag);
        scratch.write("full.json", dag.to_string());
        let error = scratch.run("dag full.json", 2)["error"].take();
        assert_says(&error, "full.json: ");
        assert_says(&error, cause);
    };
    refuses(|dag| dag["events"][2]["origin_server_ts"] = json!(1), "event 3: The signatures");
    refuses(|dag| dag["server_keys"]["a.test"] = dag["server_keys"]["b.test"].clone(), "event 1: The signatures");
    refuses(|dag| drop(dag.as_object_mut().unwrap().remove("server_keys")), "missing field `server_keys`");
    refuses(|dag| drop(dag["events"].as_array_mut().unwrap().remove(2)), "must come before it");
    refuses(|dag| drop(dag["events"].as_array_mut().unwrap().remove(0)), "the first event must be m.room.create");
}

#[test]
fn a_drift_fails_with_a_diff_until_it_is_updated() {
    let scratch = Scratch::new();
    let right = scratch.read("expected/one.json");
    scratch.write("expected/one.json", right.replace("\"ban\"", "\"topic\""));
    let report = scratch.run("fixtures --dir .", 1);
    assert_eq!(report["totals"], json!({"fixtures": 1, "passed": 0, "failed": 1, "invalid": 0, "updated": 0}));
    assert_says(&report["results"][0]["diff"], "\n+    \"ban\",\n");
    assert_says(&report["results"][0]["diff"], "\n-    \"topic\"\n");

    assert_eq!(scratch.run("fixtures --dir . --update", 0)["totals"]["updated"], 1);
    assert_eq!(scratch.read("expected/one.json"), right);
    assert_eq!(scratch.run("fixtures --dir .", 0)["results"], json!([{"name": "one", "status": "passed"}]));
}

#[test]
fn a_missing_answer_fails_and_a_damaged_one_is_invalid_until_updated() {
    let scratch = Scratch::new();
    scratch.write("expected/one.json", "<<<<<<< ours");
    assert_says(&scratch.run("fixtures --dir .", 2)["results"][0]["message"], "expected/one.json: expected value");
    scratch.run("fixtures --dir . --update", 0);
    fs::remove_dir_all(scratch.path("expected")).unwrap();
    assert_says(&scratch.run("fixtures --dir .", 1)["results"][0]["message"], "--update writes it");
    scratch.run("fixtures --dir . --update", 0);
    scratch.run("fixtures --dir .", 0);
}

#[test]
fn an_unreadable_fixture_is_named_with_its_cause_and_keeps_its_answer() {
    let scratch = Scratch::new();
    let (sound, answer) = (scratch.read("one.json"), scratch.read("expected/one.json"));
    scratch.write("two.json", &sound);
    scratch.write("expected/two.json", &answer);
    let with = |old: &str, new: &str| sound.replacen(old, new, 1).into_bytes();
    for (bytes, cause) in [
        (Vec::new(), "not a JSON object"),
        (sound.as_bytes()[..300].to_vec(), "EOF while parsing"),
        (format!("\u{feff}{sound}").encode_utf16().flat_map(u16::to_le_bytes).collect(), "not UTF-8"),
        (br#"{"room_version": "11", "events": []}"#.to_vec(), "it needs `events`"),
        (with("\"11\"", "\"13\""), "Room version 13 is not supported"),
        (with("\"parents\"", "\"parent\""), "unknown field `parent`"),
        (with("[\"carol\"]", "[\"merge\"]"), "no earlier event has the label `merge`"),
        (with("\"label\": \"bob\"", "\"label\": \"alice\""), "event 5 (alice): an earlier event has the same label"),
        (with("\"join\"", "\"Join\""), "event 2 (alice) is rejected: "),
        (with("\"parents\"", "\"rejected\": true, \"parents\""), "marked as rejected, but the rules allow it"),
        (with("100", "1.5"), "line 7"),
    ] {
        scratch.write("one.json", bytes);
        let report = scratch.run("fixtures --dir . --update", 2);
        assert_eq!(report["totals"], json!({"fixtures": 2, "passed": 1, "failed": 0, "invalid": 1, "updated": 0}));
        assert_says(&report["results"][0]["message"], "one.json: ");
        assert_says(&report["results"][0]["message"], cause);
        assert_eq!(scratch.read("expected/one.json"), answer);
    }
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let scratch = Scratch::new();
    for name in ["one.json", "expected/one.json"] {
        scratch.write(name, format!("\u{feff}{}", scratch.read(name).replace('\n', " \r\n")));
    }
    scratch.write("._one.json", [0, 5, 22, 7]);
    assert_eq!(scratch.run("fixtures --dir .", 0)["totals"]["passed"], 1);
}

#[test]
fn one_fixture_can_be_chosen_and_choosing_none_is_bad_usage() {
    let scratch = Scratch::new();
    scratch.write("broken.json", "{");
    assert_eq!(scratch.run("fixtures --dir . --fixture one", 0)["totals"]["fixtures"], 1);
    assert_says(&scratch.run("fixtures --dir . --fixture once", 2)["error"], "the nearest is `one`");
    assert_says(&scratch.run("fixtures", 2)["error"], "can't list fixtures");
    fs::create_dir(scratch.path("fixtures")).unwrap();
    assert_says(&scratch.run("fixtures", 2)["error"], "holds no fixture");
}

#[test]
fn a_watch_runs_again_when_a_file_is_saved() {
    let scratch = Scratch::new();
    let mut child = scratch.command("fixtures --dir . --watch").stdout(Stdio::piped()).spawn().unwrap();
    let (lines, (sender, reports)) = (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let next = || serde_json::from_str::<Value>(&reports.recv_timeout(Duration::from_secs(60)).ok()?).ok();
    let first = next();
    scratch.write("one.json", "{");
    let second = next();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!([&first.unwrap()["status"], &second.unwrap()["status"]], ["passed", "invalid"]);
}
