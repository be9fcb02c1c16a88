//! The rogue server as an honest one that runs on Synapse: it sends what the spec refuses and Synapse takes.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Stage, rogue::USER};
use crate::{cluster::items, plan::Oddity};

impl Stage {
    /// Sends an odd event to `server`, built on a message of that server's, and gives its ID.
    pub(super) async fn send_odd(&self, server: usize, room: usize, oddity: Oddity) -> anyhow::Result<String> {
        let on = self.basis(server, room, false).await?;
        let (version, serial, mut event) = (on.room.version, self.serial(), self.draft(&on, &on.base, 1, false)?);
        let held = |kind: &str| items(&on.before["pdus"]).iter().find(|event| event["type"] == kind);
        let levels = |user: String, level: Value| {
            let mut content = held("m.room.power_levels").context("there are no power levels")?["content"].clone();
            content["users"][user] = level;
            anyhow::Ok(("m.room.power_levels", Some(""), content))
        };
        let (kind, key, content) = match oddity {
            Oddity::MistypedUser => levels(format!("@guest{serial}:example.org,"), json!(10))?,
            Oddity::LooseLevel => {
                ensure!(version < 10, "this room's levels are integers");
                levels(format!("@guest{serial}:example.org"), if version < 6 { json!(10.5) } else { json!("10") })?
            }
            Oddity::NullProfile => {
                let auth = event["auth_events"].as_array_mut().context("a draft cites nothing")?;
                auth.extend(on.ids(held("m.room.join_rules"))?.into_iter().map(Value::from));
                ("m.room.member", Some(USER), json!({"membership": "join", "displayname": null, "avatar_url": null}))
            }
            Oddity::NullAllow => ("m.room.join_rules", Some(""), json!({"join_rule": "public", "allow": null})),
            Oddity::Float => {
                ensure!(version < 6, "this room's events hold no floats");
                (
                    "m.room.message",
                    None,
                    json!({"msgtype": "m.audio", "body": format!("odd {serial}"), "duration": 1.5}),
                )
            }
        };
        (event["type"], event["content"]) = (json!(kind), content);
        if let Some(key) = key {
            event["state_key"] = json!(key);
        }
        let (id, event) = self.rogue.sign(event, &on.rules)?;
        self.push_as_rogue(server, &event).await?;
        on.room.odd.borrow_mut().push((server, id.clone()));
        self.cluster.journal.mark("odd_event", 1);
        Ok(id)
    }
}
