//! A session whose end was acknowledged never works again, any other still refreshes, and mail that was promised comes.

use std::time::Duration;

use http::Method;
use serde_json::Value;

use crate::{
    Checker,
    cluster::{Cluster, User},
    play::{Stage, sign_in::Session},
};

/// A server waits up to a minute before it tries the mail server again.
const MAIL_PATIENCE: Duration = Duration::from_secs(150);

pub async fn stays_ended(cluster: &Cluster, session: &Session) -> anyhow::Result<()> {
    let (server, says) =
        (session.server, |what| cluster.journal.violation(Checker::Sessions.says(what).on(session.server)));
    if session.refreshed(cluster).await?.is_some() {
        says("a session that was ended is given new tokens");
    }
    let user = User { server, id: String::new(), token: session.access.clone() };
    let reply = cluster.client.call(&user, Method::GET, "/account/whoami", &Value::Null).await?;
    if reply.status == 200 || reply.body["soft_logout"] == true {
        says("the access token of a session that was ended is still known");
    }
    Ok(())
}

pub async fn check(stage: &Stage) -> anyhow::Result<()> {
    let (cluster, ledger) = (&stage.cluster, &stage.sign_ins);
    for session in ledger.ended.take().into_iter().filter(|session| !cluster.is_dead(session.server)) {
        stays_ended(cluster, &session).await?;
    }
    for session in ledger.living.take().into_iter().filter(|session| !cluster.is_dead(session.server)) {
        if session.refreshed(cluster).await?.is_none() {
            cluster
                .journal
                .violation(Checker::Sessions.says("a session that nobody ended can't be refreshed").on(session.server));
        }
    }
    for (server, address) in ledger.promised.take().into_iter().filter(|(server, _)| !cluster.is_dead(*server)) {
        if !cluster.within(MAIL_PATIENCE, async || ledger.inboxes.borrow().contains_key(&address)).await {
            cluster.journal.violation(
                Checker::Sessions.says(format!("the mail that was promised to {address} never came")).on(server),
            );
        }
    }
    Ok(())
}
