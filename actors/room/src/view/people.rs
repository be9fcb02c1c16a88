//! The user directory: the people who share a room with the viewer, or are in a room that is open to all.
//!
//! A local user goes by their profile. A remote one goes by their name in such a room, so that a name used in a
//! private room finds them only for its members.

use std::{collections::BTreeMap, ops::ControlFlow};

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_core::log::{
    actor::RoomLayer,
    index::{PEOPLE, STEMS},
    record::{data::RoomData, roster::Roster, state::Visibility, tables::JOINED_MEMBERS},
};
use weft_event::{JOIN_RULES, MEMBER, pdu::field};
use weft_store::{
    Error, Result,
    db::{Direction, Global, Reader},
    text::Query,
};

use super::{Viewer, state::Appearance};

const MAX_RESULTS: usize = 100;
/// How many matches are ranked. Those in which a term is a whole word come first.
const MAX_MATCHES: usize = 500;

/// The best matches, and whether there were more.
pub async fn find_people(
    hs: &RoomLayer,
    viewer: Viewer,
    term: &str,
    limit: usize,
) -> Result<(Vec<(OwnedUserId, Appearance)>, bool)> {
    let query = Query::new(term);
    let found = hs.read(|| {
        let (rooms, judged) = Default::default();
        let finder = Finder { hs, reader: hs.reader(), user: &viewer.user, query: &query, rooms, judged, matches: 0 };
        finder.find(term.trim(), limit.min(MAX_RESULTS))
    });
    found.await
}

/// Visits who has a stem that starts with `start`, and in which room.
fn holders(
    reader: &Reader,
    start: &str,
    mut visit: impl FnMut(&str, Option<&RoomId>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let [first, end] = [start.to_owned(), format!("{start}{}", char::MAX)].map(|stem| (stem, Default::default()));
    STEMS
        .of(&Global)
        .scan(reader, first..end, Direction::Forward, |(_, (who, room)), ()| visit(&who, room.as_str().try_into().ok()))
}

struct Finder<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    user: &'a UserId,
    query: &'a Query,
    /// Whether each room seen so far is open to all, and whether the viewer is in it.
    rooms: BTreeMap<OwnedRoomId, (bool, bool)>,
    /// Who is settled, with their rank and the room that reveals them if they match.
    judged: BTreeMap<OwnedUserId, Option<(f64, Option<OwnedRoomId>)>>,
    matches: usize,
}

impl<'a> Finder<'a> {
    fn access(&mut self, room: &RoomId) -> Result<(bool, bool)> {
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
        Ok(self.rooms[room])
    }

    /// With no `room`, whether the directory has them wherever they are.
    fn reveals(&mut self, room: Option<&RoomId>, person: &UserId) -> Result<bool> {
        let Some(room) = room else {
            let has_all = self.hs.config.user_directory.all_local_users && self.hs.is_local(person);
            return Ok(has_all && self.hs.env.features.is_findable(&self.reader, person)?);
        };
        let (open, shared) = self.access(room)?;
        Ok(open || (shared && person != self.user))
    }

    fn appearance(&self, room: Option<&RoomId>, person: &UserId) -> Result<Appearance> {
        let Some(room) = room.filter(|_| !self.hs.is_local(person)) else {
            let profile = self.hs.env.features.profile(&self.reader, person)?;
            let text = |key: &str| profile.get(key).and_then(|value| value.as_str()).map(str::to_owned);
            return Ok(Appearance::new(text));
        };
        let data = RoomData { read: &self.reader, env: &self.hs.env, id: room };
        let state = data.head()?.map(|head| head.mark.state).unwrap_or_default();
        let member = data.state_event(state, MEMBER, person.as_str())?;
        let content = member.as_ref().map(|member| member.content()).transpose()?;
        Ok(Appearance::new(|key| content.and_then(|content| field(content, key))))
    }

    /// The start of a term that the fewest people have, as far as a short look at each tells.
    fn rarest(&self) -> Result<Option<&'a str>> {
        let mut starts = Vec::from_iter(self.query.stems());
        starts.sort_by_key(|start| std::cmp::Reverse(start.len()));
        // Of terms that many have, a part of a server's name is the worst: everyone on that server has it.
        let (mut rarest, mut fewest) = (starts.first().copied(), (MAX_MATCHES, true));
        for start in starts.iter().filter(|_| starts.len() > 1) {
            let (mut count, mut names_server) = (0, false);
            holders(&self.reader, start, |who, room| {
                count += match <&ServerName>::try_from(who).ok().zip(room) {
                    Some((server, room)) => {
                        names_server = true;
                        Roster(&self.reader).count_on(room, server)? as usize
                    }
                    None => 1,
                };
                Ok(if count <= fewest.0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            let spread = (count.min(MAX_MATCHES), names_server);
            if spread < fewest {
                (rarest, fewest) = (Some(*start), spread);
            }
        }
        Ok(rarest)
    }

    fn progress(&self) -> ControlFlow<()> {
        if self.matches < MAX_MATCHES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// Holds a member of `room` against the query, if that room reveals them.
    fn judge(&mut self, person: &UserId, room: Option<&RoomId>) -> Result<()> {
        if self.judged.contains_key(person) || !self.reveals(room, person)? {
            return Ok(());
        }
        let name = match room.filter(|_| !self.hs.is_local(person)) {
            None => self.appearance(None, person)?.display_name,
            Some(room) => PEOPLE.of(&Global).get(&self.reader, (person, room))?.flatten(),
        };
        let rank = self.query.rank(&format!("{person} {}", name.unwrap_or_default()));
        if rank.is_some() || self.hs.is_local(person) {
            self.judged.insert(person.to_owned(), rank.map(|rank| (rank, room.map(ToOwned::to_owned))));
        }
        self.matches += usize::from(rank.is_some());
        Ok(())
    }

    fn judge_holder(&mut self, who: &str, room: Option<&RoomId>) -> Result<()> {
        let reader = self.reader.clone();
        match (<&UserId>::try_from(who), room) {
            (Ok(person), Some(_)) => self.judge(person, room),
            (Ok(person), None) => {
                self.judge(person, None)?;
                PEOPLE.of(&Global).within(person).scan(&reader, .., Direction::Forward, |room, _| {
                    self.judge(person, Some(&room))?;
                    Ok(if self.judged.contains_key(person) {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    })
                })
            }
            (Err(_), Some(room)) if self.access(room)? != (false, false) => {
                let members = JOINED_MEMBERS.of(room).within(<&ServerName>::try_from(who).map_err(Error::invariant)?);
                members.scan(&reader, .., Direction::Forward, |person, ()| {
                    self.judge(&person, Some(room)).map(|()| self.progress())
                })
            }
            (Err(_), _) => Ok(()),
        }
    }

    fn find(mut self, term: &str, limit: usize) -> Result<(Vec<(OwnedUserId, Appearance)>, bool)> {
        // However many others match a user's ID, that user is among them.
        self.judge_holder(term, None)?;
        if let Some(start) = self.rarest()? {
            holders(&self.reader.clone(), start, |who, room| self.judge_holder(who, room).map(|()| self.progress()))?;
        }
        let mut matches =
            Vec::from_iter(self.judged.iter().filter_map(|(person, found)| Some((person, found.as_ref()?))));
        matches.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
        let shown = matches
            .iter()
            .take(limit)
            .map(|(person, (_, room))| Ok(((*person).clone(), self.appearance(room.as_deref(), person)?)));
        Ok((shown.collect::<Result<_>>()?, matches.len() > limit))
    }
}
