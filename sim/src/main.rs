//! The `weft-sim` command. Each subcommand is one file under `cli/`.

mod cli;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::cli::Output;

/// Runs Weft servers under a seeded simulation. Exits 0 if all held, 1 on a violation, and 2 on bad usage.
#[derive(Parser)]
#[command(name = "weft-sim", version)]
struct Arguments {
    #[arg(short, long, global = true, default_value = "text")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the plan that one seed draws
    Run(cli::run::Arguments),
    /// Give the rejections and states of a DAG file, by the daemon's room code
    Dag(cli::dag::Arguments),
    /// Hold a folder of DAG files against their expected answers
    Fixtures(cli::fixtures::Arguments),
}

fn main() -> ExitCode {
    let Arguments { output, command } = Arguments::parse();
    let outcome = match command {
        Command::Dag(arguments) => cli::dag::main(arguments, output),
        Command::Fixtures(arguments) => cli::fixtures::main(arguments, output),
        Command::Run(arguments) => cli::run::main(arguments, output),
    };
    outcome.unwrap_or_else(|error| output.refuse(&error))
}
