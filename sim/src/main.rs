//! The `weft-sim` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use weft_sim::{Plan, Status};

/// Runs Weft servers under a seeded simulation. Exits 0 if all held, 1 on a violation, and 2 on bad usage.
#[derive(Parser)]
#[command(name = "weft-sim", version)]
struct Arguments {
    #[arg(short, long, global = true, default_value = "text")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run the plan that one seed draws
    Run {
        #[arg(long)]
        seed: u64,
    },
}

fn main() -> ExitCode {
    let Arguments { output, command: Command::Run { seed } } = Arguments::parse();
    if !cfg!(tokio_unstable) {
        eprintln!("weft-sim: built without `--cfg tokio_unstable`, so runs would not replay and panics would pass");
        return ExitCode::from(2);
    }
    let report = weft_sim::run(&Plan::draw(seed));
    match output {
        Output::Text => print!("{report}"),
        Output::Json => println!("{}", serde_json::json!(report)),
    }
    ExitCode::from(u8::from(report.status == Status::Failed))
}
