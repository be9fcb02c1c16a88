//! Making rooms, coming and going, and upgrades.

use serde_json::{Value, json};

use super::{
    Ask, Model, Step, Subject, Who,
    people::Open,
    probe::Alias,
    room::{Membership, Room, TOMBSTONE, room_id},
    step::{FORBIDDEN, NO_GUESTS, SUSPENDED},
};

const UNSUPPORTED: (u16, &str) = (400, "M_UNSUPPORTED_ROOM_VERSION");

fn is_supported(version: u8) -> bool {
    (1..=12).contains(&version)
}

impl Model {
    /// Anyone in it may invite. Guests are let in if it is private, as the presets have it.
    pub(super) fn create(
        &mut self,
        user: Who,
        slot: u8,
        version: u8,
        (public, space): (bool, bool),
        alias: Option<Alias>,
    ) {
        if self.rooms.contains_key(&slot) || alias.is_some_and(|alias| alias.server() != user.server()) {
            return;
        }
        let name = format!("Room {slot}x");
        let mut body = json!({
            "name": name, "room_version": version.to_string(), "power_level_content_override": {"invite": 0},
            "preset": if public { "public_chat" } else { "private_chat" },
            "creation_content": if space { json!({"type": "m.space"}) } else { json!({}) },
        });
        let mut ask = self.by(user, Open::Neither, "POST /createRoom").needs(is_supported(version), UNSUPPORTED);
        if let Some(alias) = alias {
            body["room_alias_name"] = alias.name().into();
            ask = alias.reached_by(user, ask).needs(!self.aliases.contains_key(&alias), (400, "M_ROOM_IN_USE"));
            self.touch(Subject::Alias(alias));
        }
        if self.ask("room_creation", ask.with(body).gives(json!({"room_id": room_id(slot)}))) {
            let canonical = alias.map(Some);
            self.found(slot, Room { public, guests: !public, space, canonical, ..Room::new(user, version, &name) });
            self.aliases.extend(alias.map(|alias| (alias, (slot, user))));
        }
    }

    fn own_membership(&self, user: Who, room: u8, membership: &str) -> Ask {
        let line = format!("PUT /rooms/{}/state/m.room.member/{}", room_id(room), user.id());
        self.by(user, Open::Both, line).with(json!({"membership": membership}))
    }

    pub(super) fn join(&mut self, user: Who, number: u8) {
        let room = &self.rooms[&number];
        let (is_invited, is_here) = (room.state_of(user) == Membership::Invite, room.is_on(user.server()));
        // Such a guest may be in the room for a moment, since only then does their server learn its rule.
        let is_open = user == Who::Guest && is_invited && !room.guests && (!is_here || room.is_on(1));
        if room.has(user) || !room.is_alive() || is_open {
            return;
        }
        // The route for state names no server to join through.
        let ask = if (is_here || is_invited) && self.serial.is_multiple_of(2) {
            self.own_membership(user, number, "join").needs(!self[user].suspended, SUSPENDED)
        } else {
            let ask = self.by(user, Open::Guests, format!("POST /join/{}", room_id(number)));
            ask.query("via", "hs0.test").query("via", "hs1.test").gives(json!({"room_id": room_id(number)}))
        };
        let ask = ask
            .needs(room.public || is_invited, FORBIDDEN)
            .needs(!room.blocked || user.server() == 1 && room.is_on(1), FORBIDDEN)
            .needs(user != Who::Guest || room.guests && (is_here || is_invited), NO_GUESTS);
        if self.ask("join", ask) {
            self.move_member(number, user, user, Membership::Join);
            self.inherit(user, number);
        }
    }

    pub(super) fn invite(&mut self, user: Who, number: u8, target: Who) {
        let room = &self.rooms[&number];
        let ask = self
            .in_room(user, Open::Neither, "POST", number, "invite", room.lets_speak(user) && !room.has(target))
            .with(json!({"user_id": target.id()}))
            .needs(!room.blocked || user.server() == 1 && target.server() == 1, FORBIDDEN)
            .needs(!self.refuses_invite(target, user), (403, "M_INVITE_BLOCKED"));
        let open = room.state_of(target) == Membership::Invite || self[target].closed;
        if !open && (ask.is_allowed() || !self[user].shadowed) && self.ask("invite", ask) {
            if !self[user].shadowed {
                self.move_member(number, user, target, Membership::Invite);
            }
            self.stale.insert(Subject::Sync(target));
        }
    }

