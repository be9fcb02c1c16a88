//! Going back to one machine.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use weft_runtime::{Log, Place, Runtime};
use weft_store::config::Config;

use super::member::{LEASE, Member, PATIENTLY, POLL};

/// Brings a stopped node's store up to date, deletes the cluster from the log, and frees the store of it.
pub async fn leave(config: Config, rt: Runtime, log: Arc<dyn Log>) -> anyhow::Result<()> {
    let member = Member::open(config, rt, log)?;
    let cluster = member.replica.member().context("this store is in no cluster")?.cluster;
    // The lease of a leader that was killed has yet to run out.
    let deadline = member.rt.clock.uptime() + LEASE + Duration::from_secs(1);
    let head = loop {
        let head = member.head().await?.filter(|head| head.cluster == cluster);
        if head.is_none() && member.replica.at() == Some(Place::default()) {
            // It never got as far as founding one.
            return member.replica.change(member.replica.member(), Vec::new(), None).await;
        }
        let head = head.context("the database does not have this store's cluster; if its log is lost, add --force")?;
        match &head.leader {
            None => break head,
            Some(leader) if member.rt.clock.uptime() > deadline => bail!("{leader} still leads; stop every node first"),
            Some(_) => member.rt.clock.sleep(POLL).await,
        }
    };
    while member.advance(head.last).await.context("run this on the node that led last")?.is_some() {}
    member.replica.sync().await?;
    let epoch = member.bid(&head, LEASE).await?.context("another node has taken the lease; stop every node first")?;
    ensure!(member.within(PATIENTLY, member.log.dissolve(epoch)).await?, "another node leads; stop every node first");
    member.replica.change(member.replica.member(), Vec::new(), None).await
}
