//! The cache of other servers' media, over months.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use weft_sim::{
    Status,
    cluster::{Simulation, text},
};

#[test]
fn cached_media_stays_while_it_is_used_and_goes_thirty_days_after_its_last_use() {
    let report = Simulation::new(1, 2).run(async |cluster| {
        let (client, cache) = (&cluster.client, &cluster.machines[1]);
        let (ann, ben) = (client.register(0, "ann").await?, client.register(1, "ben").await?);
        let mut paths = Vec::new();
        for content in ["used", "idle"] {
            let uri = text(&client.post(&ann, "/_matrix/media/v3/upload", &json!(content)).await?["content_uri"])?;
            paths.push(uri.replace("mxc:/", "/_matrix/client/v1/media/download"));
            client.get(&ben, &paths[paths.len() - 1]).await?;
        }
        cluster.machines[0].die(false);
        // A start sweeps the cache.
        let kept_on = async |day: i64| {
            cluster.sleep(Duration::from_secs(1)).await;
            cache.set_clock(day * 86_400_000);
            cache.crash(0, Duration::ZERO);
            cluster.sleep(Duration::from_secs(2)).await;
            let files = cache.hardware.disk.blobs().text();
            ["used", "idle"].map(|content| files.contains(content))
        };
        for (day, expected) in [(29, [true, true]), (31, [true, false]), (60, [true, false])] {
            ensure!(kept_on(day).await == expected && client.get(&ben, &paths[0]).await? == "used", "on day {day}");
        }
        ensure!(kept_on(89).await == [true, false] && kept_on(91).await == [false, false], "it outlives its use");
        Ok(())
    });
    assert_eq!(report.status, Status::Passed, "{report}");
}
