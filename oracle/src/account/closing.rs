//! What an admin does to rooms.

use serde_json::json;

use super::{
    Model, Step, Subject, Who,
    pattern::{by, exactly},
    room::{MEMBER, Membership, Room, room_id},
    step::{FORBIDDEN, INVALID, NOT_FOUND},
};

impl Model {
    pub(super) fn block(&mut self, user: Who, room: u8, on: bool) {
        let ask = self.as_admin(user, "PUT", format!("v1/rooms/{}/block", room_id(room))).with(json!({"block": on}));
        if self.ask("room_block", ask) {
            self.room(room).blocked = on;
        }
        let status = self.as_admin(Who::Root, "GET", format!("v1/rooms/{}/block", room_id(room)));
        self.ask("room_block", status.gives(json!({"block": self.rooms[&room].blocked})));
    }

    /// With `to`, the members and the aliases move to a new room.
    pub(super) fn delete_room(&mut self, user: Who, number: u8, block: bool, purge: bool, to: Option<u8>) {
        let (room, id) = (&self.rooms[&number], room_id(number));
        if !room.is_on(0) || to.is_some_and(|to| self.rooms.contains_key(&to) || room.creator == Who::Notices) {
            return;
        }
        let members = Vec::from_iter(room.joined().filter(|member| member.server() == 0));
        let aliases = self.aliases.iter().filter(|(alias, (of, _))| alias.server() == 0 && *of == number);
        let outcome = json!({
            "kicked_users": by("", members.iter().map(|member| member.id())),
            "local_aliases": by("", aliases.map(|(alias, _)| alias.id())),
            "new_room_id": to.map(room_id),
        });
        let body = json!({"block": block, "purge": purge, "new_room_user_id": to.map(|_| Who::Root.id())});
        let ask = self.as_admin(user, "DELETE", format!("v2/rooms/{id}")).with(body);
        let deletion = self.name("deletion");
        self.touch(Subject::Room(number));
        if !self.ask("room_deletion", ask.gives(json!({"delete_id": deletion}))) {
            return;
        }
        self.steps.push(Step::Rest);
        let status = self.as_admin(user, "GET", format!("v2/rooms/delete_status/{deletion}"));
        self.ask("room_deletion", status.gives(json!({"status": "complete", "shutdown_room": outcome})));
        // Members leave in any order, and the bridge hears no more once its own user has.
        self.bridge.loose = true;
        for member in Vec::from_iter(self.rooms[&number].members.keys().copied().filter(|it| it.server() == 0)) {
            if self.rooms[&number].state_of(member) != Membership::Leave {
                self.move_member(number, member, member, Membership::Leave);
            }
        }
        if let Some(to) = to {
            self.found(to, Room { public: true, muted: true, ..Room::new(Who::Root, 12, "Room closed") });
            for member in members {
                if !matches!(member, Who::Root | Who::Guest) && !self[member].suspended {
                    self.move_member(to, member, member, Membership::Join);
                }
            }
            self.touch(Subject::Room(to));
        }
        self.move_aliases(0, number, to);
        let room = self.room(number);
        (room.published[0], room.blocked, room.purged) = (false, room.blocked || block, purge);
        room.seen_replaced[0] &= !purge;
        if purge {
            self.drop_delayed(|delayed| delayed.room == number && delayed.sender.server() == 0);
            Who::ALL.iter().filter(|user| user.server() == 0).for_each(|user| self.forget_threads(*user, Some(number)));
            self.room(number).sticky.values_mut().for_each(|was_purged| *was_purged = true);
        }
        self.touch(Subject::Directory(0));
        self.steps.push(Step::Mark(if purge { "room_purged" } else { "room_emptied" }));
    }

    /// Whether nothing but the room's own rules stands between `target` and the room.
    fn is_free_to_enter(&self, target: Who, room: &Room) -> bool {
        let account = &self[target];
        let is_restricted = account.closed
            || account.suspended
            || target == Who::Guest
            || Who::ALL.iter().any(|inviter| self.refuses_invite(target, *inviter));
        target.server() == 0 && room.is_on(0) && !room.blocked && !is_restricted
    }

