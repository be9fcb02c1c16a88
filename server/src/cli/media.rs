//! `weft media move`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use weft_actors::{migrations::FORMAT, restore};
use weft_runtime::production::{self, Claim, Move};

use super::backup::{mib, progress, read, shelf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move every file to where the config puts new ones, whether the daemon runs or not
    Move {
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Say what would be moved, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(Command::Move { config, dry_run }: Command) -> anyhow::Result<()> {
    let config = super::load_config(config.as_deref())?;
    let bucket = config.media.s3.as_ref().context("the config has no [media.s3], so there is only the disk")?;
    production::format(&config.data_dir, FORMAT)?;
    if !dry_run {
        super::require_daemons_user(&config.data_dir)?;
    }
    let shelf = shelf(&config)?;
    let claim = (!dry_run).then(|| Claim::take(&shelf)).transpose()?;
    let (reader, _) = read(&config, FORMAT)?;
    restore::require_owner(&reader, &config.server_name)?;
    let named = weft_media::named_files(&reader)?;
    drop(reader);

    let plan = Move::plan(&shelf, named)?;
    let (disk, bucket_name) = (config.data_dir.display().to_string(), format!("the bucket {}", bucket.bucket));
    let (from, to) = if bucket.takes_files { (disk, bucket_name) } else { (bucket_name, disk) };
    println!("Files to move out of {from} and into {to}: {}, with {}.", plan.blobs.len(), mib(plan.bytes()));
    let Some(claim) = claim else {
        println!("This was a dry run: nothing has changed.");
        return Ok(());
    };
    let damaged = plan.run(&claim, &mut progress())?;
    ensure!(damaged == 0, "files that are damaged, and stay where they were: {damaged}; `weft check` names them");
    println!("They are moved.");
    Ok(())
}
