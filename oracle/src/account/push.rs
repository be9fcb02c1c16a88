//! What notifies whom, and what pushers then owe their gateway.
//!
//! A server may judge an event by its room as it was at any time since. Where that matters, more than one answer is right.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    Health, Model, Step, Subject, Who,
    outside::url,
    pattern::{all, between, by, exactly, not, owed_if},
    people::Open,
    probe::{Actions, Alias, Gateway, Outage, Text},
    room::{MEMBER, Membership, room_id},
    rules::Case,
    step::INVALID,
};

/// Long enough for an event to cross to the other server, or for a sender to try again after a short outage.
const PAUSE_MS: u64 = 2000;

pub(super) struct Pusher {
    pub device: u8,
    gateway: Gateway,
    /// The badge that its gateway has, if the model can tell.
    badge: Option<usize>,
    owed: Vec<Value>,
}

fn data(user: Who, key: u8, gateway: Gateway) -> Value {
    let mut data = json!({"pusher": format!("{} {key}", user.name()), "gateway": gateway});
    if gateway == Gateway::TakesIds {
        data["format"] = "event_id_only".into();
    }
    data
}

impl Model {
    /// Every verdict on an event that the server could have come to, from the place `from` in the log on.
    fn verdicts(&self, user: Who, number: u8, at: usize, from: usize) -> BTreeSet<Actions> {
        let (log, rules) = (&self.rooms[&number].log, &self[user].rules);
        let event = &log[at];
        let is_hidden =
            event.kind == MEMBER && self.hides_invite(user, event.sender) || self.ignores(user, event.sender);
        if event.sender == user || event.redacted || is_hidden {
            return [Actions::Silent].into();
        }
        let contexts = log[from..].iter().map(|it| (it.joined.len(), it.joined.get(&user).and_then(Option::as_deref)));
        let (cases, subscribed) = (BTreeSet::from_iter(contexts).into_iter(), self.is_subscribed(user, number, at));
        cases
            .map(|(members, name)| rules.apply(&Case { user, room: number, event, members, name, subscribed }))
            .collect()
    }

    /// The places of the events that may notify a member who is joined or invited.
    fn candidates(&self, user: Who, room: u8, unread: bool) -> std::vec::IntoIter<usize> {
        let room = &self.rooms[&room];
        let all = match room.members.get(&user) {
            Some(it) if it.state == Membership::Join => it.since..room.log.len(),
            Some(it) if it.state == Membership::Invite => it.since..it.since + 1,
            _ => 0..0,
        };
        Vec::from_iter(all.filter(|at| !(unread && room.has_read(user, *at)))).into_iter()
    }

    /// How many notifications and highlights are unread, if there is only one right answer.
    pub(super) fn unread(&self, user: Who, room: u8) -> Option<(usize, usize)> {
        self.candidates(user, room, true).try_fold((0, 0), |(all, highlights), at| {
            let verdicts = self.verdicts(user, room, at, at).into_iter();
            let mut counts = BTreeSet::from_iter(verdicts.map(|it| (it != Actions::Silent, it.highlights())));
            let (notifies, is_highlight) = counts.pop_first().filter(|_| counts.is_empty())?;
            Some((all + usize::from(notifies), highlights + usize::from(is_highlight)))
        })
    }

    fn badge(&self, user: Who) -> Option<usize> {
        self.rooms.keys().map(|room| Some(self.unread(user, *room)?.0.min(1))).sum()
    }

