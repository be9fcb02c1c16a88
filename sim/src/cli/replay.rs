//! `weft-sim replay`.

use std::{path::PathBuf, process::ExitCode};

use weft_sim::Status;

use super::{
    Output,
    choice::{Telling, read_plan},
    exit_code,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan, as `shrink` writes one
    file: PathBuf,
    #[command(flatten)]
    telling: Telling,
}

pub fn main(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let report = arguments.telling.run(&read_plan(&arguments.file)?)?;
    output.print(&report);
    Ok(exit_code(report.status == Status::Passed))
}
