//! Summaries of rooms, and the trees of spaces.

use serde_json::{Value, json};

use super::{
    Model, Who,
    pattern::by,
    people::Open,
    probe::Alias,
    room::{Membership, room_id},
    step::{FORBIDDEN, NOT_FOUND},
};

impl Model {
    /// What a room shows of itself wherever it is listed.
    pub(super) fn outline(&self, number: u8) -> Value {
        let room = &self.rooms[&number];
        json!({
            "room_id": room_id(number), "name": room.name, "topic": room.topic,
            "canonical_alias": room.canonical.flatten().map(Alias::id), "num_joined_members": room.joined().count(),
            "join_rule": if room.public { "public" } else { "invite" }, "room_type": room.space.then_some("m.space"),
            "guest_can_join": room.guests, "world_readable": false,
        })
    }

    fn may_see(&self, user: Who, room: u8) -> bool {
        let room = &self.rooms[&room];
        room.is_alive() && (room.public || room.state_of(user) != Membership::Leave)
    }

    pub(super) fn summary(&mut self, user: Who, number: u8) {
        let (room, mut outline) = (&self.rooms[&number], self.outline(number));
        outline["membership"] = room.state_of(user).word().into();
        outline["room_version"] = room.version.to_string().into();
        let ask = self.by(user, Open::Both, format!("GET /_matrix/client/v1/room_summary/{}", room_id(number)));
        let ask = ask.query("via", "hs0.test").query("via", "hs1.test");
        self.ask("summary", ask.needs(self.may_see(user, number), NOT_FOUND).gives(outline));
    }

    pub(super) fn link(&mut self, user: Who, room: u8, child: u8, order: Option<u8>, suggested: bool) {
        let link = order.map(|order| (format!("{order} {child}"), suggested));
        if !self.rooms.contains_key(&child) || self.rooms[&room].children.get(&child) == link.as_ref() {
            return;
        }
        let content = link.as_ref().map_or(
            json!({}),
            |(order, _)| json!({"via": ["hs0.test", "hs1.test"], "order": order, "suggested": suggested}),
        );
        if self.put_state(user, room, "m.space.child", &room_id(child), content) {
            self.room(room).children.remove(&child);
            self.room(room).children.extend(link.map(|link| (child, link)));
        }
    }

    /// Depth first, with each room once.
    pub(super) fn hierarchy(&mut self, user: Who, root: u8, depth: u8, suggested: bool) {
        if !self.rooms[&root].is_on(user.server()) {
            return;
        }
        let (mut pending, mut seen, mut rooms) = (vec![(root, depth)], Vec::new(), Vec::new());
        while let Some((number, depth)) = pending.pop() {
            if seen.contains(&number) || !self.may_see(user, number) {
                continue;
            }
            seen.push(number);
            let room = &self.rooms[&number];
            let mut children =
                Vec::from_iter(room.children.iter().filter(|(_, link)| room.space && (link.1 || !suggested)));
            children.sort_by_key(|(_, link)| *link);
            let mut outline = self.outline(number);
            let links = children.iter().map(|(child, _)| json!({"state_key": room_id(**child)}));
            outline["children_state"] = by("/state_key", links);
            rooms.push(outline);
            pending.extend(children.iter().rev().filter_map(|(child, _)| Some((**child, depth.checked_sub(1)?))));
        }
        let ask = self
            .by(user, Open::Both, format!("GET /_matrix/client/v1/rooms/{}/hierarchy", room_id(root)))
            .query("max_depth", depth)
            .query("suggested_only", suggested)
            .paged("rooms", ("next_batch", "from"), 2)
            .needs(self.may_see(user, root), FORBIDDEN);
        self.ask("hierarchy", ask.gives(json!({"rooms": rooms})));
    }
}
