//! The rogue as a server that others can ask. It answers truly, so that they can judge whatever it pushes.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
};

use anyhow::Context;
use http::StatusCode;
use serde_json::{Value, json};
use weft_event::Signer;
use weft_oracle::cited_ids;

use crate::{
    check,
    cluster::{Cluster, OUTSIDE, derive, items, serve, text},
    pdu,
};

const DAY_MS: u64 = 24 * 3600 * 1000;

pub struct Peer {
    pub signer: Signer,
    /// A key that it publishes as expired at `expiry_ms`.
    pub old: Signer,
    pub expiry_ms: u64,
    /// A key that it does not publish.
    pub unknown: Signer,
    pub policy: Signer,
    /// Every event of every room, by ID.
    pub shelf: RefCell<BTreeMap<String, Value>>,
    /// The IDs of the events that it was sent.
    pub received: RefCell<BTreeSet<String>>,
    /// The version of each room, by its ID.
    pub versions: RefCell<BTreeMap<String, u32>>,
    /// Each of its users has one device, which is named after this number.
    pub devices: RefCell<BTreeMap<String, u64>>,
    /// Whether it refuses every transaction that holds an event with a `bone`.
    pub is_choking: Cell<bool>,
    transactions: Cell<u64>,
}

pub fn device_keys(user: &str, device: &str) -> Value {
    let key = format!("ed25519:{device}");
    let (keys, signatures) = (json!({&key: "fingerprint"}), json!({user: {&key: "signature"}}));
    json!({"user_id": user, "device_id": device, "algorithms": ["m.olm.v1"], "keys": keys, "signatures": signatures})
}

impl Peer {
    pub fn start(cluster: &Rc<Cluster>, seed: u64) -> anyhow::Result<Rc<Self>> {
        let key = |name| anyhow::Ok(Signer::new(OUTSIDE.try_into()?, name, &derive(seed, name))?);
        let (signer, old, unknown, policy) = (key("rogue")?, key("old")?, key("unknown")?, key("policy_server")?);
        let (shelf, received, versions, devices, is_choking, transactions) = Default::default();
        let expiry_ms = cluster.rt.clock.now_ms() - DAY_MS;
        let peer = Rc::new(Self {
            signer,
            old,
            expiry_ms,
            unknown,
            policy,
            shelf,
            received,
            versions,
            devices,
            is_choking,
            transactions,
        });
        let (this, shared) = (peer.clone(), cluster.clone());
        tokio::task::spawn_local(serve(cluster.rt.clone(), move |uri, body| this.answer(&shared, uri, body)));
        Ok(peer)
    }

    /// The path and the body of a new transaction.
    pub fn transaction(&self, pdus: &[Value], edus: &[Value]) -> (String, Value) {
        self.transactions.update(|count| count + 1);
        let body = json!({"origin": OUTSIDE, "origin_server_ts": 0, "pdus": pdus, "edus": edus});
        (format!("/v1/send/{}", self.transactions.get()), body)
    }

    /// What `from` lead to through `field`, the nearest first, and not past `known`.
    fn behind(&self, from: &[Value], field: &str, known: &[Value]) -> Vec<Value> {
        let shelf = self.shelf.borrow();
        let cited = |id: &str| shelf.get(id).into_iter().flat_map(|pdu| cited_ids(&pdu[field]));
        let (mut queue, mut seen, mut found) =
            (VecDeque::from_iter(from.iter().filter_map(Value::as_str).flat_map(cited)), Vec::new(), Vec::new());
        while let Some(id) = queue.pop_front() {
            if !known.contains(&json!(id)) && !seen.contains(&id) {
                seen.push(id);
                queue.extend(cited(id));
                found.extend(shelf.get(id).cloned());
            }
        }
        found
    }

    fn answer(&self, cluster: &Cluster, uri: &str, mut body: Value) -> anyhow::Result<Value> {
        if uri.starts_with("/_matrix/key/v2/server") {
            let mut keys = serde_json::from_value(json!({
                "server_name": OUTSIDE,
                "valid_until_ts": cluster.rt.clock.now_ms() + DAY_MS,
                "verify_keys": {self.signer.key_id(): {"key": self.signer.public_key()}},
                "old_verify_keys": {self.old.key_id(): {"key": self.old.public_key(), "expired_ts": self.expiry_ms}},
            }))?;
            self.signer.sign_json(&mut keys)?;
            return Ok(json!(keys));
        }
        let rules =
            |event: &Value| pdu::rules(*self.versions.borrow().get(&text(&event["room_id"])?).context("no such room")?);
        match Vec::from_iter(uri.splitn(7, '/').skip(4))[..] {
            ["send", ..] => {
                check::health::of_transaction(&cluster.journal, &body);
                if self.is_choking.get() && items(&body["pdus"]).iter().any(|event| event["content"]["bone"] == true) {
                    return Err(anyhow::Error::msg(StatusCode::BAD_REQUEST));
                }
                for event in items(&body["pdus"]) {
                    self.received.borrow_mut().insert(pdu::event_id(event, &rules(event)?)?);
                }
                Ok(json!({"pdus": {}}))
            }
            ["sign"] if body["content"]["msgtype"] == "m.notice" => Ok(json!({})),
            ["sign"] => pdu::signatures(&body, &self.policy, &rules(&body)?),
            ["invite", ..] => {
                let signatures = pdu::signatures(&body["event"], &self.signer, &rules(&body["event"])?)?;
                body["event"]["signatures"][OUTSIDE][self.signer.key_id()] =
                    signatures[OUTSIDE][self.signer.key_id()].clone();
                Ok(json!({"event": body["event"]}))
            }
            ["get_missing_events", _] => {
                let mut events =
                    self.behind(items(&body["latest_events"]), "prev_events", items(&body["earliest_events"]));
                events.truncate(body["limit"].as_u64().unwrap_or(10).min(20) as usize);
                Ok(json!({"events": events}))
            }
            ["event_auth", _, id] => Ok(json!({"auth_chain": self.behind(&[json!(id)], "auth_events", &[])})),
            ["user", "devices", user] => {
                let stream = self.devices.borrow().get(user).copied().unwrap_or(0);
                let device = json!({"device_id": stream.to_string(), "keys": device_keys(user, &stream.to_string())});
                Ok(json!({"user_id": user, "stream_id": stream, "devices": [device]}))
            }
            _ => anyhow::bail!("The rogue won't say."),
        }
    }
}
