//! The user directory: the people who share a room with the viewer, or are in a room that is open to all.
//!
//! A local user goes by their profile. A remote one goes by their name in such a room, so that a name used in a
//! private room finds them only for its members.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_core::log::{
    actor::RoomLayer,
    index::PEOPLE,
    record::{data::RoomData, roster::Roster, state::Visibility},
};
use weft_event::{JOIN_RULES, MEMBER, pdu::field};
use weft_store::{
    Error, Result,
    db::{Direction, Global, Reader},
    text::Query,
};

use super::{Viewer, state::Appearance};

const MAX_RESULTS: usize = 100;
/// How many matches are ranked.
const MAX_MATCHES: usize = 2000;

/// The best matches, and whether there were more.
pub async fn find_people(
    hs: &Arc<RoomLayer>,
    viewer: Viewer,
    term: &str,
    limit: usize,
) -> Result<(Vec<(OwnedUserId, Appearance)>, bool)> {
    let (this, query) = (hs.clone(), Query::new(term));
    let found = hs.rt.tasks.blocking(move || {
        let mut finder = Finder { hs: &this, reader: this.reader(), user: &viewer.user, rooms: BTreeMap::new() };
        finder.find(&query, limit.min(MAX_RESULTS))
    });
    found.await.ok_or_else(|| Error::invariant("a search panicked"))?
}

struct Finder<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    user: &'a UserId,
    /// Whether each room seen so far is open to all, and whether the viewer is in it.
    rooms: BTreeMap<OwnedRoomId, (bool, bool)>,
}

impl Finder<'_> {
    fn reveals(&mut self, room: &RoomId, person: &UserId) -> Result<bool> {
        if !self.rooms.contains_key(room) {
            let data = RoomData { read: &self.reader, env: &self.hs.env, id: room };
            let mut open = false;
            if let Some(head) = data.head()?.filter(|head| head.local > 0) {
                let rule: Option<String> = data.state_field(head.mark.state, JOIN_RULES, "join_rule")?;
                open =
                    rule.as_deref() == Some("public") || data.visibility(head.mark.state)? == Visibility::WorldReadable;
            }
            self.rooms.insert(room.to_owned(), (open, Roster(&self.reader).is_joined(room, self.user)?));
        }
        let (open, shared) = self.rooms[room];
        Ok(open || (shared && person != self.user))
    }

    fn appearance(&self, room: &RoomId, person: &UserId) -> Result<Appearance> {
        if self.hs.is_local(person) {
            let profile = self.hs.env.features.profile(&self.reader, person)?;
            let text = |key: &str| profile.get(key).and_then(|value| value.as_str()).map(str::to_owned);
            return Ok(Appearance::new(text));
        }
        let data = RoomData { read: &self.reader, env: &self.hs.env, id: room };
        let state = data.head()?.map(|head| head.mark.state).unwrap_or_default();
        let member = data.state_event(state, MEMBER, person.as_str())?;
        let content = member.as_ref().map(|member| member.content()).transpose()?;
        Ok(Appearance::new(|key| content.and_then(|content| field(content, key))))
    }

    fn find(&mut self, query: &Query, limit: usize) -> Result<(Vec<(OwnedUserId, Appearance)>, bool)> {
        if query.is_empty() {
            return Ok((Vec::new(), false));
        }
        // Rows are in order of user, so those of one who is settled are skipped.
        let (mut matches, mut settled, reader) = (Vec::new(), None, self.reader.clone());
        PEOPLE.of(&Global).scan(&reader, .., Direction::Forward, |(person, room), mut name| {
            if settled.as_ref() == Some(&person) || !self.reveals(&room, &person)? {
                return Ok(ControlFlow::Continue(()));
            }
            if self.hs.is_local(&person) {
                name = self.appearance(&room, &person)?.display_name;
                settled = Some(person.clone());
            }
            if let Some(rank) = query.rank(&format!("{person} {}", name.unwrap_or_default())) {
                settled = Some(person.clone());
                matches.push((rank, person, room));
            }
            Ok(if matches.len() < MAX_MATCHES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        matches.sort_by(|a, b| b.0.total_cmp(&a.0));
        let limited = matches.len() > limit;
        let shown = matches.into_iter().take(limit).map(|(_, person, room)| {
            let appearance = self.appearance(&room, &person)?;
            Ok((person, appearance))
        });
        Ok((shown.collect::<Result<_>>()?, limited))
    }
}
