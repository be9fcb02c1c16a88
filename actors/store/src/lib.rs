//! The lowest layer: typed tables and group commit, the actor shells, errors, the config, and requests to other hosts.
//!
//! Each layer above has a struct of its own, which derefs to the one below. A function takes the lowest that it can.

pub mod claim;
pub mod cluster;
pub mod config;
pub mod db;
pub mod duty;
pub mod effort;
mod error;
pub mod flow;
pub mod globs;
pub mod imported;
pub mod json;
pub mod limits;
pub mod lost_future;
pub mod metrics;
pub mod nesting;
pub mod outbound;
pub mod plants;
pub mod report;
pub mod reserved_key;
pub mod shell;
pub mod text;
pub mod token;
pub mod unordered;
pub mod version;

use std::{sync::Arc, time::Duration};

use ruma::{OwnedUserId, ServerName, UserId};
use tokio::sync::Semaphore;
use weft_runtime::Runtime;

use self::{
    config::Config,
    db::{Db, Reader},
    metrics::Metrics,
    outbound::Outbound,
    shell::{KeyedLock, Registry},
};
pub use self::{
    error::{Error, PeerFault, Refusal, Result},
    shell::Backlog,
};

/// Makes a layer's struct deref to its field `below`, and pass for any layer that that one does.
#[macro_export]
macro_rules! layer {
    ($layer:ty, $below:ty) => {
        impl std::ops::Deref for $layer {
            type Target = std::sync::Arc<$below>;

            fn deref(&self) -> &Self::Target {
                &self.below
            }
        }

        impl<T> AsRef<T> for $layer
        where
            $below: AsRef<T>,
        {
            fn as_ref(&self) -> &T {
                (*self.below).as_ref()
            }
        }
    };
}

/// The name of a writer of server-wide tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServerWideWriter(pub &'static str);

pub struct StoreLayer {
    pub config: Config,
    pub rt: Runtime,
    pub metrics: Arc<Metrics>,
    pub outbound: Outbound,
    pub db: Arc<Db>,
    /// Writers of server-wide tables that need a check before a write, one per name.
    pub server_wide: Registry<ServerWideWriter, ()>,
    /// There on a follower, which asks it for the few writes that reads cause.
    pub leader: std::sync::OnceLock<Arc<dyn cluster::Leader>>,
    /// There on a node of a cluster: the tag by which its tokens name it.
    pub node: std::sync::OnceLock<String>,
    tickets: KeyedLock<String>,
    /// The places for reads that have stepped aside.
    heavy_reads: Semaphore,
}

impl AsRef<Self> for StoreLayer {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl StoreLayer {
    /// The store must be of the current format. Nothing can be written until the caller runs the committer.
    pub fn open(config: Config, rt: Runtime) -> Result<Arc<Self>> {
        let (metrics, rows) = (Arc::new(Metrics::default()), config.cache.rows_bytes());
        let db = Arc::new(Db::open(rt.store.clone())?.with_cache(rows, rt.clock.now_ms(), &metrics));
        let outbound = Outbound::new(&rt, &config.federation.allow_networks).through(&config.proxy);
        Ok(Arc::new(Self {
            server_wide: Registry::new(&rt, &db, config.cache.idle()),
            leader: Default::default(),
            node: Default::default(),
            tickets: KeyedLock::default(),
            heavy_reads: Semaphore::new(effort::READS_PER_CORE * rt.tasks.cores()),
            config,
            rt,
            metrics,
            outbound,
            db,
        }))
    }

    pub fn name(&self) -> &ServerName {
        &self.config.server_name
    }

    pub fn is_local(&self, user: &UserId) -> bool {
        user.server_name() == self.name()
    }

    pub fn now_ms(&self) -> u64 {
        self.rt.clock.now_ms()
    }

    /// How long an actor with nothing to do keeps running.
    pub fn idle(&self) -> Duration {
        self.config.cache.idle()
    }

    /// Everything that is durable now.
    pub fn reader(&self) -> Reader {
        self.db.reader()
    }
}

/// Proof that a request comes from an admin, with the layer that it acts on.
pub struct AdminOn<L> {
    pub hs: Arc<L>,
    user: OwnedUserId,
}

impl<L> AdminOn<L> {
    /// For the one place that checks an admin's account.
    pub fn unchecked(hs: Arc<L>, user: OwnedUserId) -> Self {
        Self { hs, user }
    }

    /// The same admin, on another layer.
    pub fn on<M>(&self, hs: &Arc<M>) -> AdminOn<M> {
        AdminOn { hs: hs.clone(), user: self.user.clone() }
    }

    pub fn user(&self) -> &UserId {
        &self.user
    }
}

crate::catalog!(claim::TABLES, duty::TABLES, imported::TABLES, lost_future::TABLES);
