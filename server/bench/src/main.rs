//! Loads the same data into several homeservers through the client API, and measures them in turns.
//!
//! `docs/evidence/performance.md` has the method. This reads `/proc`, so it runs on Linux only.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this measures real processes in real time")]

mod ceiling;
mod client;
mod cluster;
mod community;
mod federation;
mod growth;
mod hub;
mod import;
mod launch;
mod measure;
mod old_room;
mod operations;
mod report;
mod resident;
mod throughput;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::{
    launch::{Lab, Server},
    report::Report,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Operations,
    Throughput,
    Federation,
    OldRoom,
    Hub,
    Growth,
    Community,
    Cluster,
    Import,
}

/// Measures Weft beside other homeservers.
#[derive(Parser)]
struct Arguments {
    /// A release build of `weft`
    #[arg(long)]
    weft: PathBuf,
    /// A Python that has Synapse, which then runs on SQLite
    #[arg(long)]
    synapse: Option<PathBuf>,
    /// PostgreSQL's bin folder; Synapse then runs on that too
    #[arg(long, requires = "synapse")]
    postgres: Option<PathBuf>,
    /// Any other homeserver, with open registration, as HOST:PORT. Its CPU, memory and disk are not measured
    #[arg(long)]
    url: Vec<String>,
    /// What to measure; everything by default
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Divides the sizes of the federation, old-room and growth parts, for a quick look
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    shrink: u16,
    /// Where bench.json, bench.md and bench.svg go
    #[arg(long)]
    out: PathBuf,
    #[command(flatten)]
    community: community::Options,
    #[command(flatten)]
    import: import::Sizes,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let (arguments, mut report) = (Arguments::parse(), Report::default());
    // What has been measured is written even if a later part fails.
    let outcome = measure(&arguments, &mut report).await;
    outcome.and(report.write(&arguments.out))
}

async fn measure(arguments: &Arguments, report: &mut Report) -> anyhow::Result<()> {
    let wanted = |part: Part| arguments.only.is_empty() || arguments.only.contains(&part);
    // These start their own servers.
    let apart = |part: &Part| matches!(part, Part::Community | Part::Cluster | Part::Import);
    if arguments.only.is_empty() || !arguments.only.iter().all(apart) {
        measure_other_parts(arguments, wanted, report).await?;
    }
    if wanted(Part::Community) {
        community::run(arguments, report).await?;
    }
    // Unless they are asked for by name, these are left out when there is no PostgreSQL.
    let possible = |part: Part| arguments.only.contains(&part) || (wanted(part) && arguments.postgres.is_some());
    if possible(Part::Cluster) {
        cluster::run(arguments, report).await?;
    }
    if possible(Part::Import) {
        import::run(arguments, report).await?;
    }
    Ok(())
}

async fn measure_other_parts(
    arguments: &Arguments,
    wanted: impl Fn(Part) -> bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (repeats, shrink) = (usize::from(arguments.repeats), usize::from(arguments.shrink));
    let lab = Lab::new()?;
    let mut servers = vec![lab.weft("Weft", &arguments.weft).await?];
    if let Some(python) = &arguments.synapse {
        servers.push(lab.synapse(python, None).await?);
        if let Some(postgres) = &arguments.postgres {
            servers.push(lab.synapse(python, Some(postgres)).await?);
        }
    }
    servers.extend(arguments.url.iter().map(|address| Server::external(address)));

    for server in &servers {
        report.add_if("idle memory", "MB", server, server.memory_mb());
    }
    if wanted(Part::Operations) {
        operations::run(&mut servers, repeats, report).await?;
    }
    if wanted(Part::Throughput) {
        throughput::run(&mut servers, repeats, report).await?;
    }
    if wanted(Part::Federation) {
        federation::run(&lab.weft("source", &arguments.weft).await?, &servers, shrink, report).await?;
    }
    drop(servers);
    if wanted(Part::OldRoom) {
        old_room::run(arguments, report).await?;
    }
    if wanted(Part::Hub) {
        hub::run(&lab, &arguments.weft, repeats, report).await?;
    }
    if wanted(Part::Growth) {
        growth::run(&mut lab.weft("Weft", &arguments.weft).await?, shrink, report).await?;
    }
    Ok(())
}
