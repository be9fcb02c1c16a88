//! Account data, and what is kept in it: tags, direct chats, ignored users, and whose invites are taken.

use serde_json::{Value, json};

use super::{
    Model, Subject, Who,
    pattern::same,
    people::Open,
    probe::{Datum, InviteList},
    room::room_id,
    step::{FORBIDDEN, NOT_FOUND},
};

const IGNORED: &str = "m.ignored_user_list";
const INVITES: &str = "m.invite_permission_config";
const INVITE_LISTS: &str = "org.matrix.msc4155.invite_permission_config";
/// Those of the device numbered 1.
pub(super) const DEVICE_SETTINGS: &str = "org.matrix.msc3890.local_notification_settings.D1";

/// Empty content is what a deletion leaves.
pub(super) fn exists(content: &Value) -> bool {
    content.as_object().is_some_and(|fields| !fields.is_empty())
}

fn kind_of(what: Datum, room: Option<u8>) -> &'static str {
    match what {
        Datum::Note | Datum::NoObject => "x.note",
        Datum::Other => "y.other",
        Datum::DeviceSettings => DEVICE_SETTINGS,
        Datum::Managed if room.is_some() => "m.fully_read",
        Datum::Managed => "m.push_rules",
    }
}

impl InviteList {
    fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }

    /// How `user` is written in it. A server is written as a glob.
    fn entry(self, user: Who) -> Value {
        if self < Self::AllowedServers { user.id() } else { format!("HS{}.t?s*", user.server()) }.into()
    }
}

fn path(owner: Who, room: Option<u8>, rest: &str) -> String {
    format!("/user/{}{}/{rest}", owner.id(), room.map(|room| format!("/rooms/{}", room_id(room))).unwrap_or_default())
}

impl Model {
    fn data(&self, user: Who, room: Option<u8>, kind: &'static str) -> &Value {
        self[user].data.get(&(room, kind)).unwrap_or(&Value::Null)
    }

    pub(super) fn ignores(&self, user: Who, other: Who) -> bool {
        let ignored = &self.data(user, None, IGNORED)["ignored_users"];
        user != other && ignored.is_object() && ignored[other.id()].is_object()
    }

    fn blocks_invites(&self, user: Who) -> bool {
        self.data(user, None, INVITES)["default_action"] == "block"
    }

    /// The first of the user's lists that has `inviter`.
    fn invite_list(&self, user: Who, inviter: Who) -> Option<InviteList> {
        let lists = self.data(user, None, INVITE_LISTS);
        let has =
            |list: &InviteList| lists[list.name()].as_array().is_some_and(|all| all.contains(&list.entry(inviter)));
        InviteList::ALL.iter().copied().find(has)
    }

    pub(super) fn refuses_invite(&self, user: Who, inviter: Who) -> bool {
        self.blocks_invites(user)
            || matches!(self.invite_list(user, inviter), Some(InviteList::BlockedUsers | InviteList::BlockedServers))
    }

    pub(super) fn hides_invite(&self, user: Who, inviter: Who) -> bool {
        self.refuses_invite(user, inviter)
            || matches!(self.invite_list(user, inviter), Some(InviteList::IgnoredUsers | InviteList::IgnoredServers))
    }

    pub(super) fn direct_rooms(&self, user: Who) -> Vec<Value> {
        self.data(user, None, "m.direct")[Who::Root.id()].as_array().cloned().unwrap_or_default()
    }

    pub(super) fn has_tag(&self, user: Who, room: u8, tag: &str) -> bool {
        self.data(user, Some(room), "m.tag")["tags"][tag].is_object()
    }

    pub(super) fn put_data(&mut self, user: Who, room: Option<u8>, kind: &'static str, content: Value) {
        self[user].data.insert((room, kind), content);
        self[user].client.data.insert((room, kind));
        self.stale.insert(Subject::Sync(user));
        self.touch(Subject::Data(user, room, kind));
    }

    fn store(&mut self, user: Who, kind: &'static str, content: Value) {
        let ask = self.by(user, Open::Suspended, format!("PUT {}", path(user, None, &format!("account_data/{kind}"))));
        if self.ask("account_data", ask.with(content.clone())) {
            self.put_data(user, None, kind, content);
        }
    }

