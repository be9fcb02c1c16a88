//! The search index: one short row per message, whatever the number of its words.

use ruma::RoomId;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use weft_event::pdu::field;
use weft_store::{
    Result,
    db::{Table, Txn},
    text::Sketch,
};

use super::{REPLACE, Relation};
use crate::log::record::event::{LogPos, StoredEvent};

/// The timestamp and the sketch of each event that has text to search.
pub const SKETCHES: Table<RoomId, LogPos, (u64, Sketch)> = Table::new("w");

/// That of an edit is the new text. Its own `body` is only a fallback, which may be cut short.
fn body(content: &RawValue) -> Option<String> {
    #[derive(Deserialize)]
    struct New {
        body: String,
    }
    let edit = Relation::of(content).filter(|relation| relation.rel_type == REPLACE);
    let new = edit.and_then(|_| field::<New>(content, "m.new_content")).filter(|new| !new.body.is_empty());
    new.map(|new| new.body).or_else(|| field(content, "body"))
}

/// The key by which an event can be searched, and its text.
pub fn searchable(event: &StoredEvent) -> Result<Option<(&'static str, String)>> {
    let (key, text) = match event.kind.as_str() {
        "m.room.message" => ("content.body", body(event.content()?)),
        "m.room.name" => ("content.name", field(event.content()?, "name")),
        "m.room.topic" => {
            let content = weft_store::json::loosely(event.content_text());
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

pub(super) fn index_words(txn: &mut Txn, room: &RoomId, pos: LogPos, stored: &StoredEvent) -> Result<()> {
    if let Some((_, text)) = searchable(stored)? {
        SKETCHES.of(room).put(txn, pos, &(stored.ts, Sketch::of(&text)));
    }
    Ok(())
}

weft_store::catalog!(SKETCHES);
