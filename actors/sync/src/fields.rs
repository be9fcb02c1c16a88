//! A filter's `event_fields`.

use serde_json::{Map, Value};
use weft_room::{Shown, show};
use weft_store::Result;

/// The paths of the fields to keep. With none, events stay whole.
pub(crate) struct Fields(Vec<Vec<String>>);

/// Splits at dots. A backslash makes a dot or a backslash after it part of a name.
fn split(path: &str) -> Vec<String> {
    let (mut names, mut name, mut chars) = (Vec::new(), String::new(), path.chars().peekable());
    while let Some(char) = chars.next() {
        match char {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => name.push(chars.next_if(|next| matches!(next, '.' | '\\')).unwrap_or('\\')),
            char => name.push(char),
        }
    }
    names.push(name);
    names
}

impl Fields {
    pub fn new(paths: Option<&[String]>) -> Self {
        Self(paths.into_iter().flatten().map(|path| split(path)).collect())
    }

    pub fn trim(&self, events: &mut [Shown]) -> Result<()> {
        for event in events.iter_mut().filter(|_| !self.0.is_empty()) {
            // A server may send more than was asked for, so an event that is too deep to parse stays whole.
            let Ok(whole) = serde_json::from_str::<Value>(event.json().get()) else { continue };
            let mut kept = Value::Object(Map::new());
            for path in &self.0 {
                if let Some(value) = path.iter().try_fold(&whole, |value, name| value.get(name)) {
                    *path.iter().fold(&mut kept, |kept, name| &mut kept[name]) = value.clone();
                }
            }
            *event = show(&kept)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_backslash_escapes_only_a_dot_or_itself() {
        assert_eq!(super::split(r"content.m\.relates_to.a\\.b\c"), ["content", "m.relates_to", r"a\", r"b\c"]);
    }
}
