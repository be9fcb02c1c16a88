//! The search index: one short row per message, whatever the number of its words.

use ruma::RoomId;
use serde_json::Value;

use crate::{
    Result,
    db::Table,
    room::{LogPos, Room, event::StoredEvent, pdu::field},
    search::text::Sketch,
};

/// The timestamp and the sketch of each event that has text to search.
pub(in crate::room) const SKETCHES: Table<RoomId, LogPos, (u64, Sketch)> = Table::new("w");

/// The key by which an event can be searched, and its text.
pub(in crate::room) fn searchable(event: &StoredEvent) -> Result<Option<(&'static str, String)>> {
    let (key, text) = match event.kind.as_str() {
        "m.room.message" => ("content.body", field(event.content()?, "body")),
        "m.room.name" => ("content.name", field(event.content()?, "name")),
        "m.room.topic" => {
            let content = crate::json::loosely(event.content_text());
            let forms = content["m.topic"]["m.text"].as_array().into_iter().flatten();
            let plain = forms.filter(|form| form["mimetype"].as_str().is_none_or(|mime| mime == "text/plain"));
            let texts = plain.map(|form| &form["body"]).chain([&content["topic"]]).filter_map(Value::as_str);
            let mut texts: Vec<_> = texts.collect();
            texts.dedup();
            ("content.topic", Some(texts.join("\n")))
        }
        _ => return Ok(None),
    };
    Ok(text.filter(|text: &String| !text.is_empty()).map(|text| (key, text)))
}

impl Room<'_> {
    pub(super) fn index_words(&mut self, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        if let Some((_, text)) = searchable(stored)? {
            SKETCHES.of(self.id).put(self.txn, pos, &(stored.ts, Sketch::of(&text)));
        }
        Ok(())
    }
}

crate::catalog!(SKETCHES);
