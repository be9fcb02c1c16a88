//! What plans don't look at.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, ensure};
use http::Method;
use serde_json::json;
use weft_sim::{
    Status,
    cluster::{Cluster, NodeFault, Simulation},
};

fn on_a_cluster(seed: u64, script: impl AsyncFnOnce(Cluster) -> anyhow::Result<()> + 'static) {
    let report = Simulation { clusters: [(0, NonZeroU32::MAX)].into(), ..Simulation::new(seed, 1) }.run(script);
    assert_eq!(report.status, Status::Passed, "{report}");
}

#[test]
fn syncs_on_any_node_keep_a_user_online() {
    on_a_cluster(1, async |cluster| {
        let (client, ann) = (&cluster.client, cluster.client.register(0, "ann").await?);
        let presence =
            async || anyhow::Ok(client.get(&ann, &format!("/presence/{}/status", ann.id)).await?["presence"].take());
        for round in 0..20 {
            client.get(&ann, "/sync").await?;
            cluster.sleep(Duration::from_secs(20)).await;
            ensure!(presence().await? == "online", "in round {round}");
        }
        cluster.sleep(Duration::from_secs(20)).await;
        ensure!(presence().await? == "offline");
        Ok(())
    });
}

#[test]
fn a_write_goes_through_within_five_seconds_of_losing_the_leader_and_one_of_stopping_it() {
    use NodeFault::{CutOff, Kill, Pause, Stop, Unplug};
    for (seed, (fault, limit)) in (0..).zip([(Kill, 5), (Pause, 5), (CutOff, 5), (Unplug, 5), (Stop, 1)].repeat(3)) {
        on_a_cluster(seed, async move |cluster| {
            let (client, clock, ann) = (&cluster.client, &cluster.rt.clock, cluster.client.register(0, "ann").await?);
            cluster.sleep(Duration::from_millis(2000 + seed * 130)).await;
            let (began, path) = (clock.uptime(), format!("/user/{}/account_data/org.example.note", ann.id));
            cluster.machines[0].rack.as_ref().context("no cluster")?.hit(fault, true, Duration::from_secs(60)).await;
            // The balancer may pick the node that was hit, so the client gives up on a request soon.
            loop {
                let content = json!({"at": clock.uptime().as_millis()});
                let reply =
                    clock.timeout(Duration::from_millis(300), client.call(&ann, Method::PUT, &path, &content)).await;
                ensure!(clock.uptime() < began + Duration::from_secs(limit), "{fault:?}");
                if matches!(reply, Ok(Ok(reply)) if reply.status == 200) {
                    ensure!(cluster.journal.marked("failover") == 1);
                    return Ok(());
                }
            }
        });
    }
}

#[test]
fn a_sliding_sync_is_sent_no_room_twice_and_outlives_the_node_that_remembers_it() {
    for seed in 0..6 {
        on_a_cluster(seed, async move |cluster| {
            let (client, clock, ann) = (&cluster.client, &cluster.rt.clock, cluster.client.register(0, "ann").await?);
            let room = client.post(&ann, "/createRoom", &json!({})).await?["room_id"].take();
            let (room, mut pos) = (room.as_str().context("no room")?, String::new());
            let lists = json!({"lists": {"all": {"ranges": [[0, 9]], "timeline_limit": 1}}});
            let mut is_sent = async || loop {
                let path = format!("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync?pos={pos}");
                // The balancer may pick a node that is paused.
                if let Ok(answer) = clock.timeout(Duration::from_secs(5), client.post(&ann, &path, &lists)).await {
                    let answer = answer?;
                    pos = answer["pos"].as_str().context("no pos")?.to_owned();
                    return anyhow::Ok(answer["rooms"][room].is_object());
                }
            };
            cluster.sleep(Duration::from_secs(2)).await;
            for round in 0..20 {
                ensure!(is_sent().await? == (round == 0), "in round {round}");
            }
            let (began, rack) = (clock.uptime(), cluster.machines[0].rack.as_ref().context("no cluster")?);
            rack.hit(NodeFault::Pause, false, Duration::from_secs(600)).await;
            let mut again = 0;
            for _ in 0..20 {
                again += u32::from(is_sent().await?);
            }
            ensure!(again <= 1 && clock.uptime() < began + Duration::from_secs(300), "sent {again} more times");
            Ok(())
        });
    }
}

#[test]
fn an_idle_leader_stays_while_the_follower_that_lost_it_is_reached_by_nobody() {
    on_a_cluster(0, async move |cluster| {
        cluster.client.register(0, "ann").await?;
        let rack = cluster.machines[0].rack.as_ref().context("no cluster")?;
        cluster.sleep(Duration::from_secs(5)).await;
        let (log, time) = (rack.database.connect(0), Duration::from_secs(60));
        let before = log.head().await?.context("no head")?.epoch;
        rack.hit(NodeFault::Stop, false, time).await;
        for _ in 0..10 {
            rack.hit(NodeFault::Unplug, false, time).await;
        }
        cluster.sleep(Duration::from_secs(30)).await;
        ensure!(log.sightings().await?.iter().any(|it| it.role == "isolated"), "no node is isolated");
        ensure!(log.head().await?.context("no head")?.epoch == before, "the leader has changed");
        Ok(())
    });
}
