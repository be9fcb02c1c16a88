//! Rooms, as far as accounts depend on them. Nothing forks, so a room's history is a list.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Ask, Model, Subject, Who,
    people::Open,
    probe::Alias,
    step::{FORBIDDEN, NOT_FOUND, SUSPENDED},
};

pub(super) const MEMBER: &str = "m.room.member";
pub(super) const TOMBSTONE: &str = "m.room.tombstone";
/// The events that timelines are judged by. The model does not spell out a new room's state.
pub(super) const TALK: [&str; 4] = ["m.room.message", "m.room.encrypted", "m.room.redaction", TOMBSTONE];

pub(super) fn room_id(room: u8) -> String {
    format!("<room{room}>")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Membership {
    Join,
    Invite,
    Leave,
}

impl Membership {
    pub fn word(self) -> &'static str {
        ["join", "invite", "leave"][self as usize]
    }
}

pub(super) struct Member {
    pub state: Membership,
    /// The place in the log of the event that began this state.
    pub since: usize,
    /// All before this place is read, but for replies in threads. Those are read before `receipt`.
    pub read: usize,
    pub receipt: usize,
    /// The content of their membership event.
    pub content: Value,
}

pub(super) struct Event {
    pub sender: Who,
    pub kind: &'static str,
    pub state_key: Option<String>,
    pub content: Value,
    /// Its name, if its sender was told its ID.
    pub id: Option<String>,
    pub redacted: bool,
    /// Whether its sender had power.
    pub mighty: bool,
    /// Who was joined after it, and under what name.
    pub joined: BTreeMap<Who, Option<String>>,
}

impl Event {
    pub fn pattern(&self) -> Value {
        let mut pattern = json!({"sender": self.sender.id(), "type": self.kind, "state_key": self.state_key});
        pattern["content"] = if self.redacted { json!({"body": null}) } else { self.content.clone() };
        self.id.iter().for_each(|id| pattern["event_id"] = json!(id));
        pattern
    }
}

pub(super) struct Room {
    pub creator: Who,
    pub version: u8,
    pub name: String,
    pub topic: Option<String>,
    /// The alias that its state names. `Some(None)` if it once named one.
    pub canonical: Option<Option<Alias>>,
    pub public: bool,
    pub guests: bool,
    pub space: bool,
    /// Each child's order, and whether it is suggested.
    pub children: BTreeMap<u8, (String, bool)>,
    /// Those who may set state.
    pub mighty: BTreeSet<Who>,
    /// Whether only they may speak and invite.
    pub muted: bool,
    pub predecessor: Option<u8>,
    pub members: BTreeMap<Who, Member>,
    pub log: Vec<Event>,
    /// The places of the events that are sticky, and whether the first server has purged the room since each.
    pub sticky: BTreeMap<usize, bool>,
    /// How much of the log has been offered to pushers.
    pub pushed: usize,
    /// Whether each server's directory has it.
    pub published: [bool; 2],
    /// Whether the first server has blocked it, and whether it has purged it and not heard of it since.
    pub blocked: bool,
    pub purged: bool,
    /// Whether each server has its tombstone.
    pub seen_replaced: [bool; 2],
}

impl Room {
    pub fn new(creator: Who, version: u8, name: &str) -> Self {
        let (topic, canonical, public, guests, space, children, muted, predecessor) = Default::default();
        let (members, log, sticky, pushed, published, blocked, purged, seen_replaced) = Default::default();
        let (name, mighty) = (name.to_owned(), [creator].into());
        Self {
            creator,
            version,
            name,
            topic,
            canonical,
            public,
            guests,
            space,
            children,
            mighty,
            muted,
            predecessor,
            members,
            log,
            sticky,
            pushed,
            published,
            blocked,
            purged,
            seen_replaced,
        }
    }

    pub fn state_of(&self, user: Who) -> Membership {
        self.members.get(&user).map_or(Membership::Leave, |member| member.state)
    }

    pub fn has(&self, user: Who) -> bool {
        self.state_of(user) == Membership::Join
    }

    pub fn joined(&self) -> impl Iterator<Item = Who> {
        self.members.keys().copied().filter(|user| self.has(*user))
    }

    pub fn is_on(&self, server: usize) -> bool {
        self.joined().any(|user| user.server() == server)
    }

    pub fn is_alive(&self) -> bool {
        self.joined().next().is_some()
    }

    pub fn lets_rule(&self, user: Who) -> bool {
        self.has(user) && self.mighty.contains(&user)
    }

    pub fn lets_speak(&self, user: Who) -> bool {
        self.lets_rule(user) || self.has(user) && !self.muted
    }

    /// Whether each server in the room was there for the event at `at`. One that lacks it may hold its redaction back.
    pub fn is_known_to_all(&self, at: usize) -> bool {
        let was_there = |server| self.joined().any(|user| user.server() == server && self.members[&user].since < at);
        self.joined().all(|user| was_there(user.server()))
    }

    /// The place of the latest event since `user` joined that is `wanted`, and whose ID is known.
    pub fn latest(&self, user: Who, wanted: impl Fn(&Event) -> bool) -> Option<usize> {
        let since = self.members.get(&user).filter(|_| self.has(user))?.since;
        (since..self.log.len()).rfind(|at| self.log[*at].id.is_some() && wanted(&self.log[*at]))
    }
}

