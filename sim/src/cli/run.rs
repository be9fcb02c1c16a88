//! `weft-sim run`.

use std::process::ExitCode;

use weft_sim::{Plan, Status};

use super::{Output, exit_code};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    seed: u64,
}

pub fn main(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(cfg!(tokio_unstable), "built without `--cfg tokio_unstable`, so runs would not replay");
    let report = weft_sim::run(&Plan::draw(arguments.seed));
    output.print(&report);
    Ok(exit_code(report.status == Status::Passed))
}
