//! Durable sends a second from many clients, and the disk that they take.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::{
    ceiling,
    client::{Client, sentence},
    launch::Server,
    report::Report,
};

const CLIENTS: usize = 64;
const SPELL: Duration = Duration::from_secs(5);

/// Clients, each with the room that it sends to.
pub async fn crowd(server: &Server, rooms: usize) -> Result<Vec<(Client, String)>> {
    let mut clients: Vec<(Client, String)> = Vec::new();
    for number in 0..CLIENTS {
        let mut client = server.register().await?;
        let room = if number < rooms { client.create_room("load").await? } else { clients[number % rooms].1.clone() };
        client.join(&room).await?;
        clients.push((client, room));
    }
    Ok(clients)
}

/// Sends for one spell, and checks that the first room holds all that was acknowledged. Gives the count and the rate.
pub async fn flood(clients: &mut [(Client, String)]) -> Result<(usize, f64)> {
    let started = Instant::now();
    let senders = clients.iter_mut().enumerate().map(async |(number, (client, room))| {
        let mut sent = Vec::new();
        while started.elapsed() < SPELL {
            let body = sentence(sent.len() * CLIENTS + number);
            client.say(room, &body).await?;
            sent.push(body);
        }
        anyhow::Ok(sent)
    });
    let sent = try_join_all(senders).await?;
    let count = sent.iter().map(Vec::len).sum::<usize>();
    let rate = count as f64 / started.elapsed().as_secs_f64();

    let room = clients[0].1.clone();
    let mut expected: Vec<_> =
        sent.into_iter().zip(&*clients).filter(|(_, client)| client.1 == room).flat_map(|(sent, _)| sent).collect();
    let mut found = clients[0].0.recent(&room, expected.len()).await?;
    expected.sort();
    found.sort();
    ensure!(found == expected, "a room does not hold what was acknowledged");
    Ok((count, rate))
}

pub async fn run(servers: &mut [Server], repeats: usize, report: &mut Report) -> Result<()> {
    if let Some(folder) = &servers[0].folder {
        report.add("ceiling: signatures on one core", "/s", &servers[0], ceiling::signing()?);
        report.add("ceiling: fsyncs of 64 messages each", "/s", &servers[0], ceiling::syncing(folder, CLIENTS)?);
    }
    for (rooms, name) in [(16, "sends a second, 64 clients in 16 rooms"), (1, "sends a second, 64 clients in one room")]
    {
        eprintln!("measuring {name}");
        for server in &mut *servers {
            let mut clients = crowd(server, rooms).await?;
            let (disk, mut events) = (server.disk_bytes().await?, 0);
            for _ in 0..repeats {
                let before = server.cpu_clock();
                let (count, rate) = flood(&mut clients).await?;
                server.settled_cpu_ms(&before).await;
                report.add(name, "/s", server, rate);
                events += count;
            }
            if rooms > 1 {
                let grown =
                    server.disk_bytes().await?.zip(disk).map(|(after, before)| (after - before) / events as f64);
                report.add_if("disk per message", "bytes", server, grown);
            }
        }
    }
    servers.iter().for_each(|server| report.add_if("memory after the load", "MB", server, server.memory_mb()));
    Ok(())
}
