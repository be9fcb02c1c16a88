//! How Weft's costs change when history, members, or a user's rooms grow tenfold.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use serde_json::Value;

use crate::{
    client::{Client, bodies, sentence, text},
    launch::Server,
    measure::time,
    report::Report,
};

const LANES: usize = 32;
const SAMPLES: usize = 500;

/// Runs `work` for each number below `count`, on many connections of `client`.
async fn in_lanes(client: &Client, count: usize, work: impl AsyncFn(Client, usize) -> Result<Client>) -> Result<()> {
    let lane = async |first: usize| {
        let mut client = client.clone();
        for number in (first..count).step_by(LANES) {
            client = work(client, number).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..LANES).map(lane)).await.map(drop)
}

pub async fn add_messages(user: &Client, room: &str, count: usize) -> Result<()> {
    in_lanes(user, count, async |mut user, number| user.say(room, &sentence(number)).await.map(|_| user)).await
}

pub async fn add_members(server: &Server, room: &str, count: usize) -> Result<()> {
    let join = async |client: Client, _: usize| {
        let mut member = client.register().await?;
        member.join(room).await.map(|_| member)
    };
    in_lanes(&Client::anonymous(&server.address), count, join).await
}

async fn add_rooms(user: &Client, count: usize) -> Result<()> {
    in_lanes(user, count, async |mut user, _| user.create_room("other").await.map(|_| user)).await
}

/// The CPU, for each of `count` members who wait in a long poll, of one message that wakes them all.
async fn wake_up(server: &Server, count: usize) -> Result<f64> {
    const ROUNDS: usize = 10;
    let mut host = server.register().await?;
    let (room, mut listeners) = (host.create_room("audience").await?, Vec::new());
    for _ in 0..count {
        let mut listener = server.register().await?;
        listener.join(&room).await?;
        listeners.push((listener, String::new()));
    }
    for (listener, since) in &mut listeners {
        *since = listener.sync_token().await?;
    }
    let round = async |index: usize| {
        let polls = listeners.iter_mut().map(async |(listener, since)| {
            let answer = listener.get(&format!("v3/sync?timeout=60000&set_presence=offline&since={since}")).await?;
            ensure!(bodies(&answer["rooms"]["join"][&room]["timeline"]["events"]) == [sentence(index)], "{answer}");
            *since = text(&answer["next_batch"])?;
            Ok(())
        });
        let send = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            host.say(&room, &sentence(index)).await
        };
        try_join(try_join_all(polls), send).await.map(drop)
    };
    Ok(time(server, ROUNDS, round).await?.0.cpu_ms.unwrap_or_default() / count as f64)
}

/// The CPU of a send, a page, an incremental sync and a sliding window.
async fn costs(server: &Server, user: &mut Client, room: &str) -> Result<[f64; 4]> {
    let (send, _) = time(server, SAMPLES, async |index| user.say(room, &sentence(index)).await).await?;
    let since = user.sync_token().await?;
    user.say(room, "news").await?;
    let mut read =
        async |path: String| time(server, SAMPLES, async |_| user.call("GET", &path, &Value::Null).await).await;
    let (page, _) = read(format!("v3/rooms/{room}/messages?dir=b&limit=50")).await?;
    let (sync, _) = read(format!("v3/sync?set_presence=offline&since={since}")).await?;
    let (window, _) = time(server, SAMPLES / 5, async |_| user.sliding_window().await).await?;
    Ok([send, page, sync, window].map(|timing| timing.cpu_ms.unwrap_or_default()))
}

pub async fn run(server: &mut Server, shrink: usize, report: &mut Report) -> Result<()> {
    let (few, many) = (100_usize.div_ceil(shrink), 1000 / shrink);
    let ratio = wake_up(server, many).await? / wake_up(server, few).await?;
    report.add(&format!("waking one listener, of {many} over one of {few}"), "×", server, ratio);
    let mut last = None;
    for (what, most) in
        [("rooms on the server", 10_000), ("members", 50_000), ("rooms of the user", 5000), ("events", 1_000_000)]
    {
        eprintln!("measuring growth in {what}");
        let mut user = server.register().await?;
        // A full window from the start, so that only the growth differs.
        add_rooms(&user, 20).await?;
        let room = user.create_room("growing").await?;
        last = Some((user.clone(), room.clone(), most / shrink));
        let (large, small) = (most / shrink, most / shrink / 10);
        let mut measured = Vec::new();
        for more in [small, large - small] {
            match what {
                "members" => add_members(server, &room, more).await?,
                "events" => add_messages(&user, &room, more).await?,
                "rooms of the user" => add_rooms(&user, more).await?,
                _ => add_rooms(&server.register().await?, more).await?,
            }
            measured.push(costs(server, &mut user, &room).await?);
        }
        for (index, operation) in ["send", "page", "incremental sync", "sliding window"].into_iter().enumerate() {
            report.add(
                &format!("{operation}, {large} over {small} {what}"),
                "×",
                server,
                measured[1][index] / measured[0][index],
            );
        }
    }
    report.add_if("memory after growing the store", "MB", server, server.memory_mb());
    let took = server.restart().await?;
    report.add("start on the grown store", "s", server, took.as_secs_f64());
    let (mut user, room, events) = last.context("nothing was grown")?;
    ensure!(user.recent(&room, events).await?.len() == events, "the grown room lacks some messages");
    report.add_if(&format!("memory after paging through {events} events"), "MB", server, server.memory_mb());
    Ok(())
}
