//! Metrics, health and logs.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, eventually, free_port, request};

#[test]
fn metrics_count_requests_and_show_a_link_that_lags() {
    let port = free_port();
    let (one, mut two) = (Daemon::with(&format!("metrics.address = '127.0.0.1:{port}'")), Daemon::start());
    let alice = one.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    two.register("bob").join(&room, &alice);
    let metric = |name: &str| {
        let text = request("GET", &format!("http://127.0.0.1:{port}/metrics"), &[], b"").unwrap().bytes;
        String::from_utf8(text).unwrap().lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
    };
    assert_eq!(
        metric(r#"weft_requests_total{method="POST",route="/_matrix/client/v3/createRoom",status="2xx"}"#),
        Some(1)
    );
    assert_eq!(metric(r#"weft_actors{kind="room"}"#), Some(1));
    assert!(metric("weft_commits_total") > Some(2));

    two.stop();
    alice.say(&room, "anyone?");
    let lag = format!("weft_link_lag_seconds{{server=\"{}\"}}", two.name);
    eventually("the link lags", || metric(&lag), |lag| *lag >= Some(1));
    two.restart();
    eventually("the link catches up", || metric(&lag), |lag| *lag == Some(0));
    assert_eq!(request("GET", &format!("{}/health", one.url), &[], b"").unwrap().bytes, b"OK\n");
    assert_eq!(request("GET", &format!("{}/metrics", one.url), &[], b"").unwrap().status, 404);
}

#[test]
fn the_dashboard_and_the_alerts_name_only_metrics_that_are_served() {
    let port = free_port();
    let (one, two) = (Daemon::with(&format!("metrics.address = '127.0.0.1:{port}'")), Daemon::start());
    let alice = one.register("alice");
    let (room, bob) = (alice.create_room(json!({"preset": "public_chat"})), two.register("bob"));
    bob.join(&room, &alice);
    alice.say(&room, "hello");
    bob.await_message(&room, "hello");
    let names = |text: &str| {
        let words = text.split(|letter: char| letter != '_' && !letter.is_ascii_alphanumeric());
        std::collections::BTreeSet::from_iter(words.filter(|word| word.starts_with("weft_")).map(str::to_owned))
    };
    let text = request("GET", &format!("http://127.0.0.1:{port}/metrics"), &[], b"").unwrap().bytes;
    let samples = str::from_utf8(&text).unwrap().lines().filter(|line| !line.starts_with('#'));
    let served = names(&Vec::from_iter(samples).join("\n"));
    for file in [include_str!("../../../deploy/grafana.json"), include_str!("../../../deploy/alerts.yml")] {
        serde_norway::from_str::<Value>(file).unwrap();
        assert!(names(file).len() > 3);
        assert_eq!(&names(file) - &served, [].into());
    }
}

#[test]
fn the_log_can_be_json_and_holds_no_secret_even_at_its_most_detailed() {
    let mut daemon = Daemon::prepare("log.json = true");
    daemon.environment.push(("WEFT_LOG", "trace".into()));
    daemon.restart();
    let alice = daemon.register("alice");
    daemon.anonymous().get(&format!("/account/whoami?access_token={}", alice.token)).ok();
    daemon.stop();
    let lines: Vec<Value> = daemon.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["route"] == "/_matrix/client/v3/account/whoami" && line["status"] == 200));
    assert!(!daemon.log().contains(&alice.token) && !daemon.log().contains("secret"));
}

#[test]
fn what_a_peer_says_can_not_pass_for_a_line_of_the_log() {
    let mut daemon = Daemon::prepare("");
    daemon.environment.push(("WEFT_LOG", "weft=debug".into()));
    daemon.restart();
    let (alice, peer) = (daemon.register("alice"), Peer::start());
    peer.answer("/_matrix/federation/v1/send", |_| (500, json!({"errcode": "M_UNKNOWN", "error": "no\nforged"})));
    alice.put("/sendToDevice/test/1", json!({"messages": {peer.user("bob"): {"*": {}}}})).ok();
    let log = eventually("the failure is logged", || daemon.log(), |log| log.contains("forged"));
    assert!(log.contains(r"no\nforged") && !log.contains("\nforged"), "{log}");
}