    pub(super) fn set_pusher(&mut self, user: Who, device: u8, key: u8, gateway: Option<Gateway>, append: bool) {
        let mut body = json!({"app_id": "app", "pushkey": format!("key{key}"), "kind": null});
        if let Some(gateway) = gateway {
            body = json!({
                "app_id": "app", "pushkey": body["pushkey"], "kind": "http", "app_display_name": "App", "lang": "en",
                "device_display_name": "Phone", "append": append, "data": data(user, key, gateway),
            });
            body["data"]["url"] =
                url(if gateway == Gateway::BadUrl { "/notify" } else { "/_matrix/push/v1/notify" }).into();
        }
        let ask = self.on(user, device, Open::Suspended, "POST /pushers/set").with(body);
        self.touch(Subject::Pushers(user));
        if !self.ask("pushers", ask.needs(gateway != Some(Gateway::BadUrl), INVALID)) {
            return;
        }
        self[user].pushers.remove(&key);
        let Some(gateway) = gateway else { return };
        for &other in Who::ALL.iter().filter(|other| other.server() == user.server() && !append) {
            if self[other].pushers.remove(&key).is_some() {
                self.touch(Subject::Pushers(other));
            }
        }
        let badge = self.badge(user);
        self[user].pushers.insert(key, Pusher { device, gateway, badge, owed: Vec::new() });
    }

    pub(super) fn look_at_pushers(&mut self, user: Who) {
        let pushers = self[user].pushers.iter();
        let pushers =
            pushers.map(|(key, it)| json!({"pushkey": format!("key{key}"), "data": data(user, *key, it.gateway)}));
        let listed = json!({"pushers": by("/pushkey", pushers)});
        self.ask("pushers", self.by(user, Open::Suspended, "GET /pushers").gives(listed));
    }

    fn alert(&self, user: Who, number: u8, at: usize, actions: Actions, ids_only: bool) -> Value {
        let (room, event) = (&self.rooms[&number], &self.rooms[&number].log[at]);
        let is_urgent = actions.sounds() || actions.highlights() || event.kind == "m.room.encrypted";
        let tweaks =
            json!({"sound": actions.sounds().then_some("default"), "highlight": actions.highlights().then_some(true)});
        let mut alert = json!({
            "room_id": room_id(number), "event_id": event.id.as_ref().map_or(not(Value::Null), |id| json!(id)),
            "prio": if is_urgent { "high" } else { "low" }, "devices": [{"tweaks": tweaks, "data": {"url": null}}],
            "type": null, "sender": null, "content": null, "room_name": null, "sender_display_name": null,
        });
        if !ids_only {
            (alert["type"], alert["sender"]) = (event.kind.into(), event.sender.id().into());
            (alert["content"], alert["room_name"]) = (event.content.clone(), json!(room.name));
            alert["user_is_target"] = json!((event.kind == MEMBER).then_some(true));
            alert["sender_display_name"] = json!(event.joined.get(&event.sender));
            if room.has(user) {
                alert["room_alias"] = json!(room.canonical.flatten().map(Alias::id));
            }
        }
        alert
    }

    /// Owes each pusher the new events that notify its user and are still unread.
    pub(super) fn collect_pushes(&mut self) {
        for room in self.rooms_where(|room| room.pushed < room.log.len()) {
            let (first, end) = (self.rooms[&room].pushed, self.rooms[&room].log.len());
            self.room(room).pushed = end;
            for user in Vec::from_iter(Who::ALL.iter().copied().filter(|user| !self[*user].pushers.is_empty())) {
                for at in self.candidates(user, room, true).filter(|at| *at >= first) {
                    let actions =
                        self.verdicts(user, room, at, end - 1).pop_first().filter(|it| *it != Actions::Silent);
                    let Some(actions) = actions else { continue };
                    let alerts = [false, true].map(|ids_only| self.alert(user, room, at, actions, ids_only));
                    for pusher in self[user].pushers.values_mut() {
                        pusher.owed.push(alerts[usize::from(pusher.gateway == Gateway::TakesIds)].clone());
                    }
                }
            }
        }
    }

