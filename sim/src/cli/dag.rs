//! `weft-sim dag`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use weft_sim::dag::Dag;
use weft_store::config;

use super::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// A canonical or skeletal DAG file
    file: PathBuf,
    /// Print the DAG as a canonical file of signed PDUs, instead of its answer
    #[arg(long)]
    canonical: bool,
}

pub fn main(Arguments { file, canonical }: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let in_file = || file.display().to_string();
    let dag = Dag::read(&file).with_context(in_file)?;
    if canonical {
        println!("{}", serde_json::to_string_pretty(&dag)?);
    } else {
        output.print(&dag.answer(&config::Rooms::default()).with_context(in_file)?);
    }
    Ok(ExitCode::SUCCESS)
}
