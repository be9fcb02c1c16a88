//! How many people a server carries: a seeded community's day, with more people online until delivery is too slow.

mod actions;
mod content;
mod gateway;
mod ledger;
mod levels;
mod listeners;
mod model;
mod probe;
mod wire;
mod world;

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use clap::value_parser;
use tokio::task::LocalSet;

use crate::{
    Arguments,
    launch::{Lab, Server},
    report::Report,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "The community")]
pub struct Options {
    /// How many people are online at each level
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "5,10,20,40,80,160,320,640,1250,2500,5000,7500,10000,15000",
        value_parser = value_parser!(u32).range(1..=1_000_000)
    )]
    people: Vec<u32>,
    /// How many are online on the cluster, and on the one machine beside it
    #[arg(long, default_value_t = 2500, value_parser = value_parser!(u32).range(1..=1_000_000))]
    cluster_people: u32,
    /// The seconds for which each level is measured
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=86_400))]
    spell: u64,
    /// Goes on to the next level even after one that was too slow
    #[arg(long)]
    climb_on: bool,
    /// Decides who is in which rooms, and what they do when
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Options {
    pub fn for_cluster(&self) -> Self {
        Self { people: vec![self.cluster_people], ..self.clone() }
    }

    /// Ascending, since a world only grows.
    fn ladder(&self) -> Vec<usize> {
        BTreeSet::from_iter(self.people.iter().map(|&people| people as usize)).into_iter().collect()
    }
}

/// A Weft from `binary` is the other server, unless `server` was not started here.
pub async fn climb(
    lab: &Lab,
    server: &mut Server,
    binary: &Path,
    options: &Options,
    report: &mut Report,
) -> Result<()> {
    eprintln!("measuring the community on {}", server.label);
    rlimit::increase_nofile_limit(u64::MAX)?;
    let other = if server.processes.is_empty() { None } else { Some(lab.weft("other", binary).await?) };
    LocalSet::new().run_until(levels::climb(server, other.as_ref(), options, report)).await
}

/// Each server climbs alone, and is stopped before the next starts. One's error does not keep the others from climbing.
pub async fn run(arguments: &Arguments, report: &mut Report) -> Result<()> {
    let lab = Lab::new()?;
    let mut climb = async |mut server: Server| {
        let outcome = climb(&lab, &mut server, &arguments.weft, &arguments.community, report).await;
        outcome.inspect_err(|error| eprintln!("{error:#}"))
    };
    let mut outcome = climb(lab.weft_with_defaults("Weft", &arguments.weft).await?).await;
    if let Some((python, postgres)) = arguments.synapse.as_ref().zip(arguments.postgres.as_ref()) {
        outcome = outcome.and(climb(lab.synapse(python, Some(postgres)).await?).await);
    }
    for address in &arguments.url {
        outcome = outcome.and(climb(Server::external(address)).await);
    }
    outcome
}
