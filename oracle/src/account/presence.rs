//! Presence. Each device makes a claim that lapses, and a user's status is the best that is live.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Model, Step, Subject, Who, people::Open, probe::Status, step::FORBIDDEN, time::Timer};

const BY_SYNC_MS: u64 = 30_000;
const BY_HAND_MS: u64 = 300_000;

#[derive(Default)]
pub(super) struct Presence {
    claims: BTreeMap<Option<u8>, Status>,
    message: Option<String>,
    /// It changed while the other server shared no room with the user, and so that server may have an old value.
    unheard: bool,
}

impl Presence {
    fn status(&self) -> Status {
        self.claims.values().copied().max().unwrap_or(Status::Offline)
    }
}

impl Model {
    fn change_presence(&mut self, user: Who, change: impl FnOnce(&mut Presence)) {
        let presence = &mut self[user].presence;
        let old = (presence.status(), presence.message.clone());
        change(presence);
        let (changed, claims) = (old != (presence.status(), presence.message.clone()), presence.claims.clone());
        self.clock
            .timers
            .retain(|timer, _| !matches!(timer, Timer::Claim(of, by) if *of == user && !claims.contains_key(by)));
        if !changed {
            return;
        }
        for &viewer in Who::ALL {
            if (viewer == user || self.share_a_room(viewer, user)) && self.knows_presence(viewer, user) {
                self[viewer].client.presence.insert(user);
                self.stale.insert(Subject::Sync(viewer));
            }
        }
        self[user].presence.unheard = !self.rooms.values().any(|room| room.has(user) && room.is_on(1 - user.server()));
        self.touch(Subject::Presence(user));
    }

    pub(super) fn set_presence(&mut self, user: Who, device: u8, status: Status, by_sync: bool) {
        let (timer, now_ms) = (Timer::Claim(user, Some(device)), self.clock.now_ms);
        if by_sync {
            let nothing = json!({"room": {"rooms": []}, "account_data": {"types": []}, "presence": {"types": []}});
            let ask = self.on(user, device, Open::Both, "GET /sync").query("filter", nothing);
            if self.ask("presence", ask.query("set_presence", json!(status).as_str().unwrap_or_default()))
                && status != Status::Offline
            {
                self.claim_by_sync(user, device, status, now_ms);
            }
            return;
        }
        let message = Some(self.serial()).filter(|serial| serial % 3 > 0).map(|serial| format!("busy {serial}"));
        let ask = self.on(user, device, Open::Suspended, format!("PUT /presence/{}/status", user.id()));
        if self.ask("presence", ask.with(json!({"presence": status, "status_msg": message}))) {
            self.clock.set(timer, BY_HAND_MS);
            self.change_presence(user, |it| (it.claims, it.message) = ([(Some(device), status)].into(), message));
        }
    }

    pub(super) fn claim_by_sync(&mut self, user: Who, device: u8, status: Status, now_ms: u64) {
        let timer = Timer::Claim(user, Some(device));
        let is_same = self[user].presence.claims.get(&Some(device)) == Some(&status);
        let until = self.clock.timers.get(&timer).copied().filter(|_| is_same).unwrap_or_default();
        self.clock.timers.insert(timer, until.max(now_ms + BY_SYNC_MS));
        self.change_presence(user, |presence| {
            presence.claims.remove(&None);
            presence.claims.insert(Some(device), status);
        });
    }

    pub(super) fn end_claim(&mut self, user: Who, device: Option<u8>) {
        self.change_presence(user, |presence| _ = presence.claims.remove(&device));
        self.steps.push(Step::Mark("presence_lapsed"));
    }

    /// After a restart, a user keeps their status for as long as a client may take to sync again.
    pub(super) fn forget_claims(&mut self, user: Who) {
        let status = Some(self[user].presence.status()).filter(|status| *status != Status::Offline);
        self.clock.set(Timer::Claim(user, None), BY_SYNC_MS);
        self.change_presence(user, |presence| {
            presence.claims = status.map(|status| (None, status)).into_iter().collect()
        });
    }

    /// A server that comes to share a room with users is told of those who are not offline.
    pub(super) fn introduce(&mut self, room: u8) {
        let room = &self.rooms[&room];
        for user in Vec::from_iter(room.joined().filter(|user| room.is_on(1 - user.server()))) {
            let presence = &mut self[user].presence;
            presence.unheard &= presence.status() == Status::Offline;
        }
    }

    fn knows_presence(&self, viewer: Who, user: Who) -> bool {
        viewer.server() == user.server() || !self[user].presence.unheard
    }

    fn presence_content(&self, viewer: Who, user: Who) -> Value {
        let presence = &self[user].presence;
        let content = json!({"presence": presence.status(), "status_msg": presence.message});
        if self.knows_presence(viewer, user) { content } else { json!({}) }
    }

    pub(super) fn presence_event(&self, viewer: Who, user: Who) -> Value {
        json!({"type": "m.presence", "sender": user.id(), "content": self.presence_content(viewer, user)})
    }

    pub(super) fn look_at_presence(&mut self, user: Who) {
        for viewer in user.onlookers() {
            let ask = self.by(viewer, Open::Suspended, format!("GET /presence/{}/status", user.id()));
            let ask = ask.needs(viewer == user || self.share_a_room(viewer, user), FORBIDDEN);
            self.ask("presence", ask.gives(self.presence_content(viewer, user)));
        }
    }
}
