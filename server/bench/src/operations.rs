//! The cost of single operations, for a user in 20 rooms, one of them with 20 members and 300 messages.

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::{
    client::{Client, bodies, sentence, text},
    launch::Server,
    measure::{Timing, time},
    report::Report,
};

const ROOMS: usize = 20;
const MEMBERS: usize = 20;
const MESSAGES: usize = 300;
const READS: usize = 40;

#[derive(Clone, Copy)]
enum Operation {
    Messages,
    Context,
    State,
    InitialSync,
    SlidingSync,
    Send,
    Join,
}

const OPERATIONS: [(Operation, &str); 7] = [
    (Operation::Send, "send a message"),
    (Operation::Join, "local join"),
    (Operation::Messages, "/messages, 50 events"),
    (Operation::Context, "/context, 20 events"),
    (Operation::State, "/state"),
    (Operation::InitialSync, "initial /sync"),
    (Operation::SlidingSync, "first sliding sync, 20 rooms"),
];

struct World {
    /// The first is the user who is measured.
    members: Vec<Client>,
    room: String,
    event_ids: Vec<String>,
}

/// What a sync says of each room, by the room's name, in a form that is the same on every server.
fn rooms_by_name(rooms: &Value, name: impl Fn(&Value) -> Option<String>, timeline: impl Fn(&Value) -> &Value) -> Value {
    let rooms = rooms.as_object().into_iter().flatten();
    rooms
        .map(|(_, room)| (name(room).unwrap_or_default(), json!(bodies(timeline(room)))))
        .collect::<serde_json::Map<_, _>>()
        .into()
}

fn gist(operation: Operation, answer: &Bytes) -> Result<Value> {
    let answer: Value = serde_json::from_slice(answer)?;
    Ok(match operation {
        Operation::Messages => json!(bodies(&answer["chunk"])),
        Operation::Context => {
            json!([bodies(&answer["events_before"]), answer["event"]["content"], bodies(&answer["events_after"])])
        }
        Operation::State => {
            let mut kinds: Vec<_> =
                answer.as_array().into_iter().flatten().map(|event| event["type"].to_string()).collect();
            kinds.sort();
            json!(kinds)
        }
        Operation::InitialSync => {
            let name = |room: &Value| {
                let events =
                    ["state", "timeline"].into_iter().filter_map(|part| room[part]["events"].as_array()).flatten();
                events.into_iter().find_map(|event| text(&event["content"]["name"]).ok())
            };
            rooms_by_name(&answer["rooms"]["join"], name, |room| &room["timeline"]["events"])
        }
        Operation::SlidingSync => {
            rooms_by_name(&answer["rooms"], |room| text(&room["name"]).ok(), |room| &room["timeline"])
        }
        Operation::Send | Operation::Join => json!(answer["event_id"].is_string() || answer["room_id"].is_string()),
    })
}

impl World {
    async fn load(server: &Server) -> Result<Self> {
        let mut members = Vec::new();
        for _ in 0..MEMBERS {
            members.push(server.register().await?);
        }
        for number in 1..ROOMS {
            let room = members[0].create_room(&format!("room {number}")).await?;
            members[0].say(&room, &sentence(number)).await?;
        }
        let room = members[0].create_room("busy").await?;
        for member in &mut members[1..] {
            member.join(&room).await?;
        }
        let mut event_ids = Vec::new();
        for number in 0..MESSAGES {
            let answer: Value =
                serde_json::from_slice(&members[number % MEMBERS].say(&room, &sentence(number)).await?)?;
            event_ids.push(text(&answer["event_id"])?.replace('$', "%24"));
        }
        Ok(Self { members, room, event_ids })
    }

    /// Measures `operation`, and gives the gist of its answers. A `cold` one is the first that a new process does.
    async fn measure(&mut self, server: &mut Server, operation: Operation, cold: bool) -> Result<(Timing, Vec<Value>)> {
        let mut rooms = Vec::new();
        while matches!(operation, Operation::Join) && rooms.len() < 3 {
            rooms.push(self.members[1].create_room("joined").await?);
        }
        if cold {
            server.restart().await?;
            for member in &mut self.members[..3] {
                member.get("v3/account/whoami").await?;
            }
        }
        let times = |warm: usize| if cold { 1 } else { warm };
        let (server, room, ids) = (&*server, &self.room, &self.event_ids);
        let (user, others) = self.members.split_at_mut(1);
        let user = &mut user[0];
        let (timing, answers) = match operation {
            Operation::Send => time(server, times(60), async |index| user.say(room, &sentence(index)).await).await?,
            Operation::Join => {
                let joiners = &mut others[1..];
                let count = joiners.len();
                time(server, times(3 * count), async |index| joiners[index % count].join(&rooms[index / count]).await)
                    .await?
            }
            Operation::SlidingSync => time(server, times(READS), async |_| user.sliding_window().await).await?,
            read => {
                let path = |index: usize| match read {
                    Operation::Messages => format!("v3/rooms/{room}/messages?dir=b&limit=50"),
                    Operation::Context => format!("v3/rooms/{room}/context/{}?limit=20", ids[20 + index * 6]),
                    Operation::State => format!("v3/rooms/{room}/state"),
                    _ => "v3/sync".to_owned(),
                };
                time(server, times(READS), async |index| user.call("GET", &path(index), &Value::Null).await).await?
            }
        };
        Ok((timing, answers.iter().map(|answer| gist(operation, answer)).collect::<Result<_>>()?))
    }
}

pub async fn run(servers: &mut [Server], repeats: usize, report: &mut Report) -> Result<()> {
    let mut worlds = Vec::new();
    for server in &*servers {
        eprintln!("loading {}", server.label);
        worlds.push(World::load(server).await?);
    }
    for (operation, name) in OPERATIONS {
        eprintln!("measuring {name}");
        for _ in 0..repeats {
            let mut agreed = None;
            for (world, server) in worlds.iter_mut().zip(&mut *servers) {
                let (timing, gists) = world.measure(server, operation, false).await?;
                let label = &server.label;
                let empty = [json!([]), json!({}), json!(false)];
                ensure!(!gists.iter().any(|gist| empty.contains(gist)), "{label} gave an empty answer to {name}");
                let first = agreed.get_or_insert_with(|| gists.clone());
                if let Some((ours, theirs)) = first.iter().zip(&gists).find(|(ours, theirs)| ours != theirs) {
                    anyhow::bail!("the answers to {name} differ:\n{ours}\n{label}:\n{theirs}");
                }
                report.add_timing(name, server, &timing);
            }
        }
    }
    for (operation, name) in OPERATIONS {
        for _ in 0..repeats {
            let (timing, _) = worlds[0].measure(&mut servers[0], operation, true).await?;
            report.add_if(name, "ms CPU, cold", &servers[0], timing.cpu_ms);
        }
    }
    Ok(())
}
