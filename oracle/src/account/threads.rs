//! Threads, and who has subscribed to which.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Model, Subject, Who,
    pattern::{exactly, not},
    people::Open,
    probe::{Subscribing, Text},
    room::{Room, room_id},
    step::NOT_FOUND,
    talk::content,
};

const BASE: &str = "/_matrix/client/unstable";
const EXTENSION: &str = "io.element.msc4308.thread_subscriptions";

#[derive(Clone, Copy, PartialEq)]
enum Subscription {
    Manual,
    Automatic,
    /// With the length that the log had then.
    Ended(usize),
}

#[derive(Default)]
pub(super) struct Threads {
    /// By the room, and the root's place in its log.
    all: BTreeMap<(u8, usize), Subscription>,
    /// Until the user has subscribed or unsubscribed once, the rules for threads do not apply.
    used: bool,
}

impl Subscription {
    fn is_automatic(self) -> Option<bool> {
        [Self::Manual, Self::Automatic].contains(&self).then_some(self == Self::Automatic)
    }
}

impl Room {
    /// The place of the root, if the event at `at` is a reply.
    pub fn thread_of(&self, at: usize) -> Option<usize> {
        let root = self.log[at].content["m.relates_to"]["event_id"].as_str()?;
        self.log.iter().position(|event| event.id.as_deref() == Some(root))
    }

    /// A root since `user` joined: that of the latest reply, or if there is none or a `fresh` one is wanted, the latest message.
    fn root_for(&self, user: Who, fresh: bool) -> Option<usize> {
        let message = self.latest(user, |it| it.kind == "m.room.message" && it.content["m.relates_to"].is_null())?;
        let roots = (0..self.log.len()).rev().filter_map(|at| self.thread_of(at));
        roots.filter(|root| !fresh && *root >= self.members[&user].since).chain([message]).next()
    }

    /// A receipt covers every thread. What the user sends covers only its own.
    pub fn has_read(&self, user: Who, at: usize) -> bool {
        let member = &self.members[&user];
        let Some(root) = self.thread_of(at) else { return at < member.read };
        at < member.receipt
            || (at..self.log.len()).any(|at| self.log[at].sender == user && self.thread_of(at) == Some(root))
    }
}

impl Model {
    pub(super) fn reply(&mut self, user: Who, number: u8, (text, about): (Text, Who), fresh: bool) {
        let room = &self.rooms[&number];
        // A server that lacks the root does not take the reply for part of a thread.
        let Some(root) = room.root_for(user, fresh).filter(|root| room.is_known_to_all(*root)) else { return };
        let relation = json!({"rel_type": "m.thread", "event_id": room.log[root].id});
        let (kind, mut content) = content(text, about, self.serial());
        content["m.relates_to"] = relation;
        self.say_this(user, number, kind, content);
    }

    /// What the rules for threads are told of the event at `at`.
    pub(super) fn is_subscribed(&self, user: Who, room: u8, at: usize) -> Option<bool> {
        let (threads, root) = (&self[user].threads, self.rooms[&room].thread_of(at)?);
        threads.used.then(|| threads.all.get(&(room, root)).is_some_and(|it| it.is_automatic().is_some()))
    }

    pub(super) fn subscribe(&mut self, user: Who, number: u8, how: Subscribing) {
        let room = &self.rooms[&number];
        let Some(root) = room.root_for(user, false) else { return };
        let (old, id) =
            (self[user].threads.all.get(&(number, root)).copied(), room.log[root].id.as_deref().unwrap_or_default());
        let path = format!("{BASE}/io.element.msc4306/rooms/{}/thread/{id}/subscription", room_id(number));
        let request = |method| self.by(user, Open::Suspended, format!("{method} {path}"));
        let mut replies = (root..room.log.len()).filter(|at| room.thread_of(*at) == Some(root));
        let (ask, new) = match how {
            Subscribing::Manual => (request("PUT"), Subscription::Manual),
            Subscribing::End => (request("DELETE"), Subscription::Ended(room.log.len())),
            Subscribing::ByFirst | Subscribing::ByLast => {
                let cause = if how == Subscribing::ByFirst { replies.next() } else { replies.next_back() };
                let is_stale = matches!((old, cause), (Some(Subscription::Ended(end)), Some(cause)) if cause < end);
                let ask = request("PUT")
                    .with(json!({"automatic": room.log[cause.unwrap_or(root)].id}))
                    .needs(cause.is_some(), (400, "IO.ELEMENT.MSC4306.M_NOT_IN_THREAD"))
                    .needs(!is_stale, (409, "IO.ELEMENT.MSC4306.M_CONFLICTING_UNSUBSCRIPTION"));
                (ask, old.filter(|old| *old == Subscription::Manual).unwrap_or(Subscription::Automatic))
            }
        };
        let automatic = if ask.is_allowed() { Some(new) } else { old }.and_then(Subscription::is_automatic);
        let look = request("GET").needs(automatic.is_some(), NOT_FOUND).gives(json!({"automatic": automatic}));
        if self.ask("thread_subscription", ask) {
            self[user].threads.all.insert((number, root), new);
            self[user].threads.used = true;
        }
        self.ask("thread_subscription", look);
        self.stale.insert(Subject::Sync(user));
        self.touch(Subject::Threads(user));
    }

    /// Those in a room that is purged, or with no room all, as when the account is closed.
    pub(super) fn forget_threads(&mut self, user: Who, room: Option<u8>) {
        let threads = &mut self[user].threads;
        threads.used &= room.is_some();
        if threads.all.extract_if(.., |(of, _), _| room.is_none_or(|room| room == *of)).count() > 0 {
            self.touch(Subject::Threads(user));
        }
    }

    pub(super) fn look_at_threads(&mut self, user: Who) {
        let section = |subscribed: bool| {
            let mut rooms = BTreeMap::<u8, Vec<_>>::new();
            for (&(room, root), subscription) in &self[user].threads.all {
                let shown = json!({"automatic": subscription.is_automatic(), "bump_stamp": not(Value::Null)});
                if subscription.is_automatic().is_some() == subscribed {
                    rooms
                        .entry(room)
                        .or_default()
                        .push((self.rooms[&room].log[root].id.clone().unwrap_or_default(), shown));
                }
            }
            exactly(rooms.into_iter().map(|(room, threads)| (room_id(room), exactly(threads))))
        };
        let all = json!({"subscribed": section(true), "unsubscribed": section(false)});
        let paging = self.by(user, Open::Suspended, format!("GET {BASE}/io.element.msc4308/thread_subscriptions"));
        self.ask("thread_subscription", paging.query("dir", "b").gives(all.clone()));
        let sync = self.by(user, Open::Both, format!("POST {BASE}/org.matrix.simplified_msc3575/sync"));
        let sync = sync.with(json!({"extensions": {EXTENSION: {"enabled": true}}}));
        self.ask("thread_subscription", sync.gives(json!({"extensions": {EXTENSION: all}})));
    }
}
