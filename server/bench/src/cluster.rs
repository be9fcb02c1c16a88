//! What three nodes on PostgreSQL cost and save, beside one machine. All of them share this machine's cores and disk.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    Arguments,
    client::{Client, bodies, sentence, text},
    community,
    launch::{Lab, Server, free_port},
    measure::Timing,
    report::Report,
    throughput,
};

const ALONE: &str = "Weft alone";
const UNLIMITED: &str = "rate_limits.enabled = false";
const MESSAGES: usize = 300;

/// The fields stop in this order, so that no follower takes over.
struct Cluster {
    followers: Vec<Server>,
    leader: Server,
    _database: Server,
}

/// Waits until the node leads, or has caught up with the one that does.
async fn await_health(node: &Server) -> Result<()> {
    let started = Instant::now();
    while let Err(error) = Client::anonymous(&node.address).fetch("GET", "/health", &Value::Null).await {
        ensure!(started.elapsed().as_secs() < 60, error);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

impl Cluster {
    async fn start(lab: &Lab, binary: &Path, postgres: &Path, settings: &str) -> Result<Self> {
        let (database, mut name, mut nodes) = (lab.postgres(postgres)?, None::<String>, Vec::new());
        let media = database.folder.as_ref().context("the database has no folder")?.join("media");
        for _ in 0..3 {
            let settings = format!(
                "{settings}
                media.directory = {media:?}
                cluster.postgres = 'postgresql://bench@{}/postgres'
                cluster.address = '127.0.0.1:{}'
                cluster.secret = 'a secret that only the benchmark knows'",
                database.address,
                free_port()?
            );
            let mut node = lab.dormant_weft("Weft, three nodes", binary, name.as_deref(), &settings)?;
            node.restart().await?;
            await_health(&node).await?;
            name.get_or_insert(node.name.clone());
            nodes.push(node);
        }
        Ok(Self { leader: nodes.remove(0), followers: nodes, _database: database })
    }

    /// For each message, how much later a sync on a follower has it than one on the leader.
    async fn delays(&self) -> Result<Timing> {
        let mut sender = self.leader.register().await?;
        let room = sender.create_room("news").await?;
        let (mut near, mut far) = (sender.clone(), sender.at(&self.followers[0].address));
        let (mut since, mut delays_ms) = (near.sync_token().await?, Vec::new());
        for number in 0..MESSAGES {
            let (path, body) = (format!("v3/sync?set_presence=offline&timeout=30000&since={since}"), sentence(number));
            let hear = async |listener: &mut Client| {
                let sync = listener.get(&path).await?;
                let heard = Instant::now();
                ensure!(bodies(&sync["rooms"]["join"][&room]["timeline"]["events"]) == [&*body], "a sync has {sync}");
                Ok((heard, text(&sync["next_batch"])?))
            };
            let send = async {
                // Both syncs are waiting by then.
                tokio::time::sleep(Duration::from_millis(10)).await;
                sender.say(&room, &body).await
            };
            let ((first, next), (second, _), _) = tokio::try_join!(hear(&mut near), hear(&mut far), send)?;
            delays_ms.push(second.saturating_duration_since(first).as_secs_f64() * 1e3);
            since = next;
        }
        Ok(Timing::new(None, delays_ms))
    }
}

async fn sends(arguments: &Arguments, lab: &Lab, postgres: &Path, report: &mut Report) -> Result<()> {
    let alone = lab.weft(ALONE, &arguments.weft).await?;
    let cluster = Cluster::start(lab, &arguments.weft, postgres, UNLIMITED).await?;
    for _ in 0..arguments.repeats {
        let delays = cluster.delays().await?;
        report.add_timing("a follower's delivery after the leader's", &cluster.leader, &delays);
    }
    let (direct, passed_on) = ("sends a second", "sends a second, through a follower");
    for (server, name) in [(&alone, direct), (&cluster.leader, direct), (&cluster.followers[0], passed_on)] {
        let mut clients = throughput::crowd(server, 16).await?;
        for _ in 0..arguments.repeats {
            let before = server.cpu_clock();
            report.add(name, "/s", server, throughput::flood(&mut clients).await?.1);
            server.settled_cpu_ms(&before).await;
        }
    }
    Ok(())
}

pub async fn run(arguments: &Arguments, report: &mut Report) -> Result<()> {
    eprintln!("measuring a cluster");
    let (lab, postgres) = (Lab::new()?, arguments.postgres.as_ref().context("a cluster needs --postgres")?);
    sends(arguments, &lab, postgres, report).await?;
    let options = arguments.community.for_cluster();
    let mut alone = lab.weft_with_defaults(ALONE, &arguments.weft).await?;
    community::climb(&lab, &mut alone, &arguments.weft, &options, report).await?;
    drop(alone);
    let mut cluster = Cluster::start(&lab, &arguments.weft, postgres, "").await?;
    cluster.leader.fronts = Vec::from_iter(cluster.followers.iter().map(|node| node.address.clone()));
    community::climb(&lab, &mut cluster.leader, &arguments.weft, &options, report).await
}
