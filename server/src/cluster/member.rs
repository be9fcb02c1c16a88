//! What every role of a node works with: its settings, the log, and its copy of the store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use weft_actors::{Hs, migrations::FORMAT};
use weft_runtime::{Batch, Bid, Head, Log, LogError, Place, Runtime};
use weft_store::{
    config::{Cluster, Config},
    db::{self, Notice, Position},
};

use super::{
    peers,
    replica::{Entry, Replica},
};
use crate::http::Gate;

/// How long a lease lasts on the log's clock.
pub const LEASE: Duration = Duration::from_secs(3);
/// How often a node that does not lead looks at the lease, and how long it rests after a failure.
pub const POLL: Duration = Duration::from_millis(200);
/// How long a small call to the log may take. One that takes longer is made again on another connection.
pub const BRIEFLY: Duration = Duration::from_millis(1200);
/// The same, for one that moves many entries.
pub const PATIENTLY: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("this node's store can't be brought up to date from the log, so it needs a checkpoint from a leader")]
pub struct Adrift;

pub struct Member {
    pub config: Config,
    pub settings: Cluster,
    /// This node's address, as the log has it.
    pub name: String,
    pub rt: Runtime,
    pub log: Arc<dyn Log>,
    pub replica: Arc<Replica>,
    /// The index of the last entry that this node has heard of.
    pub heard: AtomicU64,
    /// The uptime at which it last had all that a leader had shown it.
    pub in_step: Mutex<Option<Duration>>,
    trouble: Mutex<Option<String>>,
}

/// Entries that were applied as one write.
pub struct Applied {
    pub batch: Batch,
    /// `None` if a newer Weft wrote some that this one can't read.
    pub notices: Option<Vec<(Position, Notice)>>,
}

impl Member {
    pub fn open(config: Config, rt: Runtime, log: Arc<dyn Log>) -> anyhow::Result<Arc<Self>> {
        let settings = config.cluster.clone().context("the config has no [cluster]")?;
        weft_store::claim::is_claimed(&*rt.store.snapshot(), &config.server_name)?;
        let (name, replica) = (settings.address.to_string(), Replica::open(&rt)?);
        let (heard, in_step, trouble) = Default::default();
        Ok(Arc::new(Self { config, settings, name, rt, log, replica, heard, in_step, trouble }))
    }

    /// For a homeserver that has started on this node's store.
    pub fn open_gate(&self, hs: &Hs) -> Arc<Gate> {
        hs.node.get_or_init(|| peers::tag(&self.replica.member().map(|it| it.cluster).unwrap_or_default(), &self.name));
        Gate::open(hs)
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, LogError>>,
    ) -> anyhow::Result<T> {
        Ok(self.rt.clock.timeout(limit, call).await.context("PostgreSQL does not answer")??)
    }

    pub async fn head(&self) -> anyhow::Result<Option<Head>> {
        // This call is the one that usually has to connect.
        let head = self.within(2 * BRIEFLY, self.log.head()).await?;
        self.heard.store(head.as_ref().map_or(0, |head| head.last.index), Ordering::Relaxed);
        Ok(head)
    }

    /// Asks for the lease, as a node that has all of `head`.
    pub async fn bid(&self, head: &Head, lasts: Duration) -> anyhow::Result<Option<u64>> {
        let bid = Bid { cluster: &head.cluster, node: &self.name, at: head.last, format: FORMAT };
        self.within(LEASE, self.log.acquire(bid, lasts)).await
    }

    /// Applies some of the entries up to `last`. `None` if the store is there already.
    pub async fn advance(&self, last: Place) -> anyhow::Result<Option<Applied>> {
        let from = self.replica.at().ok_or(Adrift)?;
        if from == last {
            return Ok(None);
        }
        // What the log has lost was acknowledged, so the store is kept for the operator to decide on.
        let ahead = "this node has entries that the log has lost, and its store is left as it is. To go on without \
                     them, start it with an empty data_dir. To go on from them, see `weft cluster leave --force`";
        ensure!(from.index < last.index, ahead);
        let (mut at, mut batch, mut notices) = (from, Batch::new(), Some(Vec::new()));
        for data in self.within(PATIENTLY, self.log.read(from.index, last.index)).await? {
            let entry: Entry = postcard::from_bytes(&data).context("an entry of the log can't be read")?;
            ensure!(entry.follows.index == at.index, Adrift);
            ensure!(entry.follows == at, ahead);
            at = entry.place();
            notices = notices.zip(db::noted(&entry.note)).map(|(mut all, more)| {
                all.extend(more);
                all
            });
            batch.extend(entry.batch);
        }
        ensure!(at != from, Adrift);
        self.replica.apply(from, batch.clone(), at).await?;
        Ok(Some(Applied { batch, notices }))
    }

    /// Logs why the node can't serve, unless that is what it logged last.
    pub fn complain(&self, error: &anyhow::Error) {
        let trouble = format!("{error:#}");
        if self.trouble.lock().replace(trouble.clone()).is_none_or(|last| last != trouble) {
            tracing::warn!("{trouble}");
        }
    }

    pub fn recover(&self) {
        self.trouble.lock().take();
    }

    /// How many entries the store lacks.
    pub fn lag(&self) -> u64 {
        self.heard.load(Ordering::Relaxed).saturating_sub(self.replica.index())
    }
}
