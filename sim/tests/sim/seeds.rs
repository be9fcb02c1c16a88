//! Fixed seeds pass, and replay in another process.

use std::process::Command;

use serde_json::Value;

fn run(seed: u64) -> Value {
    let arguments = ["run", "--seed", &seed.to_string(), "-o", "json"];
    let output = Command::new(env!("CARGO_BIN_EXE_weft-sim")).args(arguments).output().unwrap();
    assert!(output.status.success(), "seed {seed}: {output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn fifty_seeds_pass_with_the_same_digest_in_a_second_process() {
    let mut digests = std::collections::BTreeSet::new();
    for seed in 0..50 {
        let (first, second) = std::thread::scope(|scope| {
            let second = scope.spawn(|| run(seed));
            (run(seed), second.join().unwrap())
        });
        assert_eq!(first, second);
        assert_eq!(first["status"], "passed");
        let reached = |mark: &str| first["marks"][mark].as_u64().unwrap() > 0;
        assert!(
            reached("partition") && reached("heal") && (reached("fork_case_2") || reached("fork_case_3")),
            "{first}"
        );
        assert!(digests.insert(first["digest"].to_string()), "two seeds share a digest");
    }
}
