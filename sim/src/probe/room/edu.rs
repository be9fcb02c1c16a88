//! Receipts, typing, device changes and to-device messages: from users, from the rogue, and forged by the rogue.

use http::Method;
use serde_json::{Value, json};
use weft_oracle::model::Receipt;

use super::{HOMES, Lab, VISITOR, counting_back, peer::device_keys, plan::Who, site::OBSERVER};
use crate::{
    cluster::{Client, OUTSIDE, User, encoded, items, text},
    plan::Person,
};

/// A user, and whether the rogue speaks in their name.
type Voice = (Who, bool);

/// The user, if they speak for themselves through a client.
fn client_of((user, forged): Voice) -> Option<Person> {
    if let (Who::Person(person), false) = (user, forged) { Some(person) } else { None }
}

impl Lab {
    /// Has a client ask, or the rogue send `edu`. Says whether that counts.
    async fn signal(
        &self,
        voice: Voice,
        room: usize,
        request: (Method, String, Value),
        edu: Value,
    ) -> anyhow::Result<bool> {
        let (site, (method, path, body)) = (&self.sites[&room], request);
        let is_joined = site.model.is_joined(&voice.0.id());
        let Some(person) = client_of(voice) else {
            self.send_to(site.residents(), &[], &[edu]).await?;
            let counts = is_joined && site.model.admits(OUTSIDE) && matches!(voice.0, Who::Rogue(_));
            self.mark(if counts { "edu_taken" } else { "edu_dropped" });
            return Ok(counts);
        };
        let reply = self.call(person, method, &site.path(&path), &body).await?;
        let statuses: &[u16] = if is_joined {
            &[200]
        } else if site.is_away(&person.id()) {
            &[403, 404]
        } else {
            &[403]
        };
        self.expect_status("only members send receipts and type", statuses, &reply).map(|()| is_joined)
    }

    pub(super) async fn receipt(
        &mut self,
        voice: Voice,
        room: usize,
        back: u8,
        private: bool,
        threaded: bool,
    ) -> anyhow::Result<()> {
        let (site, user) = (&self.sites[&room], voice.0.id());
        let Some(place) = counting_back(&Vec::from_iter(site.common()), back) else { return Ok(()) };
        let (id, thread) = (&site.model.events[place].id, threaded.then(|| site.model.thread(place).to_owned()));
        let (kind, mut data) = (if private { "m.read.private" } else { "m.read" }, json!({"ts": self.now_ms()}));
        if threaded {
            data["thread_id"] = json!(thread);
        }
        let content = json!({&site.model.id: {kind: {&user: {"event_ids": [id], "data": data}}}});
        let request = (Method::POST, format!("/receipt/{kind}/{}", encoded(id)), data);
        let counts = self.signal(voice, room, request, json!({"edu_type": "m.receipt", "content": content})).await?;
        let (site, receipt) = (self.site(room), Receipt { user, kind: kind.to_owned(), thread });
        // Private receipts don't travel between servers.
        if counts && (!private || client_of(voice).is_some()) && site.model.mark_read(receipt.clone(), place) {
            site.visitors_receipts.insert(receipt);
        }
        Ok(())
    }

    /// A user types, and then says that they have stopped, or lets it time out.
    pub(super) async fn type_a_while(&mut self, voice: Voice, room: usize) -> anyhow::Result<()> {
        let (user, times_out) = (voice.0.id(), client_of(voice).is_some() && self.serial.is_multiple_of(3));
        for typing in [true, false] {
            let body = json!({"typing": typing, "timeout": if times_out { 2000 } else { 30_000 }});
            let content = json!({"room_id": self.sites[&room].model.id, "user_id": user, "typing": typing});
            let request = (Method::PUT, format!("/typing/{}", encoded(&user)), body);
            let edu = json!({"edu_type": "m.typing", "content": content});
            if times_out && !typing {
                self.cluster.sleep(std::time::Duration::from_secs(2)).await;
            } else if self.signal(voice, room, request, edu).await? && typing {
                self.site(room).typists.insert(user.clone());
            }
            if typing {
                self.judge_followers().await?;
                self.site(room).typists.clear();
            }
        }
        Ok(())
    }

    pub(super) async fn change_devices(&mut self, voice: Voice) -> anyhow::Result<()> {
        let (user, client) = (voice.0.id(), &self.cluster.client);
        let (known, is_true) =
            (self.devices.get(&user).copied().unwrap_or(0), !voice.1 || matches!(voice.0, Who::Rogue(_)));
        // Now and then the rogue skips a number, which says that an update was missed.
        let next = known + 1 + u64::from(self.serial.is_multiple_of(3));
        let (device, is_mate) = (next.to_string(), self.sites.values().any(|site| site.model.is_joined(&user)));
        if let Some(person) = client_of(voice) {
            let (first, identifier) = (&self.users[&person], json!({"type": "m.id.user", "user": user}));
            let login = json!({"type": "m.login.password", "identifier": identifier, "password": Client::PASSWORD, "device_id": device});
            let token = text(&client.post(first, "/login", &login).await?["access_token"])?;
            let keys = json!({"device_keys": device_keys(&user, &device)});
            client.post(&User { token, ..first.clone() }, "/keys/upload", &keys).await?;
        } else {
            self.peer.devices.borrow_mut().insert(user.clone(), next);
            let keys = device_keys(&user, &device);
            let content =
                json!({"user_id": user, "device_id": device, "stream_id": next, "prev_id": [next - 1], "keys": keys});
            self.send_to(0..=VISITOR, &[], &[json!({"edu_type": "m.device_list_update", "content": content})]).await?;
            self.mark(if is_true { "edu_taken" } else { "edu_dropped" });
        }
        self.devices.extend(is_true.then(|| (user.clone(), next)));
        self.rest().await?;
        if is_mate {
            let asker = &self.users[&Person::admin(self.serial as usize % HOMES)];
            let answer = client.post(asker, "/keys/query", &json!({"device_keys": {&user: []}})).await?;
            let expected = if is_true { device_keys(&user, &device) } else { Value::Null };
            let mut given = answer["device_keys"][&user][&device].clone();
            given.as_object_mut().map(|keys| keys.remove("unsigned"));
            self.expect_json("only a user's own server speaks for their devices", &expected, &given)?;
        }
        Ok(())
    }

    /// The rogue sends one to-device message twice, in the name of `user`.
    pub(super) async fn letter(&mut self, user: Who) -> anyhow::Result<()> {
        let reader = self.cluster.client.register(OBSERVER.server, &format!("reader{}", self.serial)).await?;
        let messages = json!({&reader.id: {Client::DEVICE: {}}});
        let content = json!({"sender": user.id(), "type": "org.example.letter", "message_id": self.serial.to_string(), "messages": messages});
        let edu = [json!({"edu_type": "m.direct_to_device", "content": content})];
        for _ in 0..2 {
            self.send_to([OBSERVER.server].into_iter(), &[], &edu).await?;
        }
        let inbox = self.cluster.client.get(&reader, "/sync").await?["to_device"]["events"].take();
        let senders = Value::from_iter(items(&inbox).iter().map(|letter| letter["sender"].clone()));
        let expected = Value::from_iter(matches!(user, Who::Rogue(_)).then(|| user.id()));
        self.expect_json("a to-device message arrives once, and only from its sender's server", &expected, &senders)
    }
}
