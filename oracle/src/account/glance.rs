//! One-off syncs: by a stored filter, by sliding sync's filters, and by the routes that came before `/sync`.

use serde_json::{Value, json};

use super::{
    Model, Who,
    data::DEVICE_SETTINGS,
    pattern::{by, exactly, including, not, owed_if, same},
    people::Open,
    probe::{Glance, Text},
    room::{Membership, room_id},
    step::FORBIDDEN,
};

/// A sliding sync's list: its name, its filter, and which rooms that selects.
type List<'a> = (&'a str, Value, &'a dyn Fn(u8) -> bool);

impl Model {
    pub(super) fn glance(&mut self, user: Who, room: u8, how: Glance) {
        match how {
            Glance::Legacy => self.glance_the_old_way(user, room),
            Glance::Sliding => self.glance_by_lists(user),
            _ => self.glance_by_filter(user, room, how),
        }
    }

    fn glance_by_filter(&mut self, user: Who, room: u8, how: Glance) {
        let mut filter = match how {
            Glance::Types => {
                json!({
                    "account_data": {"types": ["x.*", "m.*"], "not_types": ["m.push_rules"]},
                    "room": {"rooms": [room_id(room)]},
                })
            }
            Glance::NotRooms => json!({"account_data": {"types": ["y.other"]}, "room": {"not_rooms": [room_id(room)]}}),
            Glance::Fields => json!({"event_fields": ["type", "content.deep.k"], "room": {"rooms": []}}),
            _ => json!({"event_format": "other", "room": {}}),
        };
        filter["room"]["timeline"] = json!({"limit": 1});
        let (id, path) = (self.name("filter"), format!("/user/{}/filter", user.id()));
        let ask =
            self.by(user, Open::Both, format!("POST {path}")).with(filter.clone()).gives(json!({"filter_id": id}));
        if !self.ask("filter", ask.needs(how != Glance::BadFilter, (400, "M_BAD_JSON"))) {
            return;
        }
        for reader in [user, Who::Root].into_iter().filter(|reader| reader.server() == user.server()) {
            let ask = self.by(reader, Open::Both, format!("GET {path}/{id}"));
            self.ask("filter", ask.needs(reader == user, FORBIDDEN).gives(same(&filter)));
        }
        let mut data = self.data_events(user, None, |kind| match how {
            Glance::Types => kind.starts_with(['x', 'm']) && kind != "m.push_rules",
            Glance::NotRooms => kind == "y.other",
            _ => true,
        });
        for event in data.iter_mut().filter(|_| how == Glance::Fields) {
            let is_deep = ["x.note", "y.other", DEVICE_SETTINGS].iter().any(|kind| event["type"] == *kind);
            event["content"] = same(&if is_deep { json!({"deep": {"k": "v"}}) } else { json!({}) });
        }
        let shown = self.rooms_where(|it| it.has(user)).into_iter().filter(|other| match how {
            Glance::Types => *other == room,
            _ => how == Glance::NotRooms && *other != room,
        });
        let rooms = exactly(shown.map(|room| (room_id(room), json!({"timeline": {"events": [{}]}}))));
        let ask = self.by(user, Open::Both, "GET /sync").query("filter", id).query("set_presence", "offline");
        self.ask("filter", ask.gives(json!({"account_data": {"events": by("/type", data)}, "rooms": {"join": rooms}})));
    }

    fn glance_by_lists(&mut self, user: Who) {
        let rooms =
            self.rooms.keys().copied().filter(|room| self.rooms[room].has(user) || self.is_shown_invite(user, *room));
        let (rooms, direct) = (Vec::from_iter(rooms), self.direct_rooms(user));
        let is_direct = |room: u8| direct.contains(&room_id(room).into());
        let lists: [List<'_>; 5] = [
            ("direct", json!({"is_dm": true}), &is_direct),
            ("invites", json!({"is_invite": true}), &|room| !self.rooms[&room].has(user)),
            ("favourites", json!({"tags": ["m.favourite"]}), &|room| self.has_tag(user, room, "m.favourite")),
            ("idle", json!({"not_tags": ["u.work"]}), &|room| !self.has_tag(user, room, "u.work")),
            ("spaces", json!({"room_types": ["m.space"]}), &|room| self.rooms[&room].space),
        ];
        let (mut body, mut answer) =
            (json!({"lists": {"all": {}}, "extensions": {"account_data": {"enabled": true}}}), json!({}));
        for (name, filters, holds) in lists {
            body["lists"][name] = json!({"filters": filters});
            answer["lists"][name]["count"] = rooms.iter().filter(|room| holds(**room)).count().into();
        }
        answer["rooms"] = exactly(rooms.iter().map(|&room| {
            let mut shown = json!({"is_dm": is_direct(room), "name": self.rooms[&room].name});
            if let Some((all, highlights)) = self.unread(user, room).filter(|_| self.rooms[&room].has(user)) {
                (shown["notification_count"], shown["highlight_count"]) = (all.into(), highlights.into());
            }
            (room_id(room), owed_if(true, shown))
        }));
        let data = &mut answer["extensions"]["account_data"];
        data["global"] = by("/type", self.data_news(user, None, |_| true));
        for &room in rooms.iter().filter(|room| self.rooms[room].has(user)) {
            data["rooms"][room_id(room)] = by("/type", self.data_news(user, Some(room), |_| true));
        }
        let ask = self.by(user, Open::Both, "POST /_matrix/client/unstable/org.matrix.simplified_msc3575/sync");
        self.ask("sliding_filters", ask.with(body).gives(answer));
    }

    /// The user says something in `room` if they may, and `/events` then has that alone.
    fn glance_the_old_way(&mut self, user: Who, number: u8) {
        // `/events` would bring the user online, and have that too.
        self.set_presence(user, 0, super::probe::Status::Online, true);
        let token = self.name("sync");
        let rooms = self.rooms.iter().filter(|(number, room)| room.has(user) || self.is_shown_invite(user, **number));
        let rooms = by(
            "/room_id",
            rooms.map(|(number, room)| {
                let data = by("/type", self.data_events(user, Some(*number), |_| true));
                json!({"room_id": room_id(*number), "membership": room.state_of(user).word(), "account_data": data})
            }),
        );
        let answer =
            json!({"end": token, "rooms": rooms, "account_data": by("/type", self.data_events(user, None, |_| true))});
        let ask = self.by(user, Open::Suspended, "GET /initialSync").query("limit", 1);
        if !self.ask("legacy_sync", ask.gives(answer)) || !self.rooms[&number].has(user) {
            return;
        }
        let before = self.rooms[&number].log.len();
        self.say(user, number, Text::Tea, user);
        let said = Vec::from_iter(self.rooms[&number].log[before..].iter().map(|event| event.pattern()));
        let ask = self.by(user, Open::Both, "GET /events").query("from", token).query("timeout", 0);
        let now_ms = self.clock.now_ms;
        if self.ask("legacy_sync", ask.gives(json!({"chunk": said}))) {
            self.claim_by_sync(user, 0, super::probe::Status::Online, now_ms);
        }
        let own = json!({"state_key": user.id(), "content": {"membership": Membership::Join.word()}});
        let answer = json!({
            "membership": "join", "state": including([own]),
            "messages": {"chunk": including(said), "end": not(Value::Null)},
        });
        self.ask(
            "legacy_sync",
            self.in_room(user, Open::Both, "GET", number, "initialSync?limit=2", true).gives(answer),
        );
    }
}
