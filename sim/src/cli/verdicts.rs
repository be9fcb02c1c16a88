//! `weft-sim verdicts`.

use std::{io, process::ExitCode};

use anyhow::Context;
use weft_sim::dag::Dag;
use weft_store::config;

#[derive(clap::Args)]
pub struct Arguments {
    /// The rooms' `max_fork_window`. A small one sends merges down the path of overflow
    #[arg(long, default_value_t = config::Rooms::default().max_fork_window)]
    window: usize,
}

pub fn main(Arguments { window }: Arguments) -> anyhow::Result<ExitCode> {
    let config = config::Rooms { max_fork_window: window, ..config::Rooms::default() };
    for (number, line) in (1..).zip(io::stdin().lines()) {
        let verdicts = serde_json::from_str::<Dag>(&line?).map_err(Into::into).and_then(|dag| dag.verdicts(&config));
        println!("{}", serde_json::to_string(&verdicts.with_context(|| format!("line {number}"))?)?);
    }
    Ok(ExitCode::SUCCESS)
}
