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
/// Odd, so that they have a median.
const BATCHES: usize = 5;

/// The CPU of one operation, in milliseconds.
struct Cost {
    /// The first catches up with all that was added since the last.
    first: f64,
    /// In each later batch, sorted. A flush or a compaction of the whole store may fall into one.
    later: Vec<f64>,
}

impl Cost {
    async fn of<T>(server: &Server, batch: usize, mut operation: impl AsyncFnMut(usize) -> Result<T>) -> Result<Self> {
        let (first, mut later) = (cpu_ms(server, 1, &mut operation).await?, Vec::new());
        for done in (1..).step_by(batch).take(BATCHES) {
            later.push(cpu_ms(server, batch, async |index| operation(done + index).await).await?);
        }
        later.sort_by(f64::total_cmp);
        Ok(Self { first, later })
    }

    fn report_over(&self, smaller: &Self, name: &str, server: &Server, report: &mut Report) {
        for cost in &self.later {
            report.add(name, "×", server, cost / smaller.later[BATCHES / 2]);
        }
        report.add(name, "ms CPU, the first at the larger size", server, self.first);
    }
}

async fn cpu_ms<T>(server: &Server, count: usize, operation: impl AsyncFnMut(usize) -> Result<T>) -> Result<f64> {
    Ok(time(server, count, operation).await?.0.cpu_ms.unwrap_or_default())
}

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
async fn wake_up(server: &Server, count: usize) -> Result<Cost> {
    const ROUNDS: usize = 3;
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
    let (Cost { first, later }, each) = (Cost::of(server, ROUNDS, round).await?, |ms: f64| ms / count as f64);
    Ok(Cost { first: each(first), later: later.into_iter().map(each).collect() })
}

/// The CPU of a send, a page, an incremental sync and a sliding window.
async fn costs(server: &Server, user: &mut Client, room: &str) -> Result<[Cost; 4]> {
    let send = Cost::of(server, SAMPLES, async |index| user.say(room, &sentence(index)).await).await?;
    let since = user.sync_token().await?;
    user.say(room, "news").await?;
    let mut read =
        async |path: String| Cost::of(server, SAMPLES, async |_| user.call("GET", &path, &Value::Null).await).await;
    let page = read(format!("v3/rooms/{room}/messages?dir=b&limit=50")).await?;
    let sync = read(format!("v3/sync?set_presence=offline&since={since}")).await?;
    let window = Cost::of(server, SAMPLES, async |_| user.sliding_window().await).await?;
    Ok([send, page, sync, window])
}

pub async fn run(server: &mut Server, shrink: usize, report: &mut Report) -> Result<()> {
    let (few, many) = (100_usize.div_ceil(shrink), 1000 / shrink);
    let (of_few, of_many) = (wake_up(server, few).await?, wake_up(server, many).await?);
    of_many.report_over(&of_few, &format!("waking one listener, of {many} over one of {few}"), server, report);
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
        let (mut added, mut measured) = (Vec::new(), Vec::new());
        for more in [small, large - small] {
            let grow = async |_| match what {
                "members" => add_members(server, &room, more).await,
                "events" => add_messages(&user, &room, more).await,
                "rooms of the user" => add_rooms(&user, more).await,
                _ => add_rooms(&server.register().await?, more).await,
            };
            added.push(cpu_ms(server, 1, grow).await? / more as f64);
            measured.push(costs(server, &mut user, &room).await?);
        }
        for (index, operation) in ["send", "page", "incremental sync", "sliding window"].into_iter().enumerate() {
            let name = format!("{operation}, {large} over {small} {what}");
            measured[1][index].report_over(&measured[0][index], &name, server, report);
        }
        // This holds every flush and compaction that the growth caused.
        report.add(&format!("adding one, up to {large} over up to {small} {what}"), "×", server, added[1] / added[0]);
        report.add_if(&format!("memory after growing to {large} {what}"), "MB", server, server.memory_mb());
    }
    let took = server.restart().await?;
    report.add("start on the grown store", "s", server, took.as_secs_f64());
    let (mut user, room, events) = last.context("nothing was grown")?;
    ensure!(user.recent(&room, events).await?.len() == events, "the grown room lacks some messages");
    report.add_if(&format!("memory after paging through {events} events"), "MB", server, server.memory_mb());
    Ok(())
}
