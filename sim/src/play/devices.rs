//! What users do with devices: messages between them, one-time keys, and logging in and out.

use std::collections::BTreeMap;

use anyhow::Context;
use http::Method;
use serde_json::{Map, Value, json};

use super::{Stage, rooms::try_all};
use crate::{
    cluster::{Client, User, text},
    plan::{Person, Step},
};

const KEYS_PER_UPLOAD: usize = 3;

#[derive(Default)]
pub struct Ledger {
    /// To-device messages by their serial numbers, which give the order in which their sending began.
    pub letters: BTreeMap<u64, Letter>,
    /// Each one-time key that was handed out: its owner and ID.
    pub claimed: Vec<(Person, String)>,
    /// Each user's devices beside the first.
    spare: BTreeMap<Person, Vec<User>>,
}

pub struct Letter {
    pub from: Person,
    pub to: Person,
    /// Once it is acknowledged, a serial number that comes before that of everything sent later.
    pub acknowledged: Option<u64>,
}

/// The IDs of the devices of `user` in an answer from `/keys/query`, unless their server could not be asked.
pub fn device_keys(answer: &Value, user: &str) -> Option<Vec<String>> {
    let failed = answer["failures"].as_object().is_some_and(|servers| servers.keys().any(|name| user.ends_with(name)));
    (!failed).then(|| answer["device_keys"][user].as_object().into_iter().flat_map(Map::keys).cloned().collect())
}

impl Stage {
    pub(super) async fn publish_device(&self, user: &User, device: &str) -> anyhow::Result<()> {
        let keys = json!({
            "user_id": user.id,
            "device_id": device,
            "algorithms": ["m.olm.v1.curve25519-aes-sha2"],
            "keys": {format!("curve25519:{device}"): "identity", format!("ed25519:{device}"): "fingerprint"},
            "signatures": {&user.id: {format!("ed25519:{device}"): "signature"}},
        });
        self.insist(user, Method::POST, "/keys/upload", &json!({"device_keys": keys})).await.map(drop)
    }

    async fn write_to(&self, from: Person, to: Person) -> anyhow::Result<()> {
        let serial = self.serial();
        self.ledger.borrow_mut().letters.insert(serial, Letter { from, to, acknowledged: None });
        let body = json!({"messages": {to.id(): {Client::DEVICE: {"serial": serial}}}});
        self.insist(&self.users[&from], Method::PUT, &format!("/sendToDevice/org.example.letter/{serial}"), &body)
            .await?;
        self.ledger.borrow_mut().letters.insert(serial, Letter { from, to, acknowledged: Some(self.serial()) });
        self.cluster.journal.mark("to_device", 1);
        Ok(())
    }

    async fn claim(&self, user: Person, target: Person) -> anyhow::Result<()> {
        let body = json!({"one_time_keys": {target.id(): {Client::DEVICE: "signed_curve25519"}}});
        let answer = self.insist(&self.users[&user], Method::POST, "/keys/claim", &body).await?;
        for id in answer["one_time_keys"][target.id()][Client::DEVICE].as_object().into_iter().flat_map(Map::keys) {
            self.ledger.borrow_mut().claimed.push((target, id.clone()));
            self.cluster.journal.mark("key_claim", 1);
        }
        Ok(())
    }

    pub(super) async fn act_on_devices(&self, step: &Step) -> anyhow::Result<()> {
        let post = async |user: &User, path: &str, body| self.insist(user, Method::POST, path, &body).await;
        match *step {
            Step::ToDevice { user, target, times } => {
                for _ in 0..times {
                    self.write_to(user, target).await?;
                }
            }
            Step::ShareFile { user, target } => self.share_file(user, target).await?,
            Step::UploadKeys { user } => {
                let key = |serial| {
                    let signatures = json!({user.id(): {format!("ed25519:{}", Client::DEVICE): "signature"}});
                    (
                        format!("signed_curve25519:{serial}"),
                        json!({"key": format!("key {serial}"), "signatures": signatures}),
                    )
                };
                let keys: Map<_, _> = (0..KEYS_PER_UPLOAD).map(|_| key(self.serial())).collect();
                post(&self.users[&user], "/keys/upload", json!({"one_time_keys": keys})).await?;
            }
            Step::ClaimKey { user, target, times } => {
                drop(try_all((0..times).map(|_| self.claim(user, target))).await?)
            }
            Step::AddDevice { user } => {
                let (first, device) = (&self.users[&user], format!("SPARE{}", self.serial()));
                let identifier = json!({"type": "m.id.user", "user": first.id});
                let login = json!({"type": "m.login.password", "identifier": identifier, "password": Client::PASSWORD, "device_id": device});
                let spare =
                    User { token: text(&post(first, "/login", login).await?["access_token"])?, ..first.clone() };
                self.publish_device(&spare, &device).await?;
                self.ledger.borrow_mut().spare.entry(user).or_default().push(spare);
                self.cluster.journal.mark("device_change", 1);
            }
            Step::RemoveDevice { user } => {
                let spare = self.ledger.borrow_mut().spare.get_mut(&user).and_then(Vec::pop);
                post(&spare.context("there is no spare device")?, "/logout", json!({})).await?;
                self.cluster.journal.mark("device_change", 1);
            }
            _ => {}
        }
        Ok(())
    }
}
