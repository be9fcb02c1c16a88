//! The cost of taking in transactions, and of joining a large room. Another Weft is the far side for every server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{
    client::sentence,
    growth::{add_members, add_messages},
    launch::Server,
    measure::time,
    report::Report,
};

/// One full transaction. Once 100 events of a room wait in Synapse's queue, it drops all but the newest.
const BURST: usize = 50;

pub async fn run(source: &Server, servers: &[Server], shrink: usize, report: &mut Report) -> Result<()> {
    let (bursts, members) = (20_usize.div_ceil(shrink), 10_000 / shrink);
    let messages = bursts * BURST;
    let mut host = source.register().await?;
    let large = host.create_room("large").await?;
    add_members(source, &large, members - 1).await?;
    for (earlier, server) in servers.iter().filter(|server| !server.processes.is_empty()).enumerate() {
        eprintln!("measuring federation into {}", server.label);
        let (mut user, room) = (server.register().await?, host.create_room("talk").await?);
        user.join_remote(&room).await?;
        let intake = time(server, bursts, async |burst| {
            let last = sentence(BURST + burst);
            add_messages(&host, &room, BURST - 1).await?;
            host.say(&room, &last).await?;
            let started = Instant::now();
            while user.recent(&room, 1).await? != [last.as_str()] {
                ensure!(started.elapsed().as_secs() < 900, "the messages did not reach {}", server.label);
                // Looking costs the server CPU too, so it looks seldom.
                tokio::time::sleep(Duration::from_millis(200) + started.elapsed() / 4).await;
            }
            Ok(())
        });
        let cpu_ms = intake.await?.0.cpu_ms;
        ensure!(user.recent(&room, messages).await?.len() == messages, "{} lacks some messages", server.label);
        report.add_if("take in a PDU", "ms CPU", server, cpu_ms.map(|burst| burst / BURST as f64));

        // Synapse answers a join before it has the members, and lists them only once it does.
        let join = time(server, 1, async |_| {
            user.join_remote(&large).await?;
            user.get(&format!("v3/rooms/{large}/joined_members")).await
        });
        let (timing, answers) = join.await?;
        let seen = answers[0]["joined"].as_object().map_or(0, serde_json::Map::len);
        ensure!(seen == members + earlier + 1, "{} sees {seen} members", server.label);
        report.add_if(&format!("join {members} members over federation"), "ms CPU", server, timing.cpu_ms);
    }
    Ok(())
}
