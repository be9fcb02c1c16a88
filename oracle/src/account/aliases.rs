//! Aliases, and the room directory.

use serde_json::json;

use super::{
    Ask, Model, Subject, Who,
    pattern::{all, by},
    people::{Open, server_name},
    probe::Alias,
    room::room_id,
    step::{EXCLUSIVE, FORBIDDEN, INVALID, NOT_FOUND},
};

const CANONICAL: &str = "m.room.canonical_alias";

impl Alias {
    pub(super) fn server(self) -> usize {
        (self == Self::Yard).into()
    }

    pub(super) fn name(self) -> &'static str {
        ["lobby", "hall", "yard", "_ghost_net"][self as usize]
    }

    pub(super) fn id(self) -> String {
        format!("#{}:{}", self.name(), server_name(self.server()))
    }

    pub(super) fn path(self) -> String {
        format!("/directory/room/{}", self.id().replace('#', "%23"))
    }

    /// The bridge keeps to its namespace, and everyone else on its server keeps out of it.
    pub(super) fn reached_by(self, user: Who, ask: Ask) -> Ask {
        ask.needs(user.server() == 1 || (self == Self::Bridged) == (user == Who::Ghost), EXCLUSIVE)
    }
}

impl Model {
    pub(super) fn add_alias(&mut self, user: Who, number: u8, alias: Alias) {
        let room = &self.rooms[&number];
        if user == Who::Ghost && !room.is_on(0) {
            return;
        }
        let ask = alias
            .reached_by(user, self.by(user, Open::Neither, format!("PUT {}", alias.path())))
            .with(json!({"room_id": room_id(number)}))
            .needs(alias.server() == user.server(), INVALID)
            .needs(room.has(user) || user == Who::Ghost, FORBIDDEN)
            .needs(!self.aliases.contains_key(&alias), (409, "M_UNKNOWN"));
        if self.ask("alias", ask) {
            self.aliases.insert(alias, (number, user));
        }
        self.touch(Subject::Alias(alias));
    }

    /// One who may also takes it out of the room's state.
    pub(super) fn delete_alias(&mut self, user: Who, alias: Alias) {
        let known = self.aliases.get(&alias).copied().filter(|_| alias.server() == user.server());
        let rules = known.is_some_and(|(room, _)| self.rooms[&room].lets_rule(user));
        let ask = alias
            .reached_by(user, self.by(user, Open::Neither, format!("DELETE {}", alias.path())))
            .needs(known.is_some(), NOT_FOUND)
            .needs(known.is_none_or(|(_, creator)| creator == user || rules || user == Who::Ghost), FORBIDDEN);
        if self.ask("alias", ask)
            && let Some((room, _)) = self.aliases.remove(&alias)
            && rules
            && self.rooms[&room].canonical == Some(Some(alias))
            && self.send_state(room, user, CANONICAL, "", json!({}))
        {
            self.room(room).canonical = Some(None);
        }
        self.touch(Subject::Alias(alias));
    }

    pub(super) fn advertise(&mut self, user: Who, number: u8, alias: Alias) {
        let (room, content) = (&self.rooms[&number], json!({"alias": alias.id()}));
        if room.canonical == Some(Some(alias)) {
            return;
        }
        let ask = self
            .sending(user, number, &format!("state/{CANONICAL}/"), room.lets_rule(user))
            .with(content.clone())
            .needs(self.aliases.get(&alias).is_some_and(|(room, _)| *room == number), (400, "M_BAD_ALIAS"));
        if self.ask("canonical_alias", ask) && self.send_state(number, user, CANONICAL, "", content) {
            self.room(number).canonical = Some(Some(alias));
        }
    }

    /// Points one server's aliases for `old` at `new`, or frees them.
    pub(super) fn move_aliases(&mut self, server: usize, old: u8, new: Option<u8>) {
        let moved = self.aliases.extract_if(.., |alias, (room, _)| alias.server() == server && *room == old);
        for (alias, (_, creator)) in Vec::from_iter(moved) {
            self.aliases.extend(new.map(|new| (alias, (new, creator))));
            self.touch(Subject::Alias(alias));
        }
    }

    pub(super) fn look_at_alias(&mut self, alias: Alias) {
        let known = self.aliases.get(&alias).map(|(room, _)| *room);
        let mut address = json!({"room_id": known.map(room_id)});
        if let Some(room) = known.map(|room| &self.rooms[&room]).filter(|room| room.is_on(alias.server())) {
            address["servers"] = by("", (0..2).filter(|server| room.is_on(*server)).map(server_name));
        }
        for server in 0..2 {
            let ask = Ask::new(server, format!("GET {}", alias.path()));
            self.ask("alias", ask.needs(known.is_some(), NOT_FOUND).gives(address.clone()));
        }
        let Some(room) = known else { return };
        let is_local = |member: &Who| member.server() == alias.server() && *member != Who::Notices;
        let Some(member) = self.rooms[&room].joined().find(is_local) else { return };
        let own = self.aliases.iter().filter(|(other, (of, _))| other.server() == alias.server() && *of == room);
        let listed = json!({"aliases": by("", own.map(|(alias, _)| alias.id()))});
        self.ask("alias", self.in_room(member, Open::Suspended, "GET", room, "aliases", true).gives(listed));
    }

    pub(super) fn list_room(&mut self, user: Who, number: u8, on: bool) {
        let room = &self.rooms[&number];
        let ask = self
            .by(user, Open::Neither, format!("PUT /directory/list/room/{}", room_id(number)))
            .with(json!({"visibility": if on { "public" } else { "private" }}))
            .needs(user == Who::Root || room.lets_rule(user), FORBIDDEN);
        if room.is_on(user.server()) {
            if self.ask("directory", ask) {
                self.room(number).published[user.server()] = on;
            }
            self.touch(Subject::Directory(user.server()));
        }
    }

    /// The largest rooms come first, and those that outsiders may not see are left out.
    pub(super) fn list_rooms(&mut self, user: Who, server: usize, named: Option<u8>, spaces: bool) {
        let term = named.map(|room| format!("ROOM {room}X"));
        let listed = self.rooms_where(|room| {
            let wanted = (room.space || !spaces) && term.as_ref().is_none_or(|term| room.name.to_uppercase() == *term);
            room.published[server] && room.is_on(server) && room.public && wanted
        });
        let mut sizes = Vec::from_iter(listed.iter().map(|room| self.rooms[room].joined().count()));
        sizes.sort();
        let sizes = sizes.iter().rev().map(|size| json!({"num_joined_members": size})).collect();
        let chunk = all([by("/room_id", listed.iter().map(|room| self.outline(*room))), sizes]);
        let ask = if named.is_none() && !spaces {
            self.by(user, Open::Both, "GET /publicRooms").paged("chunk", ("next_batch", "since"), 2)
        } else {
            let filter =
                json!({"generic_search_term": term, "room_types": Vec::from_iter(spaces.then_some("m.space"))});
            self.by(user, Open::Both, "POST /publicRooms").with(json!({"filter": filter}))
        };
        self.ask("directory", ask.query("server", server_name(server)).gives(json!({"chunk": chunk})));
    }
}
