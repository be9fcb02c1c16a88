//! The checks at the end of a run. They look only through the client and federation APIs.

mod delivery;
mod state;

use std::time::Duration;

use serde_json::Value;
use weft_actors::federation::Signer;

use crate::{
    client::{Reply, User},
    driver::{Stage, text},
    plan::Action,
    world::{server_name, signing_key},
};

/// How long after the last fault everything must have arrived.
const SETTLING: Duration = Duration::from_secs(90);

pub async fn all(stage: &Stage) -> anyhow::Result<()> {
    stage.rt.clock.sleep(SETTLING).await;
    delivery::check(stage).await?;
    // Servers soft-fail different events, so their states must agree only once later events have tied those in.
    for server in 0..stage.plan.servers {
        stage.act(stage.plan.steps.len(), server * 2, &Action::Say).await?;
        stage.rt.clock.sleep(SETTLING / 3 + Duration::from_secs(5)).await;
    }
    state::check(stage).await
}

/// Asks `server` in the name of its neighbour.
async fn audit(stage: &Stage, server: usize, path: &str) -> anyhow::Result<Reply> {
    let origin = (server + 1) % stage.plan.servers;
    let signer = Signer::parse(server_name(origin).try_into()?, &signing_key(&stage.plan, origin))?;
    stage.client.ask(&signer, server, path).await
}

/// Everything that `user` can page back to, newest first.
async fn timeline(stage: &Stage, user: &User) -> anyhow::Result<Vec<Value>> {
    let (mut events, mut from) = (Vec::new(), String::new());
    loop {
        let page = stage.client.get(user, &format!("/rooms/{}/messages?dir=b&limit=50{from}", stage.room)).await?;
        events.extend(page["chunk"].as_array().into_iter().flatten().cloned());
        let Ok(end) = text(&page["end"]) else { return Ok(events) };
        from = format!("&from={end}");
    }
}
