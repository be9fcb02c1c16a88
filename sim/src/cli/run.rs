//! `weft-sim run`.

use std::process::ExitCode;

use weft_sim::{Plan, Profile, Status};

use super::{Output, choice::Telling, exit_code};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    seed: u64,
    #[arg(long, default_value_t)]
    profile: Profile,
    #[command(flatten)]
    telling: Telling,
}

pub fn main(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let report = arguments.telling.run(&Plan::draw(arguments.seed, arguments.profile))?;
    output.print(&report);
    Ok(exit_code(report.status == Status::Passed))
}
