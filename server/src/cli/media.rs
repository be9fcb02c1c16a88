//! `weft media move`.

use std::path::PathBuf;

use anyhow::Context;
use weft_actors::{migrations::FORMAT, restore};
use weft_runtime::production::Move;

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
    let (reader, _) = read(&config, FORMAT)?;
    restore::require_owner(&reader, &config.server_name)?;
    let named = weft_media::missing_files(&reader, |_| false)?;
    drop(reader);

    let shelf = shelf(&config)?;
    let plan = Move::plan(&shelf, bucket.takes_files, named)?;
    let (disk, bucket_name) = (config.data_dir.display().to_string(), format!("the bucket {}", bucket.bucket));
    let (from, to) = if bucket.takes_files { (disk, bucket_name) } else { (bucket_name, disk) };
    println!("Files to move out of {from} and into {to}: {}, with {}.", plan.blobs.len(), mib(plan.bytes()));
    if dry_run {
        println!("This was a dry run: nothing has changed.");
        return Ok(());
    }
    super::require_daemons_user(&config.data_dir)?;
    plan.run(&mut progress())?;
    println!("They are moved.");
    Ok(())
}
