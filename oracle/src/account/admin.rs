//! What an admin does to accounts, and closing one's own.

use serde_json::json;

use super::{
    Ask, Model, Step, Subject, Who,
    pattern::{and_one, by},
    people::Open,
    probe::{AccountEdit, Proof, Restriction},
    room::{Membership, Room, room_id},
    step::{FORBIDDEN, INVALID, NOT_FOUND, UNKNOWN_TOKEN},
};

impl Model {
    /// With `by_spec`, it goes through the client API and not through Synapse's.
    pub(super) fn restrict(&mut self, user: Who, target: Who, what: Restriction, on: bool, by_spec: bool) {
        let (id, is_root) = (target.id(), target == Who::Root);
        let ask = match what {
            Restriction::ShadowBan if is_root => return,
            Restriction::ShadowBan => {
                self.as_admin(user, if on { "POST" } else { "DELETE" }, format!("v1/users/{id}/shadow_ban"))
            }
            _ if by_spec => {
                let (verb, field) =
                    if what == Restriction::Lock { ("lock", "locked") } else { ("suspend", "suspended") };
                self.by(user, Open::Neither, format!("PUT /_matrix/client/v1/admin/{verb}/{id}"))
                    .needs(user == Who::Root && !is_root, FORBIDDEN)
                    .needs(!self[target].closed, NOT_FOUND)
                    .with(json!({field: on}))
                    .gives(json!({field: on}))
            }
            Restriction::Lock => self.as_admin(user, "PUT", format!("v2/users/{id}")).with(json!({"locked": on})),
            Restriction::Suspend => self.as_admin(user, "PUT", format!("v1/suspend/{id}")).with(json!({"suspend": on})),
        };
        if self.ask("restriction", ask.needs(target.server() == 0 && !(is_root && on), INVALID)) {
            let account = &mut self[target];
            *[&mut account.locked, &mut account.suspended, &mut account.shadowed][what as usize] = on;
            self.touch(Subject::Sessions(target));
            self.stale.insert(Subject::Sync(target));
        }
        self.touch(Subject::Accounts);
    }

    pub(super) fn edit_account(&mut self, user: Who, target: Who, what: AccountEdit) {
        let (id, closed, word) = (target.id(), self[target].closed, format!("Elm{}", self.serial()));
        let put = |body| self.as_admin(user, "PUT", format!("v2/users/{id}")).with(body);
        let ask = match what {
            AccountEdit::Deactivate | AccountEdit::Erase if target != Who::Root => {
                let erase = what == AccountEdit::Erase;
                self.as_admin(user, "POST", format!("v1/deactivate/{id}")).with(json!({"erase": erase}))
            }
            AccountEdit::Reactivate if closed && target != Who::Guest => {
                put(json!({"deactivated": false, "password": word}))
            }
            AccountEdit::Password if target.has_password() => {
                let ask = self.as_admin(user, "POST", format!("v1/reset_password/{id}"));
                ask.with(json!({"new_password": word})).needs(!closed, INVALID)
            }
            AccountEdit::Rename if !closed => put(json!({"displayname": word})),
            AccountEdit::DropDevice => self.as_admin(user, "DELETE", format!("v2/users/{id}/devices/D1")),
            AccountEdit::LogInAs if target.has_password() => self
                .as_admin(user, "POST", format!("v1/users/{id}/login"))
                .needs(!closed, (403, "M_USER_DEACTIVATED"))
                .needs(!self[target].locked, (401, "M_USER_LOCKED"))
                .gives(json!({"access_token": format!("<{word}>")})),
            _ => return,
        };
        self.touch(Subject::Accounts);
        if !self.ask("admin_edit", ask.needs(target.server() == 0, INVALID)) {
            return;
        }
        match what {
            AccountEdit::Deactivate | AccountEdit::Erase => {
                self.withdraw_invites(target);
                self.close(target, what == AccountEdit::Erase);
            }
            AccountEdit::Reactivate => {
                (self[target].closed, self[target].erased, self[target].password) = (false, false, word)
            }
            AccountEdit::Password => {
                self.replace_password(target, word);
                self.remove_devices(target, |_| true);
            }
            AccountEdit::Rename => self.put_profile(target, "displayname", Some(word.into())),
            AccountEdit::DropDevice => self.remove_devices(target, |device| device == 1),
            AccountEdit::LogInAs => {
                let borrowed = |line| Ask::new(0, line).token(&format!("<{word}>"));
                self.ask("admin_edit", borrowed("GET /account/whoami").gives(json!({"user_id": id})));
                self.ask("logout", borrowed("POST /logout"));
                self.ask("ended_token", borrowed("GET /account/whoami").needs(false, UNKNOWN_TOKEN));
            }
        }
    }

