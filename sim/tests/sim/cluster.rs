//! Scripts of one's own on simulated servers.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use serde_json::json;
use weft_sim::{
    Status,
    cluster::{Simulation, encoded, text},
};

#[test]
fn a_script_sees_a_message_cross_a_healed_partition_after_a_crash() {
    let report = Simulation::new(1, 2).run(async |cluster| {
        let (client, minute) = (&cluster.client, Duration::from_secs(60));
        let (ann, ben) = (client.register(0, "ann").await?, client.register(1, "ben").await?);
        let room =
            encoded(&text(&client.post(&ann, "/createRoom", &json!({"preset": "public_chat"})).await?["room_id"])?);
        client.post(&ben, &format!("/join/{room}?via=hs0.test"), &json!({})).await?;

        cluster.partition(&[0], false, false);
        let (path, content) =
            (format!("/rooms/{room}/send/m.room.message/1"), json!({"msgtype": "m.text", "body": "hi"}));
        let id = text(&client.call(&ann, Method::PUT, &path, &content).await?.ok()?["event_id"])?;
        let event = format!("/rooms/{room}/event/{}", encoded(&id));
        cluster.machines[0].crash(0, Duration::from_secs(1));
        cluster.sleep(minute).await;
        ensure!(client.get(&ben, &event).await.is_err(), "it crossed the partition");

        cluster.mend().await;
        ensure!(cluster.until_quiet(minute).await && client.get(&ben, &event).await?["content"] == content);
        Ok(())
    });
    assert!(
        report.status == Status::Passed && report.sim_seconds > 60.0 && report.marks.count("crash") == 1,
        "{report}"
    );
}

#[test]
fn an_error_or_a_panic_in_a_script_fails_its_run() {
    let failed = Simulation::new(1, 1).run(async |_| anyhow::bail!("no good"));
    assert!(failed.violations[0].message.contains("no good"), "{failed}");
    let panicked = Simulation::new(1, 1).run(async |_| panic!("even worse"));
    assert!(panicked.violations[0].message.contains("even worse"), "{panicked}");
}
