//! How Weft's costs change when history, members, or a user's rooms grow tenfold.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::Value;

use crate::{
    client::{Client, sentence, text},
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

/// The CPU of a send, a page, an incremental sync and a sliding window.
async fn costs(server: &Server, user: &mut Client, room: &str) -> Result<[f64; 4]> {
    let (send, _) = time(server, SAMPLES, async |index| user.say(room, &sentence(index)).await).await?;
    let since = text(&user.get("v3/sync?filter=%7B%22room%22%3A%7B%22rooms%22%3A%5B%5D%7D%7D").await?["next_batch"])?;
    user.say(room, "news").await?;
    let mut read =
        async |path: String| time(server, SAMPLES, async |_| user.call("GET", &path, &Value::Null).await).await;
    let (page, _) = read(format!("v3/rooms/{room}/messages?dir=b&limit=50")).await?;
    let (sync, _) = read(format!("v3/sync?since={since}")).await?;
    let (window, _) = time(server, SAMPLES / 5, async |_| user.sliding_window().await).await?;
    Ok([send, page, sync, window].map(|timing| timing.cpu_ms.unwrap_or_default()))
}

pub async fn run(server: &mut Server, shrink: usize, report: &mut Report) -> Result<()> {
    for (what, most) in [("members", 50_000), ("rooms of the user", 5000), ("events", 1_000_000)] {
        eprintln!("measuring growth in {what}");
        let mut user = server.register().await?;
        let room = user.create_room("growing").await?;
        let (large, small) = (most / shrink, most / shrink / 10);
        let mut measured = Vec::new();
        for more in [small, large - small] {
            match what {
                "members" => add_members(server, &room, more).await?,
                "events" => add_messages(&user, &room, more).await?,
                _ => in_lanes(&user, more, async |mut user, _| user.create_room("other").await.map(|_| user)).await?,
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
    report.add_if("memory on the grown store", "MB", server, server.memory_mb());
    let took = server.restart().await?;
    report.add("start on the grown store", "s", server, took.as_secs_f64());
    Ok(())
}
