//! A node's life: it founds or joins the cluster, follows whoever has the lease, and bids for it when nobody has.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use futures_util::{FutureExt, future::select};
use parking_lot::Mutex;
use tokio::sync::watch;
use weft_actors::migrations::FORMAT;
use weft_runtime::{Head, Place};
use weft_store::{cluster::Membership, limits::Pool};

use super::{
    follower::Following,
    leader::{self, Leading},
    line::LONGEST_WAIT,
    link::Link,
    member::{BRIEFLY, LEASE, Member, POLL},
    peers::{ISOLATED, Peers, UNHEARD},
    term::{Ending, Term},
};
use crate::http::Gate;

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How long a leader that is stopping waits for its writes. The whole cluster waits with it.
const HANDOVER: Duration = Duration::from_secs(1);

/// Trying again would not help, so the process ends.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fatal(String);

#[derive(Clone)]
pub enum Role {
    /// It has known no leader since this uptime.
    Seeking(Duration),
    Leader(Arc<Leading>),
    Follower(Arc<Following>),
}

impl Role {
    pub fn gate(&self) -> Option<Arc<Gate>> {
        match self {
            Self::Seeking(_) => None,
            Self::Leader(leading) => Some(leading.gate.clone()),
            Self::Follower(following) => following.reading().map(|reading| reading.gate),
        }
    }
}

pub struct Node {
    pub member: Arc<Member>,
    pub role: watch::Sender<Role>,
    pub stopping: watch::Sender<bool>,
    /// From before it asks for the lease until it has given it up.
    pub may_hold_lease: AtomicBool,
    pub connections: Arc<Pool>,
    /// Clients' writes that are under way.
    pub writes: AtomicUsize,
    pub peers: Peers,
    /// The uptime at which the last request came, from a client, a balancer or a node.
    visited: Mutex<Duration>,
}

impl Node {
    pub const ROLES: [&str; 6] = ["leader", "follower", UNHEARD, ISOLATED, "copying", "seeking"];

    pub fn new(member: Arc<Member>) -> Arc<Self> {
        Arc::new(Self {
            role: watch::Sender::new(Role::Seeking(member.rt.clock.uptime())),
            stopping: watch::Sender::new(false),
            may_hold_lease: false.into(),
            connections: Pool::new("connections", 0, None),
            writes: 0.into(),
            peers: Peers::default(),
            visited: Mutex::default(),
            member,
        })
    }

