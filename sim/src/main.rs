//! The `weft-sim` command. Each subcommand is one file under `cli/`.

mod cli;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::cli::Output;

/// A run is mostly small allocations, for JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Run many seeds, on every core
    Explore(cli::explore::Arguments),
    /// Cut a failing seed's plan down to the steps that matter
    Shrink(cli::shrink::Arguments),
    /// Run a plan from a file
    Replay(cli::replay::Arguments),
    /// List the bugs that --plant can switch on
    Plants,
    /// Give the rejections and states of a DAG file, by the daemon's room code
    Dag(cli::dag::Arguments),
    /// Give a verdict on each event of the canonical DAGs on standard input, which come one to a line
    Verdicts(cli::verdicts::Arguments),
    /// Hold a folder of DAG files against their expected answers
    Fixtures(cli::fixtures::Arguments),
    /// Hold stored and sent bytes against their commitments
    Conformance(cli::conformance::Arguments),
}

fn main() -> ExitCode {
    let Arguments { output, command } = Arguments::parse();
    let outcome = match command {
        Command::Dag(arguments) => cli::dag::main(arguments, output),
        Command::Verdicts(arguments) => cli::verdicts::main(arguments),
        Command::Fixtures(arguments) => cli::fixtures::main(arguments, output),
        Command::Run(arguments) => cli::run::main(arguments, output),
        Command::Explore(arguments) => cli::explore::main(arguments, output),
        Command::Shrink(arguments) => cli::shrink::main(arguments, output),
        Command::Replay(arguments) => cli::replay::main(arguments, output),
        Command::Conformance(arguments) => cli::conformance::main(arguments, output),
        Command::Plants => cli::plants::main(output),
    };
    outcome.unwrap_or_else(|error| output.refuse(&error))
}
