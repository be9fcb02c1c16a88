//! `weft import`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, ensure};
use weft_import::{Job, Outcome, Settings, Survey};
use weft_store::config::Config;

use super::{
    backup::{mib, progress},
    plain,
};

#[derive(clap::Subcommand)]
pub enum Source {
    /// Fill an empty data_dir from a stopped Synapse, or go on with an import that was cut off
    ///
    /// The exit status is 0 if nothing was lost, 1 if losses are listed, and 2 if the import did not finish.
    Synapse(Arguments),
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Synapse's config. A conf.d folder beside it is read too
    #[arg(value_name = "HOMESERVER_YAML")]
    homeserver: PathBuf,
    /// Weft's config
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// A further file or folder of Synapse's config, whose keys replace earlier ones
    #[arg(long, value_name = "PATH")]
    also: Vec<PathBuf>,
    /// Say what would come, what can't, and what it would take. Synapse may be running
    #[arg(long)]
    dry_run: bool,
    /// First write Weft's config from Synapse's, and list the settings that have no counterpart
    #[arg(long)]
    write_config: bool,
    /// Copy media files, instead of making hard links where that is possible
    #[arg(long)]
    copy_media: bool,
}

fn list(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        println!("{title} ({}):", lines.len());
        lines.iter().for_each(|line| println!("  {}", plain(line)));
    }
}

/// The same command may be given again, so a file that holds just this translation is left as it is.
fn write_config(settings: &Settings, path: &Path) -> anyhow::Result<Config> {
    let translation = weft_import::translate(settings)?;
    let config = super::parse_config(&translation.toml, path).context("Synapse's settings make no valid config")?;
    if std::fs::read_to_string(path).ok().as_ref() != Some(&translation.toml) {
        ensure!(!path.exists(), "{} is there already, and is left as it is; leave out --write-config", path.display());
        path.parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .with_context(|| format!("can't create {}", path.display()))?;
        super::init::create(path, &translation.toml, 0o600)?;
        println!("Wrote {}.", path.display());
    }
    list("Settings that have no counterpart in Weft", &translation.left_out);
    Ok(config)
}

fn tell_plan(survey: &Survey, config: &Config) {
    println!("Synapse's schema is of version {}. These will come:", survey.schema);
    survey.counts.iter().for_each(|(what, count)| println!("  {count} {what}"));
    let (media, how) = (mib(survey.media_bytes), if survey.links_media { "linked" } else { "copied" });
    let needed = survey.store_bytes + if survey.links_media { 0 } else { survey.media_bytes };
    let time = if survey.seconds < 120 {
        format!("{} seconds", survey.seconds + 1)
    } else {
        format!("{} minutes", survey.seconds / 60)
    };
    println!("Time: about {time}. The {media} of media will be {how}.");
    println!(
        "Disk: about {} in {}, where {} are free.",
        mib(needed),
        config.data_dir.display(),
        mib(survey.free_bytes)
    );
}

fn tell_outcome(Outcome { brought, losses, checked }: &Outcome, began: Instant) {
    println!("Imported in {:.1} s:", began.elapsed().as_secs_f64());
    brought.iter().for_each(|(what, count)| println!("  {count} {what}"));
    let (rooms, events, files) = (checked.rooms, checked.events, checked.files);
    println!("Compared each room with Synapse's, and checked {rooms} rooms, {events} events and {files} media files.");
    list("Lost, or not as in Synapse", losses);
    if losses.is_empty() {
        println!("Nothing was lost.");
    }
}

/// Says whether nothing is lost.
fn import(arguments: &Arguments) -> anyhow::Result<bool> {
    let (began, settings) = (Instant::now(), Settings::load(&arguments.homeserver, &arguments.also)?);
    settings.files.iter().for_each(|file| eprintln!("read {}", file.display()));
    let path = &arguments.config;
    ensure!(arguments.write_config || path.exists(), "{} is not there; add --write-config to make it", path.display());
    let config = if arguments.write_config { write_config(&settings, path)? } else { super::load_config(Some(path))? };
    let job = Job { settings: &settings, config: &config, copy_media: arguments.copy_media };
    let survey = weft_import::survey(&job)?;
    list("What will work otherwise", &survey.cautions);
    if arguments.dry_run {
        tell_plan(&survey, &config);
        list("What can't come", &survey.losses);
        survey.running.iter().for_each(|sign| println!("{sign}. Stop Synapse before the import."));
        return Ok(survey.losses.is_empty());
    }
    let outcome = weft_import::import(&job, &survey, &mut progress())?;
    tell_outcome(&outcome, began);
    println!("Keep Synapse stopped, and start Weft with: weft serve --config {}", path.display());
    Ok(outcome.losses.is_empty())
}

pub fn run(Source::Synapse(arguments): &Source) -> ExitCode {
    match import(arguments) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("weft: {error:#}");
            ExitCode::from(2)
        }
    }
}
