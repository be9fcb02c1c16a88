//! Hub mode in scenarios that plans can't express.

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use futures_util::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use weft_sim::{
    Status,
    cluster::{Cluster, Simulation, User, encoded, items, text},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Three servers in a room whose hub is the first.
struct Scene<'a> {
    cluster: &'a Cluster,
    users: Vec<User>,
    room: String,
}

impl<'a> Scene<'a> {
    async fn new(cluster: &'a Cluster) -> anyhow::Result<Self> {
        let client = &cluster.client;
        let users = try_join_all((0..3).map(|server| client.register(server, "user"))).await?;
        let charter = json!({"type": "org.weft.hub", "content": {"hub": "hs0.test", "successors": ["hs1.test"]}});
        let options = json!({"preset": "public_chat", "initial_state": [charter]});
        let room = encoded(&text(&client.post(&users[0], "/createRoom", &options).await?["room_id"])?);
        for user in &users[1..] {
            client.post(user, &format!("/join/{room}?via=hs0.test"), &json!({})).await?;
        }
        ensure!(cluster.until_quiet(MINUTE).await);
        Ok(Self { cluster, users, room })
    }

    /// Says `count` things in a row, and gives how long each took.
    async fn talk(&self, server: usize, topic: &str, count: usize) -> anyhow::Result<Vec<Duration>> {
        let (clock, mut times) = (&self.cluster.rt.clock, Vec::new());
        for body in (0..count).map(|number| format!("{topic}-{server}-{number}")) {
            let (path, started) = (format!("/rooms/{}/send/m.room.message/{body}", self.room), clock.uptime());
            self.cluster.client.call(&self.users[server], Method::PUT, &path, &json!({"body": body})).await?.ok()?;
            times.push(clock.uptime() - started);
        }
        Ok(times)
    }

    async fn status(&self, server: usize) -> anyhow::Result<Value> {
        let path = format!("/_matrix/client/unstable/org.weft.hub/rooms/{}", self.room);
        self.cluster.client.get(&self.users[server], &path).await
    }

    /// Requires that each server shows `count` different messages, each once.
    async fn all_have(&self, count: usize) -> anyhow::Result<()> {
        ensure!(self.cluster.until_quiet(10 * MINUTE).await);
        for user in &self.users {
            let page =
                self.cluster.client.get(user, &format!("/rooms/{}/messages?dir=b&limit=1000", self.room)).await?;
            let bodies: Vec<_> =
                items(&page["chunk"]).iter().filter_map(|event| event["content"]["body"].as_str()).collect();
            ensure!(bodies.len() == count && BTreeSet::from_iter(&bodies).len() == count, "{} has {bodies:?}", user.id);
        }
        Ok(())
    }
}

#[test]
fn a_hub_that_is_restored_from_a_backup_amid_traffic_is_not_convicted_and_doubles_nothing() {
    for seed in 0..8 {
        let report = Simulation::new(seed, 3).run(async move |cluster| {
            let (scene, hub) = (Scene::new(&cluster).await?, &cluster.machines[0]);
            let backup = hub.hardware.disk.back_up();
            let restore = async {
                cluster.sleep(Duration::from_millis(700 + 130 * seed)).await;
                hub.crash(0, Duration::from_secs(1));
                cluster.sleep(cluster.tick * 3).await;
                hub.hardware.disk.restore(backup);
                anyhow::Ok(())
            };
            tokio::try_join!(scene.talk(1, "a", 10), scene.talk(2, "a", 10), restore)?;
            cluster.until_up().await;
            for server in 0..3 {
                scene.talk(server, "b", 1).await?;
            }
            scene.all_have(23).await?;
            let epoch = scene.status(0).await?["attestation"]["epoch"].take();
            for server in 0..3 {
                let status = scene.status(server).await?;
                ensure!(status["proofs"] == json!([]) && status["attestation"]["epoch"] == epoch, "{status}");
            }
            Ok(())
        });
        assert!(report.status == Status::Passed, "{report}");
    }
}

#[test]
fn a_slow_participant_does_not_hold_up_the_room() {
    let report = Simulation::new(1, 3).run(async |cluster| {
        let scene = Scene::new(&cluster).await?;
        cluster.delay(2, Duration::from_millis(700));
        let (_, quick) = tokio::try_join!(scene.talk(2, "slow", 2), async {
            let mut times = Vec::new();
            for round in 0..100 {
                times.extend(scene.talk(0, &round.to_string(), 1).await?);
                cluster.sleep(Duration::from_millis(200)).await;
            }
            anyhow::Ok(times)
        })?;
        let held = quick.iter().filter(|time| **time > Duration::from_millis(200)).count();
        ensure!(quick.iter().all(|time| *time < Duration::from_millis(1200)) && (1..=3).contains(&held), "{quick:?}");
        cluster.mend().await;
        scene.all_have(102).await
    });
    assert!(report.status == Status::Passed, "{report}");
}