impl Model {
    /// The room must exist.
    pub(super) fn room(&mut self, room: u8) -> &mut Room {
        self.rooms.get_mut(&room).expect("a probe of a room that does not exist does nothing")
    }

    pub(super) fn rooms_where(&self, holds: impl Fn(&Room) -> bool) -> Vec<u8> {
        self.rooms.iter().filter(|(_, room)| holds(room)).map(|(number, _)| *number).collect()
    }

    pub(super) fn share_a_room(&self, user: Who, other: Who) -> bool {
        self.rooms.values().any(|room| room.has(user) && room.has(other))
    }

    /// A request whose `path` follows the room's, and that the room `allows`. A server outside may not know the room.
    pub(super) fn in_room(&self, user: Who, open: Open, method: &str, room: u8, path: &str, allows: bool) -> Ask {
        let ask = self.by(user, open, format!("{method} /rooms/{}/{path}", room_id(room)));
        ask.needs(allows, FORBIDDEN).needs(self.rooms[&room].is_on(user.server()), NOT_FOUND)
    }

    /// A request to send an event, which a suspended user may not.
    pub(super) fn sending(&self, user: Who, room: u8, path: &str, allows: bool) -> Ask {
        self.in_room(user, Open::Both, "PUT", room, path, allows).needs(!self[user].suspended, SUSPENDED)
    }

    pub(super) fn found(&mut self, number: u8, room: Room) {
        let creator = room.creator;
        self.rooms.insert(number, room);
        self.move_member(number, creator, creator, Membership::Join);
    }

    /// What a shadow-banned user sends reaches nobody. Says whether the event is in the room.
    pub(super) fn send(
        &mut self,
        room: u8,
        sender: Who,
        kind: &'static str,
        content: Value,
        id: Option<String>,
    ) -> bool {
        if self[sender].shadowed {
            return false;
        }
        self.append(room, sender, (kind, None), content, id);
        let room = self.room(room);
        if room.thread_of(room.log.len() - 1).is_none() {
            room.members.entry(sender).and_modify(|member| member.read = room.log.len());
        }
        true
    }

    pub(super) fn send_state(&mut self, room: u8, sender: Who, kind: &'static str, key: &str, content: Value) -> bool {
        let sent = !self[sender].shadowed;
        if sent {
            self.append(room, sender, (kind, Some(key.to_owned())), content, None);
        }
        self.touch(Subject::Room(room));
        sent
    }

    /// Changes a membership.
    pub(super) fn move_member(&mut self, number: u8, sender: Who, target: Who, state: Membership) {
        let mut content = json!({"membership": state.word()});
        for key in ["displayname", "avatar_url"].into_iter().filter(|_| state != Membership::Leave) {
            content[key] = json!(self[target].profile.get(key));
        }
        let enters = state == Membership::Join && !self.rooms[&number].is_on(target.server());
        self.put_member(number, sender, target, state, content);
        if enters {
            self.server_entered(target.server(), number);
        }
    }

    /// After a join, another carries a new name or avatar.
    pub(super) fn put_member(&mut self, number: u8, sender: Who, target: Who, state: Membership, content: Value) {
        let (followed, was_joined) = (self.followed_by_bridge(), self.rooms[&number].has(target));
        self.append(number, sender, (MEMBER, Some(target.id())), content.clone(), None);
        let room = self.room(number);
        let at = room.log.len() - 1;
        match room.members.get_mut(&target).filter(|member| member.state == state) {
            Some(member) => member.content = content.clone(),
            None => drop(
                room.members
                    .insert(target, Member { state, since: at, read: at, receipt: at, content: content.clone() }),
            ),
        }
        room.log[at].joined.remove(&target);
        if state == Membership::Join {
            room.log[at].joined.insert(target, content["displayname"].as_str().map(str::to_owned));
        }
        room.purged &= target.server() != 0;
        let present = Vec::from_iter(room.members.keys().copied().filter(|it| room.state_of(*it) != Membership::Leave));
        // One who leaves may still be told of what changed while they were inside.
        for viewer in Vec::from_iter(room.joined().chain(was_joined.then_some(target))) {
            self[viewer].client.met.extend(&present);
        }
        self.stale.insert(Subject::Sync(target));
        self.tell_bridge_of_members(&followed);
        self.introduce(number);
    }

    fn append(
        &mut self,
        number: u8,
        sender: Who,
        slot: (&'static str, Option<String>),
        content: Value,
        id: Option<String>,
    ) {
        let (room, (kind, state_key)) = (&self.rooms[&number], slot);
        let joined = room.log.last().map(|last| last.joined.clone()).unwrap_or_default();
        let mighty = room.mighty.contains(&sender);
        let event = Event { sender, kind, state_key, content, id, redacted: false, mighty, joined };
        if kind != MEMBER {
            self.stale.extend(room.joined().map(Subject::Sync));
        }
        self.tell_bridge_of_event(number, &event);
        self.room(number).log.push(event);
    }
}