    pub(super) fn leave(&mut self, user: Who, number: u8) {
        let room = &self.rooms[&number];
        let ask = match self.serial % 2 {
            0 => self.own_membership(user, number, "leave"),
            _ => self.by(user, Open::Both, format!("POST /rooms/{}/leave", room_id(number))),
        };
        let is_bound = self[user].notices == Some(number) && room.state_of(user) == Membership::Invite && !room.blocked;
        let ask = ask.needs(!is_bound, (403, "M_CANNOT_LEAVE_SERVER_NOTICE_ROOM"));
        if room.state_of(user) != Membership::Leave && self.ask("leave", ask) {
            self.move_member(number, user, user, Membership::Leave);
        }
    }

    pub(super) fn upgrade(&mut self, user: Who, old: u8, new: u8, version: u8) {
        let room = &self.rooms[&old];
        // Whether another with power may upgrade depends on the versions that the room has been through.
        let is_open = room.lets_rule(user) && user != room.creator || self[user].shadowed;
        if self.rooms.contains_key(&new)
            || room.log.iter().any(|event| event.kind == TOMBSTONE)
            || is_open
            || room.blocked
        {
            return;
        }
        let ask = self
            .in_room(user, Open::Neither, "POST", old, "upgrade", room.lets_rule(user))
            .with(json!({"new_version": version.to_string()}))
            .needs(is_supported(version), UNSUPPORTED)
            .gives(json!({"replacement_room": room_id(new)}));
        let Room { canonical, public, guests, space, muted, .. } = *room;
        let (topic, children, mighty) = (room.topic.clone(), room.children.clone(), room.mighty.clone());
        let fresh = Room { predecessor: Some(old), ..Room::new(user, version, &room.name) };
        if !self.ask("upgrade", ask) {
            return;
        }
        let canonical = canonical.filter(Option::is_some);
        self.found(new, Room { canonical, public, guests, space, muted, topic, children, mighty, ..fresh });
        self.send_state(old, user, TOMBSTONE, "", json!({"replacement_room": room_id(new)}));
        if self.rooms[&old].canonical.flatten().is_some() {
            self.send_state(old, user, "m.room.canonical_alias", "", json!({}));
            self.room(old).canonical = Some(None);
        }
        self.send_state(old, user, "m.room.power_levels", "", json!({"events_default": 50}));
        self.room(old).muted = true;
        self.room(old).seen_replaced = [0, 1].map(|server| self.rooms[&old].is_on(server));
        self.redirect(user.server(), old, new);
        self.inherit(user, new);
        self.touch(Subject::Room(new));
        self.steps.push(Step::Mark("upgrade"));
    }

    fn redirect(&mut self, server: usize, old: u8, new: u8) {
        self.move_aliases(server, old, Some(new));
        self.room(new).published[server] |= std::mem::take(&mut self.room(old).published[server]);
        self.touch(Subject::Directory(server));
    }

    fn successor(&self, old: u8) -> Option<u8> {
        self.rooms_where(|room| room.predecessor == Some(old)).pop()
    }

    /// A server follows the other's upgrade once it has the old room's tombstone and is in the new room.
    pub(super) fn server_entered(&mut self, server: usize, number: u8) {
        let learnt =
            self.successor(number).filter(|_| !std::mem::replace(&mut self.room(number).seen_replaced[server], true));
        let upgrades = [learnt.map(|new| (number, new)), self.rooms[&number].predecessor.map(|old| (old, number))];
        for (mut old, new) in upgrades.into_iter().flatten() {
            let has_alias = self.aliases.iter().any(|(alias, (room, _))| alias.server() == server && *room == old);
            if self.rooms[&new].creator.server() == server || !(has_alias || self.rooms[&old].published[server]) {
                continue;
            }
            while let Some(new) = self.successor(old)
                && self.rooms[&old].seen_replaced[server]
                && self.rooms[&new].is_on(server)
            {
                self.redirect(server, old, new);
                old = new;
            }
        }
    }

    /// A user's tags, direct chats and push rules follow them to a room's successor, but replace none that it has.
    fn inherit(&mut self, user: Who, new: u8) {
        let Some(old) = self.rooms[&new].predecessor.filter(|old| self.rooms[old].members.contains_key(&user)) else {
            return;
        };
        let data = &self[user].data;
        let tags = data.get(&(Some(old), "m.tag")).filter(|_| !data.contains_key(&(Some(new), "m.tag"))).cloned();
        tags.into_iter().for_each(|tags| self.put_data(user, Some(new), "m.tag", tags));
        let (mut direct, [was, is]) = (self.direct_rooms(user), [old, new].map(|room| Value::from(room_id(room))));
        if direct.contains(&was) && !direct.contains(&is) {
            direct.push(is);
            self.put_data(user, None, "m.direct", json!({Who::Root.id(): direct}));
        }
        self.inherit_rule(user, old, new);
    }
}
