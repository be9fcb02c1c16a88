//! A misbehaving server. It joins rooms honestly, and then sends what the plan tells it to.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::{Context, ensure};
use ruma::room_version_rules::RoomVersionRules;
use serde_json::{Value, json};
use weft_event::Signer;

use super::{Room, Stage};
use crate::{
    check,
    cluster::{OUTSIDE, derive, encoded, items, serve},
    pdu::{self, event_id, rules},
    plan::Lie,
};

/// A field of all content that no user may ever be shown.
pub const FORGED: &str = "forged";
pub(super) const USER: &str = "@mallory:rogue.test";
/// How long after the far side of a gap an event from inside it is sent.
const LATENESS: Duration = Duration::from_secs(2);

pub struct Rogue {
    pub signer: Signer,
    /// Its events by ID, as it signed them.
    pub events: RefCell<BTreeMap<String, Value>>,
    /// What it answers, by the end of the path and query, or for missing events by the event that they lead to.
    answers: RefCell<BTreeMap<String, Value>>,
}

impl Rogue {
    pub(super) fn new(seed: u64) -> anyhow::Result<Self> {
        let signer = Signer::new(OUTSIDE.try_into()?, "rogue", &derive(seed, "rogue"))?;
        Ok(Self { signer, events: RefCell::default(), answers: RefCell::default() })
    }

    pub(super) fn sign(&self, event: Value, rules: &RoomVersionRules) -> anyhow::Result<(String, Value)> {
        let event = pdu::sign(event, &self.signer, rules)?;
        let id = event_id(&event, rules)?;
        self.events.borrow_mut().insert(id.clone(), event.clone());
        Ok((id, event))
    }
}

/// A message for the rogue to build on.
pub(super) struct Basis {
    pub room: Rc<Room>,
    pub rules: RoomVersionRules,
    pub base: String,
    depth: u64,
    /// The answer of `/state` at it.
    pub before: Value,
}

impl Basis {
    pub fn ids<'a>(&self, events: impl IntoIterator<Item = &'a Value>) -> anyhow::Result<Vec<String>> {
        events.into_iter().map(|event| event_id(event, &self.rules)).collect()
    }
}

impl Stage {
    pub(super) async fn serve_as_rogue(self: Rc<Self>) -> std::io::Result<()> {
        serve(self.cluster.rt.clone(), move |uri, body| self.answer_as_rogue(uri, body)).await
    }

    fn answer_as_rogue(&self, uri: &str, body: Value) -> anyhow::Result<Value> {
        let (now_ms, answers) = (self.cluster.rt.clock.now_ms(), self.rogue.answers.borrow());
        if uri.starts_with("/_matrix/key/v2/server") {
            return Ok(json!(self.rogue.signer.published(now_ms)?));
        }
        let answer = match uri.strip_prefix("/_matrix/federation/v1/").and_then(|rest| rest.split_once('/')) {
            Some(("send", _)) => {
                check::health::of_transaction(&self.cluster.journal, &body);
                Some(json!({"pdus": {}}))
            }
            Some(("event", id)) => {
                let event = self.rogue.events.borrow().get(id).cloned();
                event.map(|event| json!({"origin": OUTSIDE, "origin_server_ts": now_ms, "pdus": [event]}))
            }
            Some(("get_missing_events", _)) => {
                body["latest_events"][0].as_str().and_then(|id| answers.get(id).cloned())
            }
            Some(("state_ids", rest)) => rest.split_once("event_id=").and_then(|(_, id)| answers.get(id).cloned()),
            Some(("backfill", rest)) => {
                let mut from = rest.split(['?', '&']).filter_map(|field| field.strip_prefix("v="));
                let events = from.find_map(|id| answers.get(&format!("backfill {id}")));
                events.map(|events| json!({"origin": OUTSIDE, "origin_server_ts": now_ms, "pdus": events}))
            }
            _ => None,
        };
        answer.context("The rogue won't say.")
    }

    async fn ask_as_rogue(&self, server: usize, path: &str, body: Value) -> anyhow::Result<Value> {
        self.cluster.client.ask(&self.rogue.signer, server, path, &body).await?.ok()
    }

    pub(super) async fn join_as_rogue(&self, room: &Room) -> anyhow::Result<()> {
        let path = format!("/v1/make_join/{}/{}?ver={}", encoded(&room.id), encoded(USER), room.version);
        let template = self.ask_as_rogue(0, &path, Value::Null).await?["event"].take();
        let (id, join) = self.rogue.sign(template, &rules(room.version)?)?;
        self.ask_as_rogue(0, &format!("/v2/send_join/{}/{}", encoded(&room.id), encoded(&id)), join).await.map(drop)
    }

    /// Reads what `server` has around the latest message that it sent to `room`, or around the first of all if `stale`.
    pub(super) async fn basis(&self, server: usize, room: usize, stale: bool) -> anyhow::Result<Basis> {
        let room = self.room(room)?;
        ensure!(self.world.rogue && room.number < self.world.rooms.len(), "the rogue is not in that room");
        let base = {
            let sent = room.sent.borrow();
            let fresh = sent.iter().rfind(|sent| sent.is_message && sent.by.server == server && !stale);
            fresh.or(sent.first()).context("there is nothing to build on")?.id.clone()
        };
        let at = format!("{}?event_id={}", encoded(&room.id), encoded(&base));
        let parent = self.ask_as_rogue(server, &format!("/v1/event/{}", encoded(&base)), Value::Null).await?;
        let before = self.ask_as_rogue(server, &format!("/v1/state/{at}"), Value::Null).await?;
        let depth = parent["pdus"][0]["depth"].as_u64().context("an event has no depth")?;
        Ok(Basis { rules: rules(room.version)?, room, base, depth, before })
    }

