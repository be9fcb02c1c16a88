//! `weft doctor` on deployments that are broken in one way each.

mod names;

use std::{fs, time::SystemTime};

use http::Response;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};

use crate::support::{Daemon, Peer, free_port};

const VERSION: &str = "/_matrix/federation/v1/version";
const KEYS: &str = "/_matrix/key/v2/server";

/// What the doctor says of `server`, trusting what `daemon` trusts.
fn examine(daemon: &Daemon, server: &str) -> (bool, String) {
    let output = daemon.command(format!("doctor {server}").trim()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

/// The doctor must fail with one fault, which it words as `fault`, and give a fix that has `fix` in it.
#[track_caller]
fn diagnose(daemon: &Daemon, server: &str, fault: &str, fix: &str) {
    let (passed, report) = examine(daemon, server);
    let failures = Vec::from_iter(report.split("FAIL").skip(1).map(|rest| Vec::from_iter(rest.lines().take(2))));
    assert!(!passed && failures.len() == 1, "{report}");
    assert!(
        failures[0][0].contains(fault) && failures[0][1].contains("Fix: ") && failures[0][1].contains(fix),
        "{report}"
    );
}

/// Gives a daemon that has not started a certificate from an authority of its own, which it trusts.
fn certify(daemon: &Daemon, name: &str, years: (i32, i32)) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Another test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.to_owned()]).unwrap());
    (params.not_before, params.not_after) = (date_time_ymd(years.0, 1, 1), date_time_ymd(years.1, 1, 1));
    let cert = params.signed_by(&key, &ca).unwrap();
    for (file, text) in [("ca.pem", ca.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())] {
        fs::write(daemon.path(file), text).unwrap();
    }
}

#[test]
fn a_sound_deployment_passes_every_check() {
    let (passed, report) = examine(&Daemon::start(), "");
    let checks = Vec::from_iter(report.lines().map(|line| Vec::from_iter(line.split_whitespace().take(2)).join(" ")));
    assert!(passed, "{report}");
    assert_eq!(checks, ["ok name", "ok certificate", "ok version", "ok keys", "ok clock"]);
}

#[test]
fn a_closed_port_and_a_plain_one_are_told_apart() {
    let daemon = Daemon::start();
    diagnose(&daemon, &format!("127.0.0.1:{}", free_port()), "Nothing listens", "Start Weft");
    diagnose(&daemon, &daemon.url["http://".len()..], "does not speak TLS", "tls = { cert, key }");
}

#[test]
fn each_fault_of_a_certificate_is_named() {
    for (name, years, fault, fix) in [
        ("127.0.0.1", (2001, 2002), "has expired", "Renew"),
        ("127.0.0.1", (3001, 3002), "is not valid yet", "clock"),
        ("other.test", (2001, 3001), "is not for 127.0.0.1", "a certificate for 127.0.0.1"),
    ] {
        let mut daemon = Daemon::prepare("");
        certify(&daemon, name, years);
        daemon.restart();
        diagnose(&daemon, "", fault, fix);
    }
    let (daemon, stranger) = (Daemon::start(), Daemon::prepare(""));
    certify(&stranger, "127.0.0.1", (2001, 3001));
    diagnose(&stranger, &daemon.name, "not from a trusted authority", "full chain");
}

#[test]
fn another_key_than_the_configs_is_noticed() {
    let mut daemon = Daemon::start();
    daemon.environment.push(("WEFT__SIGNING_KEY", format!("ed25519 new {}", "A".repeat(43))));
    diagnose(&daemon, "", "does not publish this config's key, ed25519:new", "Restart");
}

#[test]
fn a_wrong_proxy_wrong_keys_and_a_wrong_clock_are_named() {
    let (config, peer) = (Daemon::prepare(""), Peer::start());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let serve = |path, status, body: Value| peer.answer(path, move |_| (status, body.clone()));
    let keys = |at_ms| json!(peer.signer.published(at_ms).unwrap());
    let check = |fault, fix| diagnose(&config, &peer.name, fault, fix);

    serve(VERSION, 404, json!({}));
    check("version answers 404", "everything under /_matrix/");
    serve(VERSION, 502, json!({}));
    serve(KEYS, 502, json!({}));
    check("The proxy can't reach Weft", "Start Weft");
    serve(KEYS, 200, keys(now));
    peer.answer_raw(VERSION, |_| Response::new(b"<h1>Welcome</h1>".to_vec()));
    check("not in JSON", "everything under /_matrix/");

    serve(VERSION, 200, json!({"server": {"name": "Weft", "version": "0\u{1b}[2J"}}));
    serve(KEYS, 200, json!(Peer::start().signer.published(now).unwrap()));
    check("calls itself 127.0.0.1:", "right server");
    let mut altered = keys(now);
    altered["valid_until_ts"] = json!(now + 1);
    serve(KEYS, 200, altered);
    check("signature on the keys fails", "unchanged");
    serve(KEYS, 200, keys(now - 3_600_000));
    check("seconds behind", "NTP");
    serve(KEYS, 200, keys(now + 3_600_000));
    check("seconds ahead", "NTP");
    assert!(!examine(&config, &peer.name).1.contains('\u{1b}'));

    serve(VERSION, 200, json!({"server": {"name": "Other"}}));
    serve(KEYS, 200, keys(0));
    check("keys have expired", "cache");
    let fresh = keys(now).to_string();
    peer.answer_raw(KEYS, move |_| {
        Response::builder().header("date", "Mon, 01 Jan 2001 00:00:00 GMT").body(fresh.clone().into()).unwrap()
    });
    check("seconds behind", "NTP");
}
