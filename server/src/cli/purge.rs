//! `weft room purge`.

use std::{
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, bail};
use http::Method;
use ruma::OwnedRoomOrAliasId;
use serde_json::{Value, json};
use weft_runtime::{Clock, production::SystemClock};

use super::{
    daemon::{Place, segment},
    plain,
};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    /// The room's ID or alias
    room: OwnedRoomOrAliasId,
    /// Remove the messages that are older than this, such as 90d or 1y
    #[arg(long, value_name = "TIME", value_parser = age)]
    older_than: Duration,
    /// Keep those that this server's users sent, of which it may have the only copy
    #[arg(long)]
    keep_local: bool,
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    place: Place,
}

/// `6m` is minutes and `6M` is months, which is too close for a command that can't be undone.
fn age(text: &str) -> anyhow::Result<Duration> {
    if text
        .trim_end()
        .strip_suffix('m')
        .is_some_and(|rest| rest.trim_end().ends_with(|last: char| last.is_ascii_digit()))
    {
        bail!("write `min` or `months`");
    }
    Ok(humantime::parse_duration(text)?)
}

pub fn run(Arguments { room, older_than, keep_local, dry_run, place }: Arguments) -> anyhow::Result<()> {
    let before = Duration::from_millis(SystemClock::default().now_ms()).saturating_sub(older_than);
    let (daemon, path) = (place.open()?, format!("v1/purge_history/{}", segment(room.as_str())));
    let ask = |dry_run: bool| {
        let body =
            json!({"purge_up_to_ts": before.as_millis(), "delete_local_events": !keep_local, "dry_run": dry_run});
        daemon.ask::<Value>(Method::POST, &path, Some(body))
    };
    let (count, date) = (ask(true)?["messages"].take(), humantime::format_rfc3339_seconds(UNIX_EPOCH + before));
    println!("{room} loses its messages from before {date}: {count} of them. Its state and its media stay.");
    if dry_run {
        println!("This was a dry run: nothing has changed.");
        return Ok(());
    }
    let id = ask(false)?["purge_id"].as_str().context("the daemon's answer has no purge ID")?.to_owned();
    loop {
        let status: Value = daemon.get(&format!("v1/purge_history_status/{}", segment(&id)))?;
        match status["status"].as_str() {
            Some("active") => thread::sleep(POLL),
            Some("complete") => break,
            _ => bail!("the purge failed: {}", plain(status["error"].as_str().unwrap_or_default())),
        }
    }
    println!("They are removed.");
    Ok(())
}
