//! `weft-sim conformance`.

use std::{fmt, path::PathBuf, process::ExitCode};

use anyhow::Context;
use serde::Serialize;
use weft_sim::conformance::{self, Drift, Ledger};

use super::{Output, exit_code};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file of commitments
    #[arg(long, default_value = "fixtures/conformance.toml")]
    file: PathBuf,
    /// Accept the drift, and rewrite the file
    #[arg(long)]
    update: bool,
}

#[derive(Serialize)]
struct Summary {
    status: &'static str,
    commitments: usize,
    drift: Vec<Drift>,
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.drift.iter().try_for_each(|drift| writeln!(out, "{drift}"))?;
        writeln!(out, "{}: {} commitments, {} drifted", self.status, self.commitments, self.drift.len())?;
        if self.status == "failed" {
            writeln!(out, "If that is meant, run `./x conformance-update`.")?;
        }
        if self.drift.iter().any(|drift| drift.label.is_some()) {
            writeln!(out, "The commit that accepts it must carry each label above.")?;
        }
        Ok(())
    }
}

#[expect(clippy::disallowed_methods, reason = "the file is the command's output")]
pub fn main(Arguments { file, update }: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    // An update also mends a file that is missing, or that a merge has left unreadable.
    let committed = Ledger::read(&file).or_else(|error| if update { Ok(Ledger::default()) } else { Err(error) })?;
    let ledger = Ledger::of(&conformance::all())?;
    let drift = ledger.drift_from(&committed);
    let status = match (drift.is_empty(), update) {
        (true, _) => "passed",
        (false, true) => "updated",
        (false, false) => "failed",
    };
    if update {
        std::fs::write(&file, ledger.to_string()).context(file.display().to_string())?;
    }
    output.print(&Summary { status, commitments: ledger.0.len(), drift });
    Ok(exit_code(status != "failed"))
}
