//! Measures what the simulator reaches and what it catches. `docs/internals/mutants.md` has the method.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this drives real builds and processes")]

mod cargo;
mod coverage;
mod files;
mod mutants;
mod runner;
mod scope;

use std::process::ExitCode;

use clap::Parser;

/// Measures the simulator. Run it from the root of the workspace.
#[derive(Parser)]
#[command(name = "weft-measure")]
enum Command {
    /// Report which of a sample of mechanical mutants the simulator kills
    Mutants(mutants::Arguments),
    /// Report the lines of the actor crates that simulation runs
    Coverage(coverage::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Mutants(arguments) => mutants::main(arguments),
        Command::Coverage(arguments) => coverage::main(arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("weft-measure: {error:#}");
    ExitCode::from(2)
}