    /// A message by the rogue's user, `above` deeper than the base.
    pub(super) fn draft(&self, on: &Basis, parent: &str, above: u64, forged: bool) -> anyhow::Result<Value> {
        let authorises = |event: &&Value| {
            event["type"] == "m.room.power_levels"
                || event["type"] == "m.room.create" && on.room.version < 12
                || event["state_key"] == USER
        };
        let auth = on.ids(items(&on.before["pdus"]).iter().filter(authorises))?;
        let content =
            json!({"msgtype": "m.text", if forged { FORGED } else { "body" }: format!("rogue {}", self.serial())});
        Ok(json!({
            "type": "m.room.message", "room_id": on.room.id, "sender": USER, "content": content, "depth": on.depth + above,
            "origin_server_ts": self.cluster.rt.clock.now_ms(), "prev_events": [parent], "auth_events": auth,
        }))
    }

    pub(super) async fn push_as_rogue(&self, server: usize, event: &Value) -> anyhow::Result<Value> {
        let transaction =
            json!({"origin": OUTSIDE, "origin_server_ts": self.cluster.rt.clock.now_ms(), "pdus": [event]});
        self.ask_as_rogue(server, &format!("/v1/send/{}", self.serial()), transaction).await
    }

    /// Two messages after `hidden`, of which the second is to be pushed. The rogue will give the first, and then only its
    /// word for the state before `hidden`: that of the base, with `added`.
    fn beyond_gap(&self, on: &Basis, hidden: &str, above: u64, added: String) -> anyhow::Result<(String, Value)> {
        let (shown, shown_event) = self.rogue.sign(self.draft(on, hidden, above, false)?, &on.rules)?;
        let pushed = self.rogue.sign(self.draft(on, &shown, above + 1, false)?, &on.rules)?;
        let state = [on.ids(items(&on.before["pdus"]))?, vec![added]].concat();
        let claim = json!({"pdu_ids": state, "auth_chain_ids": on.ids(items(&on.before["auth_chain"]))?});
        self.rogue.answers.borrow_mut().extend([
            (hidden.to_owned(), claim),
            (shown, json!({"events": []})),
            (pushed.0.clone(), json!({"events": [shown_event]})),
        ]);
        Ok(pushed)
    }

    /// Sends a lie to `server`, built on a message of that server's. Gives the ID of the event that it pushed last.
    pub(super) async fn forge(&self, server: usize, room: usize, lie: Lie) -> anyhow::Result<String> {
        let on = self.basis(server, room, lie == Lie::StaleParents).await?;
        let sign = |event| self.rogue.sign(event, &on.rules);
        let message = |forged| sign(self.draft(&on, &on.base, 1, forged)?);
        let forbidden = || {
            // Whatever the power levels are, a state key that is a user ID is for that user alone.
            let mut event = self.draft(&on, &on.base, 1, true)?;
            (event["type"], event["state_key"]) = (json!("org.example.note"), json!(on.room.anchors[0].id()));
            sign(event)
        };
        let (mark, (id, event)) = match lie {
            Lie::StaleParents => ("forged_stale_parents", message(false)?),
            Lie::ForbiddenEvent => ("forged_forbidden_event", forbidden()?),
            Lie::BadSignature => {
                let (id, mut event) = message(true)?;
                event["signatures"] = message(true)?.1["signatures"].take();
                ("forged_bad_signature", (id, event))
            }
            Lie::AlteredContent => {
                let (id, mut event) = message(false)?;
                event["content"][FORGED] = json!("after signing");
                ("forged_altered_content", (id, event))
            }
            Lie::FalseState => ("forged_false_state", self.beyond_gap(&on, &message(false)?.0, 2, forbidden()?.0)?),
            Lie::Latecomer => {
                ensure!(self.world.mighty_rogue, "the rogue has no power");
                let (slot, now_ms) = (self.serial().to_string(), self.cluster.rt.clock.now_ms());
                // The second write has the earlier time, so a merge of the two would bring the first back.
                let write = |parent: &str, above: u64| {
                    let mut event = self.draft(&on, parent, above, false)?;
                    (event["type"], event["state_key"]) = (json!("org.example.late"), json!(slot));
                    event["origin_server_ts"] = json!(now_ms - above);
                    sign(event)
                };
                let late = write(&on.base, 1)?;
                let (hidden, hidden_event) = write(&late.0, 2)?;
                self.rogue.answers.borrow_mut().insert(format!("backfill {hidden}"), json!([hidden_event, late.1]));
                self.push_as_rogue(server, &self.beyond_gap(&on, &hidden, 3, late.0.clone())?.1).await?;
                self.cluster.sleep(LATENESS).await;
                ("forged_latecomer", late)
            }
        };
        self.push_as_rogue(server, &event).await?;
        self.cluster.journal.mark(mark, 1);
        Ok(id)
    }
}