    /// Judges what the gateway and the bridge were sent.
    pub(super) fn hear(&mut self) {
        self.collect_pushes();
        let mut heard = Map::new();
        for user in Vec::from_iter(Who::ALL.iter().copied().filter(|user| !self[*user].pushers.is_empty())) {
            let badge = self.badge(user);
            for (key, pusher) in std::mem::take(&mut self[user].pushers) {
                let Pusher { gateway, owed, .. } = &pusher;
                let pattern = if *gateway == Gateway::RejectsKey && !owed.is_empty() {
                    self.touch(Subject::Pushers(user));
                    self.steps.push(Step::Mark("push_key_rejected"));
                    json!({"alerts": all([json!([{}]), between([], owed.clone())])})
                } else {
                    self.steps.extend(owed.iter().map(|_| Step::Mark("push")));
                    let is_news = pusher.badge.is_some() && pusher.badge != badge;
                    let pattern = json!({
                        "alerts": by("/room_id", owed.clone()),
                        "badge": badge.map_or(all([]), |badge| owed_if(is_news, badge.into())),
                    });
                    self[user].pushers.insert(key, Pusher { badge, owed: Vec::new(), ..pusher });
                    pattern
                };
                heard.insert(format!("{} {key}", user.name()), pattern);
            }
        }
        let bridge = self.owed_to_bridge();
        self.steps.push(Step::Heard { gateway: exactly(heard), bridge });
    }

    /// All that has notified the user since they joined each room, the newest first.
    pub(super) fn notifications(&mut self, user: Who, highlights: bool) {
        let mut listed = Vec::new();
        for (&number, room) in &self.rooms {
            for at in self.candidates(user, number, false).rev() {
                let verdicts = self.verdicts(user, number, at, at);
                let sorts = BTreeSet::from_iter(verdicts.iter().map(|it| (*it != Actions::Silent, it.highlights())));
                if sorts.len() > 1 {
                    return;
                }
                if let Some(actions) =
                    verdicts.first().filter(|it| **it != Actions::Silent && (!highlights || it.highlights()))
                {
                    let (event, read) = (room.log[at].pattern(), room.has_read(user, at));
                    let actions = if verdicts.len() == 1 { actions.json() } else { all([]) };
                    listed.push(json!({"room_id": room_id(number), "event": event, "read": read, "actions": actions}));
                }
            }
        }
        let ask =
            self.by(user, Open::Suspended, "GET /notifications").paged("notifications", ("next_token", "from"), 3);
        let ask = if highlights { ask.query("only", "highlight") } else { ask };
        let is_empty = listed.is_empty();
        self.ask("notifications", ask.gives(json!({"notifications": by("/room_id", listed)})));
        self.allowed &= !is_empty;
    }

    /// An outage loses nothing, but what is read meanwhile is never pushed. A push that always fails holds up no other.
    pub(super) fn outage(&mut self, user: Who, room: u8, reader: Who, how: Outage) {
        if !self.sending(user, room, "", self.rooms[&room].lets_speak(user)).is_allowed() {
            return;
        }
        self.steps.push(Step::Outside(Health::Down));
        self.say(user, room, Text::Lunch, reader);
        if how == Outage::Poison {
            let last = self.rooms[&room].log.last().filter(|_| !self[user].shadowed).and_then(|event| event.id.clone());
            self.steps.extend(last.map(Step::Poison).into_iter().chain([Step::Outside(Health::Poisoned)]));
            self.room(room).pushed = self.rooms[&room].log.len();
            (0..4).for_each(|_| self.say(user, room, Text::Tea, user));
            self.wait(2 * PAUSE_MS);
            self.hear();
        } else {
            self.wait(PAUSE_MS);
            if how == Outage::Read {
                self.read(reader, room, false);
            }
            self.say(user, room, Text::UserName, reader);
            self.wait(PAUSE_MS);
            if how == Outage::Restart {
                self.restart(reader.server(), false, self.registration.closed);
            }
        }
        self.steps.extend([Step::Outside(Health::Up), Step::Mark("push_outage")]);
        self.wait(PAUSE_MS);
    }
}
