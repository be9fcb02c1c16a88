//! `weft-sim fixtures`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use weft_sim::fixtures::Folder;

use super::Output;

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that holds NAME.json and expected/NAME.json
    #[arg(long, default_value = "fixtures")]
    dir: PathBuf,
    /// Run only this fixture
    #[arg(long, value_name = "NAME")]
    fixture: Option<String>,
    /// Rewrite the answers that differ
    #[arg(long)]
    update: bool,
    /// Run again whenever a fixture or an answer changes
    #[arg(long)]
    watch: bool,
}

#[expect(clippy::disallowed_methods, reason = "it waits for a person to save a file")]
pub fn main(Arguments { dir, fixture, update, watch }: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let folder = Folder(dir);
    let run = || {
        let summary = folder.run(fixture.as_deref(), update)?;
        output.print(&summary);
        anyhow::Ok(ExitCode::from(summary.exit_code))
    };
    let mut seen = folder.stamp();
    let first = run()?;
    if !watch {
        return Ok(first);
    }
    loop {
        std::thread::sleep(WATCH_INTERVAL);
        let now = folder.stamp();
        if now != seen {
            seen = now;
            // An editor may take a file away for a moment, which must not end the watch.
            run().unwrap_or_else(|error| output.refuse(&error));
        }
    }
}