    pub(super) fn deactivate(&mut self, user: Who, proof: Proof, erase: bool) {
        if user != Who::Root {
            let ask = self.by(user, Open::Suspended, "POST /account/deactivate").with(json!({"erase": erase}));
            let ask = self.confirmed(user, ask, proof);
            if self.ask("deactivation", ask) {
                self.close(user, erase);
            }
            self.touch(Subject::Accounts);
        }
    }

    /// One who may kick takes their invites back. Otherwise an invitee on their own server declines.
    fn withdraw_invites(&mut self, user: Who) {
        for number in self.rooms_where(|room| room.members.contains_key(&user) && room.is_on(0)) {
            let room = &self.rooms[&number];
            let is_theirs =
                |it: &Who| room.state_of(*it) == Membership::Invite && room.log[room.members[it].since].sender == user;
            for invitee in Vec::from_iter(room.members.keys().copied().filter(is_theirs)) {
                let room = &self.rooms[&number];
                let is_founder = user == room.creator && room.version == 12;
                if room.lets_rule(user) && (is_founder || !room.mighty.contains(&invitee)) {
                    self.move_member(number, user, invitee, Membership::Leave);
                } else if invitee.server() == 0 {
                    self.move_member(number, invitee, invitee, Membership::Leave);
                }
                self.touch(Subject::Room(number));
            }
        }
    }

    fn close(&mut self, user: Who, erase: bool) {
        self.remove_devices(user, |_| true);
        self.forget_threads(user, None);
        let account = &mut self[user];
        (account.closed, account.erased) = (true, account.erased || erase);
        account.was_ever_erased |= erase;
        account.backups.iter_mut().for_each(|backup| backup.deleted = true);
        if erase {
            account.profile.clear();
        }
        for room in self.rooms_where(|room| room.state_of(user) != Membership::Leave) {
            self.move_member(room, user, user, Membership::Leave);
            self.touch(Subject::Room(room));
        }
        // The user's keys and their memberships end together, so either news may come first.
        self.bridge.changed.clear();
        self.touch(Subject::Profile(user));
        self.steps.push(Step::Mark("deactivation"));
    }

    /// The user's room for notices becomes `slot`, if they have none.
    pub(super) fn notice(&mut self, user: Who, target: Who, slot: u8) {
        let known = self[target].notices.filter(|room| self.rooms[room].has(Who::Notices));
        if known.map_or(self.rooms.contains_key(&slot), |room| self.rooms[&room].blocked) || target == Who::Guest {
            return;
        }
        let (id, content) =
            (self.name("event"), json!({"msgtype": "m.text", "body": format!("news {}", self.serial())}));
        let ask = self
            .as_admin(user, "PUT", format!("v1/send_server_notice/{}", self.serial))
            .with(json!({"user_id": target.id(), "content": content}))
            .needs(target.server() == 0 && !self[target].closed, NOT_FOUND)
            .gives(json!({"event_id": id}));
        if !self.ask("server_notice", ask.clone()) {
            return;
        }
        self.ask("server_notice", ask);
        let room = known.unwrap_or(slot);
        if known.is_none() {
            let old = self.rooms_where(|room| room.has(Who::Notices)).into_iter().map(|room| room_id(room).into());
            let rooms = json!({"joined_rooms": and_one(old, room_id(room))});
            let listing = self.as_admin(user, "GET", format!("v1/users/{}/joined_rooms", Who::Notices.id()));
            self.ask("server_notice", listing.gives(rooms));
            self.found(room, Room { muted: true, guests: true, ..Room::new(Who::Notices, 12, "Server notices") });
            self[target].notices = Some(room);
            self.put_data(target, Some(room), "m.tag", json!({"tags": {"m.server_notice": {}}}));
        }
        if self.rooms[&room].state_of(target) == Membership::Leave {
            self.move_member(room, Who::Notices, target, Membership::Invite);
        }
        self.send(room, Who::Notices, "m.room.message", content, Some(id));
        self.steps.push(Step::Mark("server_notice"));
    }

    pub(super) fn look_at_accounts(&mut self) {
        let known = Who::ALL.iter().filter(|user| user.server() == 0).map(|&user| {
            let account = &self[user];
            json!({
                "name": user.id(), "displayname": account.profile.get("displayname"),
                "admin": user == Who::Root, "is_guest": user == Who::Guest, "locked": account.locked,
                "suspended": account.suspended, "shadow_banned": account.shadowed,
                "deactivated": account.closed, "erased": account.erased,
            })
        });
        let others = self.registration.newcomers.iter().map(String::as_str).chain(["@_ghost_bot:hs0.test"]);
        let users = by("/name", known.chain(others.map(|id| json!({"name": id, "admin": false}))));
        let ask = self.as_admin(Who::Root, "GET", "v2/users").query("deactivated", true).query("locked", true);
        self.ask("accounts", ask.paged("users", ("next_token", "from"), 7).gives(json!({"users": users})));
    }
}
