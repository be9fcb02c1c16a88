//! A backup's keys as the JSON of a download, which is read from one snapshot a few keys at a time.

use std::ops::Bound;

use ruma::{OwnedRoomId, OwnedUserId, UserId};
use serde_json::Value;
use weft_store::{
    Result,
    db::{Direction, Reader},
};

use super::{find, sessions};

const KEYS_AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct KeysJson {
    reader: Reader,
    user: OwnedUserId,
    number: u64,
    /// The one room that is asked for. Its `sessions` are then the whole answer.
    only: Option<OwnedRoomId>,
    /// The key that was written last.
    last: Option<(OwnedRoomId, String)>,
    ended: bool,
}

impl KeysJson {
    pub fn new(reader: Reader, user: &UserId, version: &str, only: Option<OwnedRoomId>) -> Result<Self> {
        let (number, _) = find(&reader, user, Some(version))?;
        Ok(Self { reader, user: user.to_owned(), number, only, last: None, ended: false })
    }

    fn more(&mut self) -> Result<String> {
        let first = self.only.clone().map_or(Bound::Unbounded, |room| Bound::Included((room, String::new())));
        let range = (self.last.clone().map_or(first, Bound::Excluded), Bound::Unbounded);
        let mut rows =
            sessions(&self.user, self.number).range(&self.reader, range, Direction::Forward, KEYS_AT_ONCE)?;
        rows.retain(|((room, _), _)| self.only.as_ref().is_none_or(|only| only == room));
        self.ended = rows.len() < KEYS_AT_ONCE;

        let mut text = String::new();
        if self.last.is_none() {
            text += if self.only.is_some() { r#"{"sessions":{"# } else { r#"{"rooms":{"# };
        }
        for ((room, id), session) in rows {
            let opening = || format!(r#"{}:{{"sessions":{{"#, Value::from(room.as_str()));
            match &self.last {
                Some((last, _)) if *last == room => text += ",",
                Some(_) => text += &format!("}}}},{}", opening()),
                None if self.only.is_none() => text += &opening(),
                None => {}
            }
            text.extend([&Value::from(id.as_str()).to_string(), ":", &session.json]);
            self.last = Some((room, id));
        }
        if self.ended {
            text += if self.only.is_none() && self.last.is_some() { "}}}}" } else { "}}" };
        }
        Ok(text)
    }
}

impl Iterator for KeysJson {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        (!self.ended).then(|| self.more())
    }
}
