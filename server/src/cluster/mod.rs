//! Several nodes as one server. They share a log and a lease, and each has a whole copy of the store.
//!
//! `node.rs` is the place to start reading, and `docs/internals/architecture.md` has the argument.

mod checkpoint;
mod desk;
mod errands;
mod follower;
mod front;
mod leader;
mod leave;
mod line;
mod link;
mod logged;
mod member;
mod node;
mod peers;
mod progress;
mod rates;
mod reads;
mod replica;
mod status;
mod term;

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;
use weft_actors::{Homeserver, Hs};
use weft_runtime::{Listener, Log, Runtime};
use weft_store::config::Config;

pub use self::{leave::leave, replica::batch_of};
use self::{
    member::Member,
    node::{Node, Role},
};
use crate::http::{self, fit_connections};

/// How long a node that is stopping waits for the writes that it has passed on.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
const DRAIN_GRACE: Duration = Duration::from_millis(50);

pub struct RunningNode {
    /// Where each of the config's listeners is bound.
    pub addresses: Vec<SocketAddr>,
    node: Arc<Node>,
    listeners: Vec<Arc<dyn Listener>>,
    failure: oneshot::Receiver<anyhow::Error>,
}

/// Starts a node. It listens at once, and serves as soon as the cluster has a leader.
pub async fn start(config: Config, rt: Runtime, log: Arc<dyn Log>) -> anyhow::Result<RunningNode> {
    let (bound, addresses) = crate::bind(&config, &rt).await?;
    let node = Node::new(Member::open(config, rt, log)?);
    let Member { rt, settings, config, .. } = &*node.member;
    let desk = rt.network.listen(settings.address, None).await;
    let desk = desk.with_context(|| format!("can't listen on {}", settings.address))?;
    rt.tasks.spawn(desk::serve(node.clone(), desk, &crate::MATRIX));
    fit_connections(&node.connections, config);
    let listeners = Vec::from_iter(bound.into_iter().map(|(listener, router, exposure)| {
        rt.tasks.spawn(http::serve(node.clone(), listener.clone(), router, exposure));
        listener
    }));
    let ((failed, failure), living, reporting) = (oneshot::channel(), node.clone(), node.clone());
    rt.tasks.spawn(async move { drop(failed.send(living.live().await)) });
    rt.tasks.spawn(async move { reporting.keep_reporting().await });
    Ok(RunningNode { addresses, node, listeners, failure })
}

impl RunningNode {
    /// Waits until the node finds that it can't be one of the cluster, and says why.
    pub async fn failure(&mut self) -> anyhow::Error {
        (&mut self.failure).await.unwrap_or_else(|_| anyhow!("the task that keeps this node in the cluster has died"))
    }

    /// A function that gives the node's homeserver while it has one, and whether that leads.
    pub fn observer(&self) -> impl Fn() -> Option<(Hs, bool)> + use<> {
        let node = Arc::downgrade(&self.node);
        move || {
            let role = node.upgrade()?.role();
            Some((role.gate()?.hs.clone(), matches!(role, Role::Leader(_))))
        }
    }

    /// Tries every listener, and gives the first failure.
    pub fn reload_certificates(&self) -> std::io::Result<()> {
        self.listeners.iter().map(|listener| listener.reload()).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Takes from `new` the limits, the lists and the bridges.
    pub async fn reload(&self, new: &Config) -> weft_store::Result<()> {
        let (config, role) = (&self.node.member.config, self.node.role());
        config.follow(new);
        fit_connections(&self.node.connections, config);
        role.gate().into_iter().for_each(|gate| gate.fit_pools());
        let Role::Leader(leading) = role else { return Ok(()) };
        leading.term.run(Homeserver::heed_config(&leading.gate.hs)).await.unwrap_or(Ok(()))
    }

    /// Stops listening, waits for the writes that are under way, and gives up the lease.
    pub async fn drain(self) {
        let Self { node, listeners, .. } = self;
        drop(listeners);
        node.stopping.send_replace(true);
        let clock = &node.member.rt.clock;
        let ended = async {
            while node.may_hold_lease.load(Ordering::SeqCst) || node.writes.load(Ordering::SeqCst) > 0 {
                clock.sleep(DRAIN_GRACE).await;
            }
        };
        if clock.timeout(DRAIN_LIMIT, ended).await.is_err() {
            tracing::warn!("some requests were still running, and are cut off");
        }
        node.report("stopped").await;
        clock.sleep(DRAIN_GRACE).await;
    }
}
