//! Every acknowledged event is on every server, and no message is there twice.

use std::collections::BTreeSet;

use super::{audit, timeline};
use crate::{client::encoded, driver::Stage};

pub async fn check(stage: &Stage) -> anyhow::Result<()> {
    let acknowledged = stage.acknowledged.borrow().clone();
    for server in 0..stage.plan.servers {
        let events = timeline(stage, &stage.users[server * 2]).await?;
        let mut bodies = BTreeSet::new();
        for body in events.iter().filter_map(|event| event["content"]["body"].as_str()) {
            if !bodies.insert(body) {
                stage.journal.violation(format!("server {server} shows the message of step {body} twice"));
            }
        }
        for (sender, id) in &acknowledged {
            // A server that has seen a member lose their rights soft-fails what they sent meanwhile.
            let may_soft_fail = sender % 2 == 1 && sender / 2 != server;
            let arrived = events.iter().any(|event| event["event_id"] == **id)
                || may_soft_fail && audit(stage, server, &format!("/event/{}", encoded(id))).await?.status == 200;
            if !arrived {
                stage.journal.violation(format!("server {server} lacks {id}, which user {sender} was told was sent"));
            }
        }
    }
    Ok(())
}
