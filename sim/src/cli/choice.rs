//! The arguments that several subcommands share, and the files that they read and write.

#![expect(clippy::disallowed_methods, reason = "command-line code reads and writes real files")]

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use weft_sim::{Options, Plan, Report, cluster::Logs, page};
use weft_store::plants::PLANTS;

#[derive(clap::Args)]
pub struct Planted {
    /// Switch on one of the bugs that `weft-sim plants` lists
    #[arg(long, value_name = "BUG", hide_possible_values = true, value_parser = plant_names())]
    pub plant: Option<&'static str>,
}

fn plant_names() -> impl TypedValueParser<Value = &'static str> {
    let names = || PLANTS.iter().map(|(name, _)| *name);
    PossibleValuesParser::new(names()).map(move |given| names().find(|name| *name == given).unwrap_or_default())
}

impl Planted {
    /// Fails in a build whose runs could not be trusted.
    pub fn options(&self) -> anyhow::Result<Options> {
        anyhow::ensure!(cfg!(tokio_unstable), "built without `--cfg tokio_unstable`, so runs would not replay");
        Ok(Options { plant: self.plant, logs: None })
    }
}

/// How to explain one run.
#[derive(clap::Args)]
pub struct Telling {
    #[command(flatten)]
    planted: Planted,
    /// Write the run as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print the steps and the servers' logs on standard error, in simulated time
    #[arg(long)]
    logs: bool,
    /// Print the logs of one server, such as 2 or hs2
    #[arg(long, value_parser = server_number)]
    server: Option<usize>,
    /// Print the logs about one room, by its number in the plan
    #[arg(long)]
    room: Option<usize>,
}

fn server_number(name: &str) -> Result<usize, std::num::ParseIntError> {
    name.trim_start_matches("hs").trim_end_matches(".test").parse()
}

impl Telling {
    pub fn run(&self, plan: &Plan) -> anyhow::Result<Report> {
        let mut options = self.planted.options()?;
        let servers = plan.world.servers;
        anyhow::ensure!(
            self.server.is_none_or(|server| server < servers),
            "the plan's servers are 0 to {}",
            servers - 1
        );
        // A room's ID is known only once a run has made it.
        let id =
            |room| weft_sim::run(plan, &options).room_id(room).with_context(|| format!("the run has no room {room}"));
        let holding = self.room.map(id).transpose()?;
        options.logs =
            (self.logs || self.server.is_some() || holding.is_some()).then_some(Logs { server: self.server, holding });
        let report = weft_sim::run(plan, &options);
        if let Some(path) = &self.html {
            write(path, &page::render(plan, &report, options.plant))?;
        }
        Ok(report)
    }
}

pub fn read_plan(path: &Path) -> anyhow::Result<Plan> {
    let text = std::fs::read_to_string(path).with_context(|| format!("can't read {}", path.display()))?;
    Plan::parse(&text).with_context(|| format!("{} is not a plan", path.display()))
}

pub fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    written.with_context(|| format!("can't write {}", path.display()))
}
