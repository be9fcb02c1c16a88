//! A user of the server or of another one, and what they can do to a room.

use std::{rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use http::Method;
use ruma::RoomVersionId;
use serde_json::{Value, json};
use weft_event::Signer;
use weft_sim::cluster::{Reply, User, encoded, items, text};
use weft_store::version;

use super::{
    ear::Ear,
    world::{Room, World},
};

pub const VERSION: RoomVersionId = RoomVersionId::V12;
/// Shorter than a long poll, so that a missed wake-up shows.
const PROMPTLY: Duration = Duration::from_secs(5);

pub enum Home {
    Local(User),
    Remote(Rc<Signer>),
}

pub struct Person {
    pub id: String,
    pub home: Home,
    pub ear: Rc<Ear>,
    world: Rc<World>,
}

pub fn message(body: &str) -> Value {
    json!({"type": "m.room.message", "content": {"msgtype": "m.text", "body": body}})
}

pub fn state(kind: &str, key: &str, content: Value) -> Value {
    json!({"type": kind, "state_key": key, "content": content})
}

fn sign(signer: &Signer, event: Value) -> Result<(String, Value)> {
    let pdu = signer.sign_new_event(serde_json::from_value(event)?, &version::rules(&VERSION)?)?;
    Ok((pdu.id.to_string(), serde_json::from_str(pdu.json.get())?))
}

impl Person {
    pub fn new(world: &Rc<World>, id: String, home: Home, ear: Rc<Ear>) -> Self {
        Self { id, home, ear, world: world.clone() }
    }

    /// `verb` is `join` or `leave`.
    pub async fn try_to(&self, verb: &str, room: &Room) -> Result<Reply> {
        let (client, id) = (self.world.client(), encoded(&room.id));
        let signer = match &self.home {
            Home::Local(user) => {
                return client.call(user, Method::POST, &format!("/rooms/{id}/{verb}"), &json!({})).await;
            }
            Home::Remote(signer) => signer,
        };
        let path = format!("/v1/make_{verb}/{id}/{}?ver={VERSION}", encoded(&self.id));
        let mut offer = client.ask(signer, 0, &path, &Value::Null).await?;
        // A server that is refused a template can write its own.
        let event = match offer.status {
            200 => offer.body["event"].take(),
            _ => self.pdu(room, room, state("m.room.member", &self.id, json!({"membership": verb}))).await?,
        };
        let (event_id, event) = sign(signer, event)?;
        client.ask(signer, 0, &format!("/v2/send_{verb}/{id}/{}", encoded(&event_id)), &event).await
    }

    pub async fn join(&self, room: &Room) -> Result<()> {
        self.try_to("join", room).await?.ok().map(drop)
    }

    /// Puts `event` at the true end of `room`, citing the sender's membership of `member_of`.
    async fn pdu(&self, room: &Room, member_of: &Room, mut event: Value) -> Result<Value> {
        let (here, there) = (room.read("state").await?, member_of.read("state").await?);
        let joins = event["content"]["membership"] == "join";
        let rules =
            |cited: &&Value| cited["type"] == "m.room.power_levels" || joins && cited["type"] == "m.room.join_rules";
        let auth =
            items(&here).iter().filter(rules).chain(items(&there).iter().filter(|cited| cited["state_key"] == self.id));
        event["auth_events"] = auth.map(|cited| cited["event_id"].clone()).collect();
        event["prev_events"] = json!([room.read("messages?dir=b&limit=1").await?["chunk"][0]["event_id"]]);
        (event["room_id"], event["sender"]) = (json!(room.id), json!(self.id));
        (event["depth"], event["origin_server_ts"]) = (json!(100 + self.world.serial()), json!(self.world.now_ms()));
        Ok(event)
    }

    async fn transact(&self, signer: &Signer, pdus: &[Value], edus: &[Value]) -> Result<Value> {
        let body =
            json!({"origin": signer.name(), "origin_server_ts": self.world.now_ms(), "pdus": pdus, "edus": edus});
        self.world.client().ask(signer, 0, &format!("/v1/send/{}", self.world.serial()), &body).await?.ok()
    }

    /// Sends an event, and gives its ID unless the server refuses it. A remote user claims the membership that they
    /// have in `member_of`.
    pub async fn try_send(&self, room: &Room, member_of: &Room, event: Value) -> Result<Option<String>> {
        match &self.home {
            Home::Local(user) => {
                let (id, kind) = (encoded(&room.id), text(&event["type"])?);
                let path = match event["state_key"].as_str() {
                    Some(key) => format!("/rooms/{id}/state/{kind}/{}", encoded(key)),
                    None => format!("/rooms/{id}/send/{kind}/{}", self.world.serial()),
                };
                let reply = self.world.client().call(user, Method::PUT, &path, &event["content"]).await?;
                Ok(text(&reply.body["event_id"]).ok())
            }
            Home::Remote(signer) => {
                let (id, pdu) = sign(signer, self.pdu(room, member_of, event).await?)?;
                let answer = self.transact(signer, &[pdu], &[]).await?;
                Ok((answer["pdus"][&id] == json!({})).then_some(id))
            }
        }
    }

    pub async fn send(&self, room: &Room, event: Value) -> Result<String> {
        self.try_send(room, room, event.clone()).await?.with_context(|| format!("{} could not send {event}", self.id))
    }

    pub async fn say(&self, room: &Room, body: &str) -> Result<String> {
        self.send(room, message(body)).await
    }

    /// Starts typing, and says that they have read `event`. A server is not told whether that was taken.
    pub async fn fidget(&self, room: &Room, event: &str) -> Result<()> {
        match &self.home {
            Home::Local(user) => {
                let (client, id) = (self.world.client(), encoded(&room.id));
                let typing = format!("/rooms/{id}/typing/{}", encoded(&self.id));
                client.call(user, Method::PUT, &typing, &json!({"typing": true, "timeout": 60_000})).await?;
                client
                    .call(user, Method::POST, &format!("/rooms/{id}/receipt/m.read/{}", encoded(event)), &json!({}))
                    .await?;
            }
            Home::Remote(signer) => {
                let read = json!({"m.read": {&self.id: {"event_ids": [event], "data": {"ts": self.world.now_ms()}}}});
                let edus = [
                    json!({"edu_type": "m.typing", "content": {"room_id": room.id, "user_id": self.id, "typing": true}}),
                    json!({"edu_type": "m.receipt", "content": {&room.id: read}}),
                ];
                self.transact(signer, &[], &edus).await?;
            }
        }
        Ok(())
    }

    pub async fn hears(&self, words: &str) -> Result<()> {
        self.hears_within(PROMPTLY, words).await
    }

    pub async fn hears_within(&self, limit: Duration, words: &str) -> Result<()> {
        let heard = self.world.cluster.within(limit, async || self.ear.heard().contains(words)).await;
        ensure!(heard, "{} did not hear {words:?} within {limit:?}, only:\n{}", self.id, self.ear.heard());
        Ok(())
    }

    /// Shows that the person's way works, by a new message in `own`, and that none of `secrets` has come by it.
    pub async fn hears_only(&self, own: &Room, secrets: &[&str]) -> Result<()> {
        self.world.cluster.sleep(PROMPTLY).await;
        let control = format!("control {}.", self.world.serial());
        own.host.say(own, &control).await?;
        self.hears(&control).await?;
        keeps(secrets, &format!("what {} heard", self.id), &self.ear.heard())
    }

    pub async fn asks(&self, room: &Room, event: &str) -> Result<String> {
        self.world.way.ask(&self.world, self, room, event).await
    }
}

/// Fails if `text` gives away one of `secrets`.
pub fn keeps(secrets: &[&str], what: &str, text: &str) -> Result<()> {
    for secret in secrets {
        let line = text.lines().find(|line| line.contains(secret));
        ensure!(line.is_none(), "{secret:?} is in {what}: {}", line.unwrap_or_default());
    }
    Ok(())
}
