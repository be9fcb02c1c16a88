//! `weft token`.

use std::{num::NonZeroU32, time::Duration};

use anyhow::Context;
use http::Method;
use serde_json::{Value, json};
use weft_runtime::{Clock, production::SystemClock};

use super::daemon::Place;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a registration token, and print it
    New {
        /// How many accounts it can make
        #[arg(long, value_name = "N", default_value = "1")]
        uses: NonZeroU32,
        /// How long it lasts, such as 12h or 30d
        #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
        expires: Duration,
    },
}

pub fn run(Arguments { command: Command::New { uses, expires }, place }: Arguments) -> anyhow::Result<()> {
    let lifetime_ms =
        u64::try_from(expires.as_millis()).ok().and_then(ruma::UInt::new).context("that time is too long")?;
    let request =
        json!({"uses_allowed": uses, "expiry_time": SystemClock::default().now_ms() + u64::from(lifetime_ms)});
    let made: Value = place.open()?.ask(Method::POST, "v1/registration_tokens/new", Some(request))?;
    println!("{}", made["token"].as_str().context("the daemon's answer has no token")?);
    Ok(())
}