    pub fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    pub fn role_name(&self) -> &'static str {
        match self.role() {
            Role::Leader(_) => "leader",
            Role::Follower(_) if self.member.replica.at().is_none() => "copying",
            Role::Follower(following) => match following.line.unheard_since() {
                Some(since) if *self.visited.lock() >= since => UNHEARD,
                Some(_) => ISOLATED,
                None => "follower",
            },
            Role::Seeking(_) => "seeking",
        }
    }

    pub fn note_visit(&self) {
        *self.visited.lock() = self.member.rt.clock.uptime();
    }

    fn seek(&self) {
        if !matches!(self.role(), Role::Seeking(_)) {
            self.role.send_replace(Role::Seeking(self.member.rt.clock.uptime()));
        }
    }

    /// Returns why this node can't be one of the cluster.
    pub async fn live(&self) -> anyhow::Error {
        loop {
            match self.step().await {
                Ok(()) => {}
                Err(error) if error.is::<Fatal>() => return error,
                Err(error) => {
                    self.member.complain(&error);
                    self.member.rt.clock.sleep(POLL).await;
                }
            }
        }
    }

    pub async fn report(&self, role: &str) {
        let Member { log, name, replica, .. } = &*self.member;
        // Whatever makes this fail is logged by the calls that matter.
        drop(self.member.within(BRIEFLY, log.report(name, role, replica.index())).await);
    }

    pub async fn keep_reporting(&self) {
        let (clock, mut last) = (&self.member.rt.clock, None);
        while !*self.stopping.borrow() {
            let role = self.role_name();
            if last.is_none_or(|(told, at)| told != role || clock.uptime() >= at + REPORT_EVERY) {
                last = Some((role, clock.uptime()));
                self.report(role).await;
                self.peers.refresh(&self.member).await;
            }
            clock.sleep(POLL).await;
        }
    }

    /// Returns once nobody has reached this leader for a while, and a follower that is reached says that it has tried. A
    /// leader that clients or a balancer still reach stays, or two nodes that can't reach each other would take turns.
    async fn await_isolation(&self) {
        let clock = &self.member.rt.clock;
        self.note_visit();
        loop {
            clock.sleep(POLL).await;
            let is_lonely = || clock.uptime() > *self.visited.lock() + LONGEST_WAIT + POLL;
            if is_lonely() {
                self.peers.refresh(&self.member).await;
                if self.peers.is_one_unheard() && is_lonely() {
                    return tracing::warn!("no other node and no client reaches this leader, so it steps down");
                }
            }
        }
    }

    async fn step(&self) -> anyhow::Result<()> {
        let member = &self.member;
        let Some(head) = member.head().await? else { return self.found().await };
        self.require_fit(&head).await?;
        match &head.leader {
            Some(leader) if *leader != member.name => return self.follow(&head, leader).await,
            None if !*self.stopping.borrow() => {
                if member.replica.at() != Some(head.last) {
                    // After a restart, PostgreSQL shows entries that its standby may lack. A write waits until it has them.
                    member
                        .within(LEASE, member.log.report(&member.name, self.role_name(), member.replica.index()))
                        .await?;
                }
                while member.advance(head.last).await?.is_some() {}
                self.may_hold_lease.store(true, Ordering::SeqCst);
                let led = self.bid(&head).await;
                self.may_hold_lease.store(false, Ordering::SeqCst);
                if !led? {
                    return Ok(());
                }
                // A node that is out of the others' reach leaves the lease to them.
                if self.peers.is_one_unheard() {
                    member.rt.clock.sleep(4 * POLL).await;
                }
            }
            _ => {}
        }
        member.rt.clock.sleep(POLL).await;
        Ok(())
    }

    /// The store is marked first, so that a crash can't leave a cluster whose only copy does not know of it.
    async fn found(&self) -> anyhow::Result<()> {
        let Member { config, replica, rt, log, .. } = &*self.member;
        let cluster = match replica.member() {
            Some(Membership { cluster, at }) if at == Some(Place::default()) => cluster,
            Some(_) => bail!(
                "this store is in a cluster, and the database has none. Is cluster.postgres right? If the log is lost, \
                 run `weft cluster leave --force` on the node that has the most of it"
            ),
            None => {
                let cluster = format!("{} {}", config.server_name, rt.entropy.token(16));
                let first = Membership { cluster: cluster.clone(), at: Some(Place::default()) };
                replica.change(None, Vec::new(), Some(first)).await?;
                cluster
            }
        };
        self.member.within(LEASE, log.found(&cluster, FORMAT)).await
    }

    /// A store with data of its own is never replaced by the cluster's.
    async fn require_fit(&self, head: &Head) -> anyhow::Result<()> {
        let Member { config, replica, .. } = &*self.member;
        if let Some(member) = replica.member().filter(|it| it.cluster != head.cluster)
            && member.at == Some(Place::default())
        {
            // Another node has founded the cluster first.
            replica.change(Some(member), Vec::new(), None).await?;
        }
        let owner = head.cluster.split(' ').next().unwrap_or_default();
        if owner != config.server_name.as_str() {
            bail!(Fatal(format!("server_name is {}, but the database has a cluster of {owner}", config.server_name)));
        }
        if head.format > FORMAT {
            let format = head.format;
            bail!(Fatal(format!(
                "the cluster has moved to format {format}, and this weft reads format {FORMAT}; upgrade it"
            )));
        }
        let is_fit = match replica.member() {
            Some(member) => member.cluster == head.cluster || member.at.is_none(),
            None => replica.is_empty()?,
        };
        if !is_fit {
            bail!(Fatal(format!(
                "the database has a cluster that the store in {} is no part of, and the store is left as it is. To \
                 join that cluster, choose an empty data_dir. To make one from this store, choose an empty database",
                config.data_dir.display()
            )));
        }
        Ok(())
    }

    async fn follow(&self, head: &Head, leader: &str) -> anyhow::Result<()> {
        let member = &self.member;
        let address =
            leader.parse().with_context(|| format!("the lease is held by {leader:?}, which is no address"))?;
        let following = Following::new(member, Link::new(member, address, head.epoch));
        let _ending = Ending(following.term.clone());
        self.role.send_replace(Role::Follower(following.clone()));
        let deposed = async {
            loop {
                member.rt.clock.sleep(POLL).await;
                match member.head().await {
                    Ok(now) if now.as_ref().is_some_and(|now| now.epoch == head.epoch && now.leader.is_some()) => {}
                    Ok(_) => return,
                    Err(error) => member.complain(&error),
                }
            }
        };
        select(pin!(deposed), pin!(following.follow(head))).await;
        following.stop_reading();
        self.seek();
        Ok(())
    }

    /// Says whether it got the lease, and so has led.
    async fn bid(&self, head: &Head) -> anyhow::Result<bool> {
        let member = &self.member;
        let term = leader::term(member, member.rt.clock.uptime());
        let Some(epoch) = member.bid(head, LEASE).await? else { return Ok(false) };
        let outcome = term.run(self.lead(&term, epoch)).await;
        term.end();
        self.seek();
        tracing::info!("no longer leading");
        // If this fails, the lease runs out by itself.
        drop(member.within(BRIEFLY, member.log.renew(epoch, Duration::ZERO)).await);
        outcome.transpose().map(|_| true).map_err(|error| Fatal(format!("{error:#}")).into())
    }

    /// Returns once the node is stopping or out of reach, and its writes have had their time.
    async fn lead(&self, term: &Arc<Term>, epoch: u64) -> anyhow::Result<()> {
        let leading = Leading::start(&self.member, term, epoch).await?;
        self.role.send_replace(Role::Leader(leading.clone()));
        self.member.recover();
        tracing::info!("leading, in epoch {epoch}");
        let mut stopping = self.stopping.subscribe();
        select(pin!(stopping.wait_for(|stopping| *stopping).map(drop)), pin!(self.await_isolation())).await;
        self.seek();
        self.member.rt.clock.timeout(HANDOVER, leading.gate.drain()).await.unwrap_or(());
        Ok(())
    }
}
