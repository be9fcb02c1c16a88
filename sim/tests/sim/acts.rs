//! Acts of several steps, with a crash in each of their writes.

use std::time::Duration;

use anyhow::ensure;
use http::{Method, Request};
use serde_json::json;
use weft_sim::{
    Act, Checker, Options, Plan, Report, Status, Step, World,
    cluster::{Simulation, text},
    run,
};

/// A write that the power cuts is lost under most seeds, and kept under the others.
const SEEDS: u64 = 4;

fn interrupted(act: Act, in_write: u32, seed: u64, plant: Option<&'static str>) -> Report {
    let servers = 1 + usize::from(Act::REMOTE.contains(&act));
    let world = World { servers, homes: 1, sync_gap_ms: 10_000, ..World::default() };
    let steps = vec![Step::Wait { ms: 500 }, Step::Interrupt { server: 0, act, in_write }, Step::Wait { ms: 4000 }];
    run(
        &Plan { seed: seed * 100 + u64::from(in_write), steps, world, ..Plan::default() },
        &Options { plant, logs: None },
    )
}

/// The runs with a crash in each write of `act`, up to the first in which it is acknowledged.
fn runs(act: Act, plant: Option<&'static str>) -> impl Iterator<Item = Report> {
    let all = (1..40).flat_map(move |in_write| (0..SEEDS).map(move |seed| interrupted(act, in_write, seed, plant)));
    all.scan(false, move |over, report| {
        let (cut, whole) = (report.marks.count("crash_in_act"), report.marks.count("whole_act"));
        assert_eq!(cut + whole, 1, "{act:?} was not staged, or was refused\n{report}");
        (!std::mem::replace(over, whole == 1)).then_some(report)
    })
}

#[test]
fn every_act_is_whole_or_undone_after_a_crash_in_any_of_its_writes() {
    for act in Act::LOCAL.into_iter().chain(Act::REMOTE) {
        let reports = Vec::from_iter(runs(act, None));
        reports.iter().for_each(|report| assert_eq!(report.status, Status::Passed, "{act:?}\n{report}"));
        assert!(reports.len() > 1 && reports[reports.len() - 1].marks.count("whole_act") == 1, "{act:?}");
    }
}

#[test]
fn each_act_that_is_a_duty_is_found_half_done_if_duties_are_not_resumed() {
    // These two are resumed from tables of their own.
    let is_duty = |act: &Act| {
        !matches!(
            act,
            Act::Deactivate
                | Act::AdminDeleteRoom
                | Act::AdminExpel
                | Act::AdminPurge
                | Act::PurgeShared
                | Act::PolicyBan
        )
    };
    for act in Act::LOCAL.into_iter().chain(Act::REMOTE).filter(is_duty) {
        let is_caught = |report: Report| report.violations.iter().any(|found| found.checker == Checker::Acts);
        assert!(runs(act, Some("duties_not_resumed")).any(is_caught), "{act:?}");
    }
}

#[test]
fn a_registration_tokens_use_is_spent_or_given_back_after_a_crash_in_any_write() {
    for (seed, in_write) in (0..SEEDS).flat_map(|seed| (1..5).map(move |in_write| (seed, in_write))) {
        let report = Simulation::new(seed * 100 + u64::from(in_write), 1).run(async move |cluster| {
            let (client, machine, tokens) =
                (&cluster.client, &cluster.machines[0], "/_synapse/admin/v1/registration_tokens");
            let admin = client.register_admin(0, "root").await?;
            client.post(&admin, &format!("{tokens}/new"), &json!({"token": "once", "uses_allowed": 1})).await?;
            machine.closed.set(true);
            machine.crash(0, Duration::ZERO);
            cluster.sleep(Duration::from_secs(1)).await;

            machine.crash(in_write, Duration::ZERO);
            client.close_idle();
            let auth = json!({"type": "m.login.registration_token", "token": "once"});
            let body = json!({"username": "ann", "password": "secret", "auth": auth}).to_string();
            ensure!(client.send(0, Request::post("/_matrix/client/v3/register").body(body.into())?).await.is_err());
            cluster.sleep(Duration::from_secs(5)).await;
            let made = client.call(&admin, Method::GET, "/profile/@ann:hs0.test", &json!(null)).await?.status == 200;
            let token = client.get(&admin, &format!("{tokens}/once")).await?;
            ensure!(token["pending"] == 0 && token["completed"] == u8::from(made), "{made}: {token}");
            Ok(())
        });
        assert_eq!(report.status, Status::Passed, "{report}");
    }
}

#[test]
fn a_rename_or_a_deactivation_reaches_a_room_whose_join_was_under_way() {
    let report = Simulation::new(1, 2).run(async |cluster| {
        let client = &cluster.client;
        let (host, ann, ben) =
            (client.register(1, "host").await?, client.register(0, "ann").await?, client.register(0, "ben").await?);
        let admin = client.register_admin(0, "root").await?;
        let rename = (&ann, Method::PUT, format!("/profile/{}/displayname", ann.id), json!({"displayname": "Anne"}));
        let close = (&admin, Method::POST, format!("/_synapse/admin/v1/deactivate/{}", ben.id), json!({}));
        cluster.delay(0, Duration::from_millis(300));
        for (user, (by, method, path, body), field, expected) in
            [(&ann, rename, "displayname", "Anne"), (&ben, close, "membership", "leave")]
        {
            let room = text(&client.post(&host, "/createRoom", &json!({"preset": "public_chat"})).await?["room_id"])?;
            let join = async { client.post(user, &format!("/join/{room}?via=hs1.test"), &json!({})).await };
            let change = async {
                cluster.sleep(Duration::from_millis(500)).await;
                client.call(by, method, &path, &body).await?.ok()
            };
            futures_util::future::try_join(join, change).await?;
            ensure!(cluster.until_quiet(Duration::from_secs(60)).await);
            let member = client.get(&host, &format!("/rooms/{room}/state/m.room.member/{}", user.id)).await?;
            ensure!(member[field] == expected, "{member}");
        }
        Ok(())
    });
    assert_eq!(report.status, Status::Passed, "{report}");
}
