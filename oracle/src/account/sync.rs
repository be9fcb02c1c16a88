//! What each user's first device must be told by `/sync`, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Model, Who,
    data::exists,
    pattern::{between, by, exactly, owed_if, same},
    people::Open,
    room::{Membership, TALK, room_id},
    rules::PUSH_RULES,
};

const TIMELINE_LIMIT: usize = 50;

/// A room as it was at the last sync.
#[derive(Clone, Copy)]
struct Told {
    /// Where the user's membership began, and where the log ended.
    since: usize,
    end: usize,
    unread: Option<(usize, usize)>,
}

/// What a client has been told, and what it has been owed since.
#[derive(Default)]
pub(super) struct Client {
    token: Option<String>,
    rooms: BTreeMap<u8, Told>,
    pub data: BTreeSet<(Option<u8>, &'static str)>,
    pub presence: BTreeSet<Who>,
    pub keys: BTreeSet<Who>,
    /// Those whose keys the user has had reason to follow.
    pub met: BTreeSet<Who>,
    pub vouched: BTreeSet<Who>,
    pub inbox: Vec<Value>,
}

impl Model {
    /// The global data or a room's, as a first sync has it. `only` names the types to show.
    pub(super) fn data_events(&self, user: Who, room: Option<u8>, only: impl Fn(&'static str) -> bool) -> Vec<Value> {
        self.data_news(user, room, |kind| only(kind) && self[user].data.get(&(room, kind)).is_none_or(exists))
    }

    /// What the user's own client is sent. After its first sync, that includes what was deleted.
    fn data_for_client(&self, user: Who, room: Option<u8>, only: impl Fn(&'static str) -> bool) -> Vec<Value> {
        if self[user].client.token.is_some() {
            self.data_news(user, room, only)
        } else {
            self.data_events(user, room, only)
        }
    }

    pub(super) fn data_news(&self, user: Who, room: Option<u8>, only: impl Fn(&'static str) -> bool) -> Vec<Value> {
        let stored = self[user].data.iter().filter(|((of, kind), _)| *of == room && only(kind));
        let mut events =
            Vec::from_iter(stored.map(|((_, kind), content)| json!({"type": kind, "content": same(content)})));
        if room.is_none() && only(PUSH_RULES) {
            events.push(json!({"type": PUSH_RULES, "content": self[user].rules.pattern()}));
        }
        events
    }

    pub(super) fn is_shown_invite(&self, user: Who, room: u8) -> bool {
        let room = &self.rooms[&room];
        let inviter = || room.log[room.members[&user].since].sender;
        room.state_of(user) == Membership::Invite
            && !self.ignores(user, inviter())
            && !self.hides_invite(user, inviter())
    }

    /// `told` is there if the client has had the room since the user last joined.
    fn joined_room(&self, user: Who, number: u8, told: Option<Told>, unread: Option<(usize, usize)>) -> Value {
        let is_new = |kind| told.is_none() || self[user].client.data.contains(&(Some(number), kind));
        let data = self.data_for_client(user, Some(number), is_new);
        let (sticky, maybe_sticky) = self.sticky_for(user, number, told.map_or(0, |told| told.end));
        let mut owed = told.is_none() || !data.is_empty() || !sticky.is_empty();
        let mut room = json!({
            "account_data": {"events": by("/type", data)}, "msc4354_sticky": {"events": between(sticky, maybe_sticky)},
        });
        if let Some(told) = told {
            let events = self.rooms[&number].log[told.end..].iter().filter(|event| {
                TALK.contains(&event.kind) && (event.state_key.is_some() || !self.ignores(user, event.sender))
            });
            let mut events = Vec::from_iter(events.map(|event| event.pattern()));
            events.drain(..events.len().saturating_sub(TIMELINE_LIMIT));
            // An event that the filter hides may change the counts, and that need not wake the client.
            let is_whole = self.rooms[&number].log[told.end..].iter().all(|event| TALK.contains(&event.kind));
            owed |= !events.is_empty() || is_whole && told.unread.zip(unread).is_some_and(|(old, new)| old != new);
            room["timeline"] = json!({"events": events});
        }
        if let Some((all, highlights)) = unread {
            room["unread_notifications"] = json!({"notification_count": all, "highlight_count": highlights});
        }
        owed_if(owed, room)
    }

    pub(super) fn sync(&mut self, user: Who) {
        let filter = json!({"room": {
            "timeline": {"types": TALK, "limit": TIMELINE_LIMIT}, "state": {"types": []}, "ephemeral": {"types": []},
        }});
        let mut ask = self.by(user, Open::Both, "GET /sync").query("filter", filter).query("set_presence", "offline");
        if !ask.is_allowed() || matches!(user, Who::Ghost | Who::Notices) {
            return;
        }
        let (token, client) = (self.name("sync"), &self[user].client);
        let (is_first, mut now) = (client.token.is_none(), BTreeMap::new());
        let (mut join, mut invite, mut leave) = (Vec::new(), Vec::new(), json!({}));
        for (&number, room) in &self.rooms {
            let Some(member) = room.members.get(&user) else { continue };
            let told = client.rooms.get(&number).copied().filter(|told| told.since == member.since);
            let unread = self.unread(user, number);
            now.insert(number, Told { since: member.since, end: room.log.len(), unread });
            match member.state {
                Membership::Join => join.push((room_id(number), self.joined_room(user, number, told, unread))),
                // An invite from another server may be shown again when the room brings it.
                Membership::Invite if self.is_shown_invite(user, number) => {
                    invite.push((room_id(number), owed_if(told.is_none(), json!({}))));
                }
                Membership::Leave if told.is_none() && !is_first => leave[room_id(number)] = owed_if(true, json!({})),
                _ => {}
            }
        }
        let data = self.data_for_client(user, None, |kind| is_first || client.data.contains(&(None, kind)));
        let is_near = |other: &Who| *other == user || self.share_a_room(user, *other);
        let presence = |others: Vec<Who>| {
            let shown = others.into_iter().filter(|other| is_near(other) && !self.ignores(user, *other));
            Vec::from_iter(shown.map(|other| self.presence_event(user, other)))
        };
        let news = presence(client.presence.iter().copied().filter(|_| !is_first).collect());
        let changed =
            client.keys.iter().copied().filter(is_near).chain(client.vouched.iter().copied()).filter(|_| !is_first);
        let followed = Who::ALL
            .iter()
            .copied()
            .chain([Who::Notices])
            .filter(|other| self.follows_keys(user, *other) || client.met.contains(other));
        let keys = self[user].devices.get(&0).map(|device| &device.keys);
        let answer = json!({
            "next_batch": token,
            "rooms": {"join": exactly(join), "invite": exactly(invite), "leave": leave},
            "account_data": {"events": by("/type", data)},
            "presence": {"events": between(news, presence(Who::ALL.to_vec()))},
            "to_device": {"events": client.inbox},
            "device_lists": {"changed": between(changed.map(|it| it.id().into()), followed.map(|it| it.id().into()))},
            "device_one_time_keys_count": keys.map(|keys| keys.counts()),
            "device_unused_fallback_key_types": keys.map(|keys| keys.unused_fallback()),
        });
        if let Some(since) = &client.token {
            ask = ask.query("since", since);
        }
        self.ask("sync", ask.gives(answer));
        self[user].client = Client { token: Some(token), rooms: now, ..Client::default() };
    }
}
