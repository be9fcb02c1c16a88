//! `weft room export` and `weft room explain`.

use std::{
    io::{BufWriter, Write, stdout},
    path::PathBuf,
};

use anyhow::Context;
use ruma::{OwnedEventId, OwnedRoomOrAliasId};
use weft_actors::migrations::FORMAT;
use weft_room::Inspector;
use weft_runtime::{Store, production::RocksStore};

#[derive(clap::Args)]
pub struct Place {
    /// The room's ID, or an alias on this server
    room: OwnedRoomOrAliasId,
    /// The daemon's config. The daemon may be running
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a room to standard output, as a DAG file for `weft-sim dag`
    Export {
        #[command(flatten)]
        place: Place,
        /// Only this event and its history
        #[arg(long, value_name = "EVENT")]
        until: Option<OwnedEventId>,
        /// Leave out the content of messages. State stays as it is
        #[arg(long)]
        redact: bool,
    },
    /// Say why a state slot holds the event that it does
    Explain {
        #[command(flatten)]
        place: Place,
        /// Such as m.room.topic
        #[arg(value_name = "TYPE")]
        kind: String,
        #[arg(default_value = "")]
        state_key: String,
        /// Look at the state just after this event, instead of the current one
        #[arg(long, value_name = "EVENT")]
        at: Option<OwnedEventId>,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let (Command::Export { place, .. } | Command::Explain { place, .. }) = &command;
    let config = super::load_config(place.config.as_deref())?;
    let store = RocksStore::read_only(&config.data_dir, FORMAT, config.cache.store_bytes())?;
    let (snapshot, mut out) = (store.snapshot(), BufWriter::new(stdout().lock()));
    let id = match ruma::OwnedRoomId::try_from(place.room.clone()) {
        Ok(id) => id,
        Err(alias) => weft_services::directory::alias::target(&*snapshot, &alias)?
            .with_context(|| format!("this store has no room {alias}"))?,
    };
    #[expect(clippy::disallowed_methods, reason = "whoever runs this can read the store")]
    let room = Inspector::open(&*snapshot, &id)?;
    match command {
        Command::Export { until, redact, .. } => {
            let exported = room.export(until.as_deref())?;
            let keys_of = |server: &ruma::ServerName| {
                weft_federation::stored_keys(&*snapshot, server, server == config.server_name)
            };
            exported.write(keys_of, redact, &mut out).context("can't write the DAG")?;
            out.flush().context("can't write the DAG")?;
            eprintln!("Exported {} events, ending at {}.", exported.events(), exported.last);
            if until.is_none() && room.tips() > 1 {
                eprintln!(
                    "The room has {} unmerged branches. The file's final state is that of the last.",
                    room.tips()
                );
            }
        }
        Command::Explain { kind, state_key, at, .. } => {
            write!(out, "{}", room.explain(&kind, &state_key, at.as_deref())?)?
        }
    }
    Ok(out.flush()?)
}
