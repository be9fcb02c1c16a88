//! A misbehaving server. It joins rooms honestly, with no power, and then sends what the plan tells it to.

use std::{cell::RefCell, collections::BTreeMap, convert::Infallible, net::Ipv4Addr, rc::Rc};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use ruma::room_version_rules::RoomVersionRules;
use serde_json::{Value, json};
use weft_actors::federation::Signer;

use super::{Room, Stage};
use crate::{
    check::{self, event_id, rules},
    cluster::{OUTSIDE, PORT, derive, encoded, items},
    plan::Lie,
};

/// A field of all content that no user may ever be shown.
pub const FORGED: &str = "forged";
const USER: &str = "@mallory:rogue.test";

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

    fn sign(&self, event: Value, rules: &RoomVersionRules) -> anyhow::Result<(String, Value)> {
        let pdu = self.signer.sign_new_event(serde_json::from_value(event)?, rules)?;
        let (id, event): (_, Value) = (pdu.id.to_string(), serde_json::from_str(pdu.json.get())?);
        self.events.borrow_mut().insert(id.clone(), event.clone());
        Ok((id, event))
    }
}

impl Stage {
    pub(super) async fn serve_as_rogue(self: Rc<Self>) -> std::io::Result<()> {
        let listener = self.cluster.rt.network.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), None).await?;
        loop {
            let (stream, stage) = (listener.accept().await?.stream.await?, self.clone());
            tokio::task::spawn_local(async move {
                let service = service_fn(|request| async {
                    let (status, body) = match stage.answer_as_rogue(request).await {
                        Ok(body) => (200, body),
                        Err(error) => (404, json!({"errcode": "M_NOT_FOUND", "error": error.to_string()})),
                    };
                    let response = Response::builder().status(status).body(Full::new(Bytes::from(body.to_string())));
                    Ok::<_, Infallible>(response.unwrap_or_default())
                });
                http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
            });
        }
    }

    async fn answer_as_rogue(&self, request: Request<Incoming>) -> anyhow::Result<Value> {
        let uri = percent_decode_str(&request.uri().to_string()).decode_utf8()?.into_owned();
        let body: Value = serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default();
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

    /// Sends a lie to `server`, built on a message of that server's admin. Gives the ID of the event that it pushed.
    pub(super) async fn forge(&self, server: usize, room: usize, lie: Lie) -> anyhow::Result<String> {
        let room = self.room(room)?;
        ensure!(self.world.rogue && room.number < self.world.rooms.len(), "the rogue is not in that room");
        let base = {
            let sent = room.sent.borrow();
            let fresh =
                sent.iter().rfind(|sent| sent.is_message && sent.by.server == server && lie != Lie::StaleParents);
            fresh.or(sent.first()).context("there is nothing to build on")?.id.clone()
        };
        let (rules, at) = (rules(room.version)?, format!("{}?event_id={}", encoded(&room.id), encoded(&base)));
        let parent = self.ask_as_rogue(server, &format!("/v1/event/{}", encoded(&base)), Value::Null).await?;
        let before = self.ask_as_rogue(server, &format!("/v1/state/{at}"), Value::Null).await?;
        let ids =
            |events: &[Value]| events.iter().map(|event| event_id(event, &rules)).collect::<anyhow::Result<Vec<_>>>();
        let authorises = |event: &&Value| {
            event["type"] == "m.room.power_levels"
                || event["type"] == "m.room.create" && room.version < 12
                || event["state_key"] == USER
        };
        let auth = ids(&items(&before["pdus"]).iter().filter(authorises).cloned().collect::<Vec<_>>())?;
        let depth = parent["pdus"][0]["depth"].as_u64().context("an event has no depth")?;
        let draft = |parent: &str, above: u64, forged: bool| {
            let content =
                json!({"msgtype": "m.text", if forged { FORGED } else { "body" }: format!("rogue {}", self.serial())});
            json!({
                "type": "m.room.message", "room_id": room.id, "sender": USER, "content": content, "depth": depth + above,
                "origin_server_ts": self.cluster.rt.clock.now_ms(), "prev_events": [parent], "auth_events": auth,
            })
        };
        let sign = |event| self.rogue.sign(event, &rules);
        let forbidden = || {
            // Whatever the power levels are, a state key that is a user ID is for that user alone.
            let mut event = draft(&base, 1, true);
            (event["type"], event["state_key"]) = (json!("org.example.note"), json!(room.anchors[0].id()));
            sign(event)
        };
        let (mark, (id, event)) = match lie {
            Lie::StaleParents => ("forged_stale_parents", sign(draft(&base, 1, false))?),
            Lie::ForbiddenEvent => ("forged_forbidden_event", forbidden()?),
            Lie::BadSignature => {
                let (id, mut event) = sign(draft(&base, 1, true))?;
                event["signatures"] = sign(draft(&base, 1, true))?.1["signatures"].take();
                ("forged_bad_signature", (id, event))
            }
            Lie::AlteredContent => {
                let (id, mut event) = sign(draft(&base, 1, false))?;
                event["content"][FORGED] = json!("after signing");
                ("forged_altered_content", (id, event))
            }
            Lie::FalseState => {
                let (hidden, _) = sign(draft(&base, 1, false))?;
                let (shown, shown_event) = sign(draft(&hidden, 2, false))?;
                let pushed = sign(draft(&shown, 3, false))?;
                let state = [ids(items(&before["pdus"]))?, vec![forbidden()?.0]].concat();
                let claim = json!({"pdu_ids": state, "auth_chain_ids": ids(items(&before["auth_chain"]))?});
                self.rogue.answers.borrow_mut().extend([
                    (hidden, claim),
                    (shown, json!({"events": []})),
                    (pushed.0.clone(), json!({"events": [shown_event]})),
                ]);
                ("forged_false_state", pushed)
            }
        };
        let transaction =
            json!({"origin": OUTSIDE, "origin_server_ts": self.cluster.rt.clock.now_ms(), "pdus": [event]});
        self.ask_as_rogue(server, &format!("/v1/send/{}", self.serial()), transaction).await?;
        self.cluster.journal.mark(mark, 1);
        Ok(id)
    }
}
