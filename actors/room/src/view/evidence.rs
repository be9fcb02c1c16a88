//! The copy of an event that a report keeps for the admins.

use ruma::EventId;
use serde_json::{Value, json};
use weft_store::{Error, Result, json::loosely};

use super::RoomView;

impl RoomView<'_> {
    /// An event that the viewer may see, as it was signed, with its latest edit in `unsigned`. It is not for the viewer.
    pub fn evidence(&self, id: &EventId) -> Result<Value> {
        let shown = loosely(self.event::<Value>(id)?.json().get());
        let (_, event) = self.data().find(id)?.ok_or_else(|| Error::invariant("an event that was shown is gone"))?;
        let mut copy = loosely(&event.json);
        if let Some((copy, edit)) = copy.as_object_mut().zip(shown["unsigned"]["m.relations"].get("m.replace")) {
            copy.insert("unsigned".to_owned(), json!({"m.relations": {"m.replace": edit}}));
        }
        Ok(copy)
    }
}
