//! What hub mode costs a sender and saves in merges, while several servers write to one room.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;

use crate::{
    client::{Client, sentence, text},
    launch::{Lab, Server},
    measure::Timing,
    report::Report,
};

const SERVERS: usize = 3;
const MESSAGES_EACH: usize = 400;

async fn merges(servers: &[Server]) -> Result<f64> {
    Ok(try_join_all(servers.iter().map(|server| server.counter("weft_fork_merges_total"))).await?.iter().sum())
}

/// Waits until every user has `count` messages, and gives their timelines.
async fn timelines(users: &mut [Client], room: &str, count: usize) -> Result<Vec<Vec<String>>> {
    let started = Instant::now();
    loop {
        let seen = try_join_all(users.iter_mut().map(|user| user.recent(room, count))).await?;
        if seen.iter().all(|timeline| timeline.len() == count) {
            return Ok(seen);
        }
        ensure!(started.elapsed().as_secs() < 60, "some messages did not reach every server");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// One user on each server sends without a pause. Gives their latencies, and the merges per thousand events on a server.
async fn converse(servers: &[Server], hub: bool) -> Result<(Timing, f64)> {
    let mut users = try_join_all(servers.iter().map(Server::register)).await?;
    let room = users[0].create_room("talk").await?;
    for user in &mut users[1..] {
        user.join_remote(&room).await?;
    }
    if hub {
        let host = text(&users[0].get("v3/account/whoami").await?["user_id"])?;
        let charter = json!({"hub": host.split_once(':').map(|(_, server)| server)});
        users[0].call("PUT", &format!("v3/rooms/{room}/state/org.weft.hub"), &charter).await?;
    }
    users[0].say(&room, "ready").await?;
    timelines(&mut users, &room, 1).await?;

    let (before, room) = (merges(servers).await?, &room);
    let writers = users.iter_mut().enumerate().map(async |(number, user)| {
        let mut latencies_ms = Vec::new();
        for index in 0..MESSAGES_EACH {
            let started = Instant::now();
            user.say(room, &sentence(index * SERVERS + number)).await?;
            latencies_ms.push(started.elapsed().as_secs_f64() * 1e3);
        }
        anyhow::Ok(latencies_ms)
    });
    let latencies_ms = try_join_all(writers).await?.concat();
    let seen = timelines(&mut users, room, latencies_ms.len() + 1).await?;
    ensure!(!hub || seen.iter().all(|timeline| *timeline == seen[0]), "the timelines differ in hub mode");
    let rate = (merges(servers).await? - before) * 1000.0 / (SERVERS * latencies_ms.len()) as f64;
    Ok((Timing::new(None, latencies_ms), rate))
}

pub async fn run(lab: &Lab, binary: &Path, repeats: usize, report: &mut Report) -> Result<()> {
    eprintln!("measuring hub mode");
    let mut servers = Vec::new();
    for _ in 0..SERVERS {
        servers.push(lab.weft("Weft", binary).await?);
    }
    for _ in 0..repeats {
        for (hub, mode) in [(false, "off"), (true, "on")] {
            let (timing, merges) = converse(&servers, hub).await?;
            let name = format!("{SERVERS} servers sending, hub mode {mode}");
            report.add_timing(&name, &servers[0], &timing);
            report.add(&name, "merges per 1,000 events", &servers[0], merges);
        }
    }
    Ok(())
}
