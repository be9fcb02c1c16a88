//! Profiles, and the user directory.

use serde_json::{Value, json};

use super::{
    Ask, Model, Subject, Who,
    pattern::{by, same},
    people::Open,
    probe::Field,
    room::{Membership, Room},
    step::{FORBIDDEN, INVALID, NO_GUESTS},
    talk::NICKNAMES,
};

const CARRIED: [&str; 2] = ["displayname", "avatar_url"];
const TERMS: [&str; 8] = ["alic", "Brian", "carol", "derek", "visit", "mapl", "willow", "aple"];

impl Model {
    pub(super) fn set_profile(&mut self, user: Who, owner: Who, field: Field, value: u8) {
        let (key, content) = match field {
            Field::Name => ("displayname", json!(NICKNAMES[usize::from(value) % NICKNAMES.len()])),
            Field::Avatar => ("avatar_url", json!(format!("mxc://hs0.test/face{value}"))),
            Field::Custom => ("x.custom", json!({"likes": [value]})),
            Field::BadKey => ("X.Custom", json!(value)),
            Field::BadType => ("displayname", json!(value)),
        };
        let content = (value > 0).then_some(content);
        if self[owner].profile.get(key) == content.as_ref() {
            return;
        }
        let method = if content.is_some() { "PUT" } else { "DELETE" };
        let ask = self
            .by(user, Open::Guests, format!("{method} /profile/{}/{key}", owner.id()))
            .with(json!({key: content}))
            .needs(user == owner, FORBIDDEN)
            .needs(user != Who::Guest || key == "displayname", NO_GUESTS)
            .needs(field != Field::BadKey, INVALID)
            .needs(field != Field::BadType || content.is_none(), (400, "M_BAD_JSON"));
        if self.ask("profile", ask) {
            self.put_profile(user, key, content);
        }
        self.touch(Subject::Profile(owner));
    }

    /// Each room that would take an event from the user hears of a new name or avatar, and keeps the other.
    pub(super) fn put_profile(&mut self, user: Who, key: &str, value: Option<Value>) {
        let account = &mut self[user];
        account.profile.remove(key);
        account.profile.extend(value.map(|value| (key.to_owned(), value)));
        let account = &self[user];
        if CARRIED.contains(&key) && !account.suspended && !account.shadowed {
            let new = json!(account.profile.get(key));
            for room in self.rooms_where(|room| room.has(user) && room.members[&user].content[key] != new) {
                let mut content = self.rooms[&room].members[&user].content.clone();
                content[key] = new.clone();
                self.put_member(room, user, user, Membership::Join, content);
            }
        }
        self.touch(Subject::Profile(user));
    }

    /// Sets a name or an avatar for one room. The other comes from the profile.
    pub(super) fn dress(&mut self, user: Who, number: u8, avatar: bool) {
        let (key, value) = if avatar { ("avatar_url", "mxc://hs0.test/mask") } else { ("displayname", NICKNAMES[0]) };
        let mut content = json!({"membership": "join"});
        CARRIED.iter().for_each(|key| content[key] = json!(self[user].profile.get(*key)));
        content[key] = value.into();
        let room = &self.rooms[&number];
        if !room.has(user) || self[user].shadowed || room.members[&user].content == content {
            return;
        }
        let ask = self.sending(user, number, &format!("state/m.room.member/{}", user.id()), true);
        if self.ask("profile_in_room", ask.with(json!({"membership": "join", key: value}))) {
            self.put_member(number, user, user, Membership::Join, content);
        }
        self.touch(Subject::Profile(user));
    }

    pub(super) fn look_at_profile(&mut self, user: Who) {
        for server in 0..2 {
            let profile = same(&self[user].profile.clone().into());
            self.ask("profile", Ask::new(server, format!("GET /profile/{}", user.id())).gives(profile));
        }
        for number in self.rooms_where(|room| room.has(user)) {
            let (room, path) = (&self.rooms[&number], format!("state/m.room.member/{}", user.id()));
            let reader = room.joined().filter(|member| !matches!(member, Who::Guest | Who::Notices)).last();
            let ask = reader.map(|reader| self.in_room(reader, Open::Suspended, "GET", number, &path, true));
            let ask = ask.map(|ask| ask.gives(room.members[&user].content.clone()));
            ask.into_iter().for_each(|ask| _ = self.ask("profile_in_room", ask));
        }
    }

    /// It holds those who share a room with the searcher, or are in a public one. A remote user goes by their name there.
    pub(super) fn find_people(&mut self, user: Who, term: u8) {
        let term = TERMS[usize::from(term) % TERMS.len()];
        let starts = |word: &str| word.to_lowercase().starts_with(&term.to_lowercase());
        let found = Who::ALL.iter().filter_map(|&person| {
            let is_local = person.server() == user.server();
            let reveals = |room: &&Room| {
                room.has(person) && room.is_on(user.server()) && (room.public || room.has(user) && person != user)
            };
            let name = json!(self[person].profile.get("displayname"));
            let matches = |room: &Room| {
                let name = if is_local { &name } else { &room.members[&person].content["displayname"] };
                name.as_str().is_some_and(starts) || person != Who::Guest && starts(person.name())
            };
            let row = if is_local {
                json!({"user_id": person.id(), "display_name": name})
            } else {
                json!({"user_id": person.id()})
            };
            self.rooms.values().filter(reveals).any(matches).then_some(row)
        });
        let results = json!({"results": by("/user_id", found), "limited": false});
        let ask = self.by(user, Open::Suspended, "POST /user_directory/search").with(json!({"search_term": term}));
        self.ask("user_directory", ask.gives(results));
    }
}
