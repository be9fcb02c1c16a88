//! Joining a large room, a fifth of whose members are on servers that are gone. Each join is by a new server.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Arguments,
    client::{Client, fresh, text},
    launch::{Lab, Server},
    report::Report,
    resident::Resident,
};

/// Members, and dead servers. The smaller room shows how the costs grow.
const SIZES: [(usize, u32); 2] = [(3000, 200), (30_000, 2000)];
const PATIENCE: Duration = Duration::from_secs(3600);

pub async fn run(arguments: &Arguments, report: &mut Report) -> Result<()> {
    for (members, dead) in SIZES {
        let (members, dead) = (members / usize::from(arguments.shrink), dead / u32::from(arguments.shrink));
        let mut lab = Lab::new()?;
        let (resident, _serving) = Resident::start(lab.acceptor()?, members, dead).await?;
        lab.notaries = vec![resident.name().to_owned()];
        for _ in 0..arguments.repeats {
            join(&lab.weft("Weft", &arguments.weft).await?, &resident, report).await?;
        }
        // Synapse takes minutes, so it joins once.
        if let Some(python) = &arguments.synapse {
            join(&lab.synapse(python, None).await?, &resident, report).await?;
            if let Some(postgres) = &arguments.postgres {
                join(&lab.synapse(python, Some(postgres)).await?, &resident, report).await?;
            }
        }
    }
    Ok(())
}

async fn join(server: &Server, resident: &Resident, report: &mut Report) -> Result<()> {
    let (room, greeting) = (&resident.room.id, fresh());
    let mut members: BTreeSet<String> = resident.room.members().map(str::to_owned).collect();
    let name = format!("old room of {}", members.len());
    eprintln!("measuring {} in an {name}", server.label);
    let mut user = server.register().await?;
    members.insert(text(&user.get("v3/account/whoami").await?["user_id"])?);
    server.settled_cpu_ms(&server.cpu_clock()).await;

    let (before, started) = (server.cpu_clock(), Instant::now());
    user.join_remote(room).await?;
    user.say(room, &greeting).await?;
    report.add(&format!("{name}: first send"), "ms CPU", server, server.cpu_ms_since(&before));
    report.add(&format!("{name}: first send"), "ms", server, started.elapsed().as_secs_f64() * 1e3);

    await_members(&mut user, room, &members).await.with_context(|| format!("{} lacks members", server.label))?;
    report.add(&format!("{name}: all members"), "s CPU", server, server.cpu_ms_since(&before) / 1e3);
    report.add(&format!("{name}: all members"), "s", server, started.elapsed().as_secs_f64());

    let mut received = resident.received.subscribe();
    let delivery = tokio::time::timeout(PATIENCE, received.wait_for(|received| received.messages.contains(&greeting)));
    drop(delivery.await.with_context(|| format!("the message from {} did not arrive", server.label))??);
    server.settled_cpu_ms(&before).await;
    report.add_if(&format!("{name}: peak memory"), "MB", server, server.peak_memory_mb());
    Ok(())
}

/// A server holds `/members` back while it fetches them. It may give up, or answer without those whose keys it lacks.
async fn await_members(user: &mut Client, room: &str, wanted: &BTreeSet<String>) -> Result<()> {
    let started = Instant::now();
    loop {
        let seen = user.get(&format!("v3/rooms/{room}/members?membership=join")).await.and_then(|answer| {
            let events = answer["chunk"].as_array().into_iter().flatten();
            events.map(|event| text(&event["state_key"])).collect::<Result<BTreeSet<_>>>()
        });
        if seen.as_ref().is_ok_and(|seen| seen == wanted) {
            return Ok(());
        }
        let seen = seen.map_or_else(|error| error.to_string(), |seen| format!("{} of {}", seen.len(), wanted.len()));
        ensure!(started.elapsed() < PATIENCE, "last saw {seen}");
        eprintln!("waiting for the members: {seen}");
        // Looking costs the server CPU too, so it looks seldom.
        tokio::time::sleep(Duration::from_millis(500) + started.elapsed() / 4).await;
    }
}