    pub(super) fn force_join(&mut self, user: Who, target: Who, number: u8) {
        let room = &self.rooms[&number];
        let needs_invite = !room.public && room.state_of(target) == Membership::Leave;
        // An invite that is taken up at once may or may not be pushed.
        let races = needs_invite && !self[target].pushers.is_empty() || room.predecessor.is_some();
        let ask = self.as_admin(user, "POST", format!("v1/join/{}", room_id(number)));
        let ask =
            ask.with(json!({"user_id": target.id()})).needs(!needs_invite || room.lets_speak(Who::Root), FORBIDDEN);
        if self.is_free_to_enter(target, room) && !room.has(target) && !races && self.ask("admin_join", ask) {
            if needs_invite {
                self.move_member(number, user, target, Membership::Invite);
            }
            self.move_member(number, target, target, Membership::Join);
            self.touch(Subject::Room(number));
        }
    }

    /// The one local member with power gives it to `target`, and invites them if they need that.
    pub(super) fn promote(&mut self, user: Who, target: Who, number: u8) {
        let room = &self.rooms[&number];
        let sponsors = Vec::from_iter(room.joined().filter(|member| member.server() == 0 && room.lets_rule(*member)));
        let is_able = |sponsor: &Who| *sponsor != Who::Notices && !self[*sponsor].suspended && !self[*sponsor].shadowed;
        if !self.is_free_to_enter(target, room)
            || room.mighty.contains(&target)
            || sponsors.len() > 1
            || !sponsors.iter().all(is_able)
        {
            return;
        }
        let needs_invite = !room.public && room.state_of(target) == Membership::Leave;
        let ask = self.as_admin(user, "POST", format!("v1/rooms/{}/make_room_admin", room_id(number)));
        if self.ask("room_admin", ask.with(json!({"user_id": target.id()})).needs(!sponsors.is_empty(), INVALID)) {
            self.send_state(number, sponsors[0], "m.room.power_levels", "", json!({}));
            self.room(number).mighty.insert(target);
            if needs_invite {
                self.move_member(number, sponsors[0], target, Membership::Invite);
            }
        }
    }

    /// Has a local member redact their last event, if that is a message.
    pub(super) fn redact_user(&mut self, user: Who, target: Who, number: u8) {
        let room = &self.rooms[&number];
        let last = room.log.iter().rposition(|it| it.sender == target && (it.state_key.is_none() || it.kind == MEMBER));
        let last = last.filter(|at| room.log[*at].id.is_some() && !room.log[*at].redacted && room.is_known_to_all(*at));
        let last = last.filter(|at| room.thread_of(*at).is_none());
        let Some(at) = last.filter(|_| target.server() == 0 && room.lets_speak(target) && !self[target].shadowed)
        else {
            return;
        };
        let (id, path) = (self.name("redaction"), format!("v1/user/{}/redact", target.id()));
        let ask = self.as_admin(user, "POST", path).with(json!({"rooms": [room_id(number)], "limit": 1}));
        if self.ask("admin_redaction", ask.gives(json!({"redact_id": id}))) {
            let done = json!({"status": "complete", "failed_redactions": exactly([])});
            self.ask("admin_redaction", self.as_admin(user, "GET", format!("v1/user/redact_status/{id}")).gives(done));
            self.room(number).log[at].redacted = self.send(number, target, "m.room.redaction", json!({}), None);
        }
    }

    pub(super) fn look_at_room(&mut self, number: u8) {
        let room = &self.rooms[&number];
        let members = json!({"members": by("", room.joined().map(Who::id))});
        let ask = self.as_admin(Who::Root, "GET", format!("v1/rooms/{}/members", room_id(number)));
        let member = room.joined().filter(|member| *member != Who::Notices).last();
        if room.is_on(0) || room.purged {
            self.ask("room_members", ask.needs(!room.purged, NOT_FOUND).gives(members));
        }
        member.into_iter().for_each(|member| self.summary(member, number));
    }
}
