//! Room DAGs in files, and what the daemon's room code makes of them.

#![expect(clippy::disallowed_methods, reason = "these files are a command's input, outside any simulation")]

mod answer;
mod skeleton;
mod verdicts;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, bail};
use ruma::{OwnedEventId, RoomVersionId, signatures::PublicKeyMap};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use self::skeleton::Skeleton;
pub use self::{answer::Answer, verdicts::Verdict};

/// Signed PDUs in a topological order. This is the form of a canonical file.
#[derive(Deserialize, Serialize)]
pub struct Dag {
    pub room_version: RoomVersionId,
    pub server_keys: PublicKeyMap,
    pub events: Vec<Box<RawValue>>,
    /// What a skeletal file calls its events.
    #[serde(skip)]
    labels: BTreeMap<OwnedEventId, String>,
    /// Those of a skeletal file that the oracle rejects, though the file does not say so.
    #[serde(skip)]
    mistakes: BTreeSet<OwnedEventId>,
}

/// The text of a file, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(fs::read(path)?).context("it is not UTF-8, so save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Dag {
    /// Reads a canonical file, or fills in a skeletal one.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let fields: Map<String, Value> = serde_json::from_str(text).context("it is not a JSON object")?;
        let Some(first) = fields.get("events").and_then(|events| events.get(0)) else {
            bail!("it needs `events`, a list that starts with the create event")
        };
        if fields.contains_key("server_keys") || first.get("signatures").is_some() {
            Ok(serde_json::from_str(text)?)
        } else {
            serde_json::from_str::<Skeleton>(text)?.fill()
        }
    }

    /// An event's label, or else its ID.
    pub fn name(&self, id: &OwnedEventId) -> String {
        self.labels.get(id).cloned().unwrap_or_else(|| id.to_string())
    }
}