    pub(super) fn set_data(&mut self, user: Who, owner: Who, room: Option<u8>, what: Datum) {
        let kind = kind_of(what, room);
        let content =
            if what == Datum::NoObject { json!([1]) } else { json!({"n": self.serial(), "deep": {"k": "v"}}) };
        let path = path(owner, room, &format!("account_data/{kind}"));
        if user != owner {
            self.ask("account_data", self.by(user, Open::Suspended, format!("GET {path}")).needs(false, FORBIDDEN));
        }
        let ask = self
            .by(user, Open::Suspended, format!("PUT {path}"))
            .with(content.clone())
            .needs(user == owner, FORBIDDEN)
            .needs(what != Datum::Managed, (405, "M_BAD_JSON"))
            .needs(what != Datum::NoObject, (400, "M_BAD_JSON"));
        if self.ask("account_data", ask) {
            self.put_data(user, room, kind, content);
        } else if what != Datum::Managed {
            self.touch(Subject::Data(owner, room, kind));
        }
    }

    /// Empty content is always announced, and a `DELETE` only if there was something.
    pub(super) fn delete_data(&mut self, user: Who, room: Option<u8>, what: Datum, by_put: bool) {
        let (kind, start) =
            (kind_of(what, room), if by_put { "PUT " } else { "DELETE /_matrix/client/unstable/org.matrix.msc3391" });
        let ask =
            self.by(user, Open::Suspended, format!("{start}{}", path(user, room, &format!("account_data/{kind}"))));
        if self.ask("account_data", ask.needs(what != Datum::Managed, (405, "M_BAD_JSON"))) {
            self.allowed = exists(self.data(user, room, kind));
            if by_put || self.allowed {
                self.put_data(user, room, kind, json!({}));
            }
            self.stale.insert(Subject::Sync(user));
        }
    }

    pub(super) fn forget_settings_of(&mut self, user: Who, device: u8) {
        if device == 1 && exists(self.data(user, None, DEVICE_SETTINGS)) {
            self.put_data(user, None, DEVICE_SETTINGS, json!({}));
        }
    }

    pub(super) fn filter_invites(&mut self, user: Who, list: Option<InviteList>, target: Who) {
        let mut lists = json!({});
        if let Some(list) = list {
            lists = self.data(user, None, INVITE_LISTS).clone();
            let listed = lists[list.name()].as_array().into_iter().flatten().cloned();
            lists[list.name()] = listed.chain([list.entry(target)]).collect();
        }
        self.store(user, INVITE_LISTS, lists);
    }

    pub(super) fn tag(&mut self, user: Who, room: u8, favourite: bool, on: bool) {
        let (tag, info) = (if favourite { "m.favourite" } else { "u.work" }, json!({"order": 0.5, "n": self.serial()}));
        let line = format!("{} {}", if on { "PUT" } else { "DELETE" }, path(user, Some(room), &format!("tags/{tag}")));
        if (on || self.has_tag(user, room, tag))
            && self.ask("tags", self.by(user, Open::Suspended, line).with(info.clone()))
        {
            let mut tags = self.data(user, Some(room), "m.tag")["tags"].as_object().cloned().unwrap_or_default();
            tags.remove(tag);
            tags.extend(on.then(|| (tag.to_owned(), info)));
            self.put_data(user, Some(room), "m.tag", json!({"tags": tags}));
        }
    }

    pub(super) fn ignore(&mut self, user: Who, target: Who, on: bool) {
        let mut ignored = self.data(user, None, IGNORED)["ignored_users"].as_object().cloned().unwrap_or_default();
        if ignored.remove(&target.id()).is_some() != on {
            ignored.extend(on.then(|| (target.id(), json!({}))));
            self.store(user, IGNORED, json!({"ignored_users": ignored}));
        }
    }

    pub(super) fn mark_direct(&mut self, user: Who, room: u8) {
        if self.direct_rooms(user) != [room_id(room)] {
            self.store(user, "m.direct", json!({Who::Root.id(): [room_id(room)]}));
        }
    }

    pub(super) fn block_invites(&mut self, user: Who, on: bool) {
        if self.blocks_invites(user) != on {
            self.store(user, INVITES, if on { json!({"default_action": "block"}) } else { json!({}) });
        }
    }

    pub(super) fn look_at_data(&mut self, user: Who, room: Option<u8>, kind: &'static str) {
        let content = self.data(user, room, kind);
        let rest = if kind == "m.tag" { "tags".to_owned() } else { format!("account_data/{kind}") };
        let ask = self.by(user, Open::Suspended, format!("GET {}", path(user, room, &rest)));
        self.ask("account_data", ask.needs(exists(content), NOT_FOUND).gives(same(content)));
    }
}
