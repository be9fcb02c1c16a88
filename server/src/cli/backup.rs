//! `weft backup`, `weft restore`, `weft salvage` and `weft check`.

use std::{
    cell::OnceCell,
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::available_parallelism,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use weft_actors::{migrations::FORMAT, restore};
use weft_media::missing_files;
use weft_runtime::{
    Clock, Direction, Snapshot, Store,
    production::{self, Backup, Manifest, Restored, RocksStore, Shelf, SystemClock},
};
use weft_store::{
    config::Config,
    db::{Db, Reader},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const FAULTS_SHOWN: usize = 100;

#[derive(clap::Args)]
pub struct BackupArguments {
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// An empty folder, or an earlier backup to bring up to date
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Trust the store, and the files that the backup has already, instead of reading them through
    #[arg(long)]
    quick: bool,
}

#[derive(clap::Args)]
pub struct RestoreArguments {
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder that `weft backup` wrote
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
}

/// Prints a line now and then, which suits a terminal and a log alike. A total of zero is unknown.
pub(super) fn progress() -> impl FnMut(&str, u64, u64) {
    let mut last = Instant::now();
    move |what, done, total| {
        if last.elapsed() >= PROGRESS_EVERY {
            last = Instant::now();
            match (done * 100).checked_div(total) {
                Some(percent) => eprintln!("{what}: {percent}%"),
                None => eprintln!("{what}: {done}"),
            }
        }
    }
}

pub(super) fn mib(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

/// The store as it is now, and its identity.
pub(super) fn read(config: &Config, format: u32) -> anyhow::Result<(Reader, String)> {
    let store = RocksStore::read_only(&config.data_dir, format, config.cache.store_bytes())?;
    let identity = store.identity()?;
    Ok((Db::open(Arc::new(store))?.reader(), identity))
}

pub(super) fn shelf(config: &Config) -> anyhow::Result<Shelf> {
    Ok(Shelf::new(&config.data_dir, config.media.s3.as_ref())?)
}

/// Reading every record makes the store verify its checksums.
fn read_through(reader: &Reader) -> anyhow::Result<()> {
    let (mut progress, mut records) = (progress(), 0);
    let read = reader.scan(&[], &[u8::MAX], Direction::Forward, &mut |_, _| {
        records += 1;
        progress("verifying the store", records, 0);
        true
    });
    read.context("the store is damaged, so the backup is left as it was")
}

/// Makes a store that has lost its latest writes safe to serve from.
pub(super) fn recover(store: &RocksStore, shelf: &Shelf, key: Option<&str>) -> anyhow::Result<()> {
    let has_blob = &shelf.has()?;
    let missing = missing_files(&*store.snapshot(), has_blob)?.len();
    let recovery = restore::recover(store, SystemClock::default().now_ms(), key, has_blob);
    tokio::runtime::Builder::new_current_thread().build()?.block_on(recovery)?;
    if missing > 0 {
        println!("media files that are missing, and whose records are dropped: {missing}");
    }
    Ok(())
}

pub fn backup(BackupArguments { config, to, quick }: BackupArguments) -> anyhow::Result<()> {
    let config = super::load_config(config.as_deref())?;
    let (data_dir, owner) = (&config.data_dir, config.server_name.as_str());
    let inside = std::path::absolute(&to)?.starts_with(std::path::absolute(data_dir)?);
    ensure!(
        !inside || to.iter().any(|part| part == ".."),
        "{} is inside data_dir; choose another folder",
        to.display()
    );
    let format = production::format(data_dir, FORMAT)?;
    // A damaged store must not replace a good backup.
    let (reader, store) = read(&config, format)?;
    restore::require_owner(&reader, &config.server_name)?;
    if !quick {
        read_through(&reader)?;
    }
    let shelf = &shelf(&config)?;
    let _still = shelf.hold_still()?;
    let lost = missing_files(&reader, shelf.has()?)?;
    drop(reader);
    if !lost.is_empty() {
        eprintln!("media files that are missing, of which the backup keeps any copy that it has: {}", lost.len());
    }
    let secret = config.signing_key.as_deref();
    let backup = Backup { shelf, to: &to, format, owner, store: &store, lost: &lost, secret, quick };
    let taken = backup.take(&mut progress())?;
    let (whole, copied) = (mib(taken.bytes), mib(taken.copied_bytes));
    println!("backed up {owner} to {}: {} files, {whole}, of which {copied} copied now", to.display(), taken.files);
    Ok(())
}

/// The config, and its `signing_key_file` if that was lost with the rest.
fn config_to_restore(file: Option<&Path>) -> anyhow::Result<(Config, Option<PathBuf>)> {
    if let Some(file) = file
        && let Ok(Ok(mut table)) = fs::read_to_string(file).map(|text| text.parse::<toml::Table>())
        && let Some(toml::Value::String(key)) = table.remove("signing_key_file")
        && let key = file.with_file_name("").join(key)
        && !key.exists()
    {
        return Ok((super::parse_config(&table.to_string(), file)?, Some(key)));
    }
    Ok((super::read_config(file)?, None))
}

pub fn restore(RestoreArguments { config, from }: RestoreArguments) -> anyhow::Result<()> {
    let (config, lost_key) = config_to_restore(super::find_config(config.as_deref()).as_deref())?;
    let (manifest, name, data_dir) = (Manifest::read(&from)?, &config.server_name, &config.data_dir);
    let (owner, key) = (&manifest.owner, manifest.secret.as_deref());
    ensure!(owner == name.as_str(), "{} is a backup of {owner}, but server_name is {name}", from.display());
    ensure!(
        lost_key.is_none() || key.is_some(),
        "signing_key_file is not there. Remove that line from the config: this backup's key is in its store"
    );
    let unwritable = |path: &Path| format!("can't write the signing key to {}", path.display());
    if let Some(path) = lost_key.as_ref().filter(|path| !path.starts_with(data_dir)) {
        // Whether the key's file can be written is tested now, rather than after a long copy.
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .open(path)
            .and_then(|_| fs::remove_file(path))
            .with_context(|| unwritable(path))?;
    }
    let restored = Restored::unpack(&from, data_dir, FORMAT, &mut progress())?;
    // The backup has the files of a bucket too, so a restore needs none.
    recover(&restored.store, &Shelf::new(data_dir, None)?, key)?;
    if let Some((path, key)) = lost_key.zip(key) {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| writeln!(file, "{key}").and_then(|()| file.sync_all()));
        written.with_context(|| unwritable(&path))?;
        println!("wrote the signing key to {}", path.display());
    }
    restored.finish()?;
    if config.signing_key.is_some() && config.signing_key.as_deref() != key {
        println!("the config has another signing key than the backup, whose key will be published as expired");
    }
    println!("restored {name} into {}: {}", data_dir.display(), mib(manifest.bytes()));
    Ok(())
}

pub fn salvage(file: Option<&Path>) -> anyhow::Result<()> {
    let config = super::load_config(file)?;
    let shelf = shelf(&config)?;
    let _still = shelf.hold_still()?;
    // A bucket that can't be reached must stop this before the log is cut.
    drop(shelf.has()?);
    let store = RocksStore::salvage(&config.data_dir, FORMAT, config.cache.store_bytes())?;
    restore::require_owner(&*store.snapshot(), &config.server_name)?;
    recover(&store, &shelf, None)?;
    println!("kept what came before any damage to the write-ahead log; now run `weft check`");
    Ok(())
}

pub fn check(file: Option<&Path>) -> anyhow::Result<()> {
    let config = super::load_config(file)?;
    let _lock = production::lock(&config.data_dir)?;
    let shelf = shelf(&config)?;
    let (_still, outage) = (shelf.hold_still()?, OnceCell::new());
    // A bucket that can't be reached is no damage to the store.
    drop(shelf.has()?);
    let digest = |name| {
        if outage.get().is_some() {
            return Err(ErrorKind::NotConnected.into());
        }
        shelf.digest(name).inspect_err(|error| {
            if shelf.is_unreachable(name, error) {
                outage.get_or_init(|| error.to_string());
            }
        })
    };
    let (reader, name) = (read(&config, FORMAT)?.0, &config.server_name);
    let report = weft_actors::check::check(&reader, name, &digest, available_parallelism()?, &mut progress())?;
    if let Some(cause) = outage.get() {
        bail!("can't use the bucket, so the check is unfinished: {cause}");
    }
    report.faults.iter().take(FAULTS_SHOWN).for_each(|fault| eprintln!("{fault}"));
    ensure!(report.faults.is_empty(), "the store is damaged (faults: {}); restore a backup", report.faults.len());
    let weft_store::report::Report { records, rooms, events, files, .. } = report;
    println!("the store is sound: {records} records, {rooms} rooms, {events} events, {files} media files");
    Ok(())
}
