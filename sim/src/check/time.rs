//! No client sees time run backwards: whatever one node has acknowledged or shown, every node shows from then on.

use std::{cell::RefCell, collections::BTreeMap};

use http::Method;
use serde_json::{Value, json};
use weft_store::{db::Position, token::SyncToken};

use crate::{
    Checker, Journal,
    cluster::{Cluster, Reply},
};

/// The latest position that each server has given to any client.
#[derive(Default)]
pub struct Positions(RefCell<BTreeMap<usize, Position>>);

impl Positions {
    pub fn latest(&self, server: usize) -> Position {
        self.0.borrow().get(&server).copied().unwrap_or_default()
    }

    /// `before` is what was latest when the request was sent.
    pub fn of_reply(&self, journal: &Journal, server: usize, before: Position, path: &str, reply: &Reply) {
        let token =
            reply.body["next_batch"].as_str().or(reply.body["pos"].as_str()).filter(|_| path.ends_with("/sync"));
        let Some(SyncToken(position)) = token.and_then(|token| token.parse().ok()) else { return };
        if position < before {
            let message =
                format!("hs{server} syncs a client to {}, after it has synced one to {}", position.0, before.0);
            journal.violation(Checker::Time.says(message).on(server));
        }
        let latest = position.max(self.latest(server));
        self.0.borrow_mut().insert(server, latest);
    }
}

/// A new user signs up, writes and logs out, and looks after each. A request that fails proves nothing, and ends this.
pub async fn echo(cluster: &Cluster, server: usize, name: &str) -> anyhow::Result<()> {
    let (client, user) = (&cluster.client, cluster.client.register(server, name).await?);
    let expect = async |path: &str, status: u16, after: &str| {
        let reply = client.call(&user, Method::GET, path, &Value::Null).await?;
        anyhow::ensure!(reply.status < 500, "hs{server} answered {}", reply.status);
        if reply.status != status {
            let message = format!("hs{server} answers {path} with {}, after it has acknowledged {after}", reply.status);
            cluster.journal.violation(Checker::Time.says(message).on(server));
        }
        cluster.journal.mark("echo", 1);
        Ok(())
    };
    expect("/account/whoami", 200, "the sign-up").await?;
    let path = format!("/user/{}/account_data/org.example.echo", user.id);
    client.call(&user, Method::PUT, &path, &json!({"echo": true})).await?.ok()?;
    expect(&path, 200, "the write").await?;
    client.post(&user, "/logout", &json!({})).await?;
    expect("/account/whoami", 401, "the logout").await
}
