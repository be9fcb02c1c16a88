//! A cluster's log in memory. Calls take time, an answer can be lost after its call took effect, and an append can
//! arrive long after its caller gave up.

use std::{
    collections::{BTreeMap, VecDeque},
    future::pending,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use weft_runtime::{Bid, Head, Log, LogError, Place, Sighting};
use weft_store::plants::planted;

use super::Hardware;
use crate::{Journal, journal::now};

const ENTRIES_PER_READ: usize = 5;
const LATENCY_MS: u64 = 2;

/// Outlives the crashes of its nodes. Each entry's batch also lands on the disk of `hardware`, which so holds what every
/// node's store should, and whose faults are the log's.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Tables>>);

struct Tables {
    /// Its leader is the holder of the last lease, even if that has run out.
    head: Option<Head>,
    lease_ends: Duration,
    epochs: u64,
    entries: VecDeque<(u64, Duration, Bytes)>,
    nodes: BTreeMap<String, (String, u64, Duration)>,
    /// How many of the next appends get no answer.
    lost_replies: u32,
    away_until: Duration,
    /// Until when each node's calls hang.
    cut_until: BTreeMap<usize, Duration>,
    /// Appends of nodes that were cut off. They arrive at the worst time, which is just after the next lease begins.
    delayed: Vec<(Place, Bytes)>,
    hardware: Arc<Hardware>,
    rng: ChaCha8Rng,
    journal: Journal,
}

impl Database {
    pub fn new(seed: u64, hardware: &Arc<Hardware>, journal: &Journal) -> Self {
        let (head, lease_ends, epochs, entries, nodes, lost_replies, away_until, cut_until, delayed) =
            Default::default();
        let (hardware, rng, journal) = (hardware.clone(), ChaCha8Rng::seed_from_u64(seed), journal.clone());
        Self(Arc::new(Mutex::new(Tables {
            head,
            lease_ends,
            epochs,
            entries,
            nodes,
            lost_replies,
            away_until,
            cut_until,
            delayed,
            hardware,
            rng,
            journal,
        })))
    }

    pub fn connect(&self, node: usize) -> Arc<dyn Log> {
        Arc::new(Connection { database: self.clone(), node })
    }

    pub fn head(&self) -> Option<Head> {
        let tables = self.0.lock();
        tables.head.clone().map(|head| Head { leader: head.leader.filter(|_| now() < tables.lease_ends), ..head })
    }

    /// Whether a store that has the entries up to `index` can get all the others.
    pub fn has_all_after(&self, index: u64) -> bool {
        let tables = self.0.lock();
        let last = tables.head.as_ref().map_or(0, |head| head.last.index);
        tables.entries.front().map_or(last, |(first, ..)| first - 1) <= index
    }

    pub fn lose_replies(&self, count: u32) {
        self.0.lock().lost_replies = count;
    }

    pub fn go_away(&self, time: Duration) {
        self.0.lock().away_until = now() + time;
    }

    pub fn cut_off(&self, node: usize, time: Duration) {
        self.0.lock().cut_until.insert(node, now() + time);
    }

    pub fn mend(&self) {
        let tables = &mut *self.0.lock();
        (tables.lost_replies, tables.away_until, tables.cut_until) = Default::default();
    }
}

impl Tables {
    /// `None` if the power went meanwhile.
    fn append(&mut self, at: Place, data: &Bytes) -> Result<Option<bool>, LogError> {
        let Some(head) =
            self.head.as_mut().filter(|head| head.epoch == at.epoch || planted!("cluster_unfenced_append"))
        else {
            self.journal.mark("fenced_append", 1);
            return Ok(Some(false));
        };
        if head.last.index + 1 != at.index {
            return Ok(Some(head.last == at || planted!("cluster_unfenced_append") && head.last.index == at.index));
        }
        let batch = weft_server::cluster::batch_of(data).unwrap_or_default();
        let (has_landed, has_power) = self.hardware.disk.land(&batch).map_err(|error| LogError(error.0))?;
        if has_landed {
            head.last = at;
            self.entries.push_back((at.index, now(), data.clone()));
        }
        Ok(has_power.then_some(true))
    }
}

struct Connection {
    database: Database,
    node: usize,
}

impl Connection {
    async fn travel(&self, longest_ms: u64) {
        let millis = self.database.0.lock().rng.random_range(0..=longest_ms);
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    fn is_cut_off(&self) -> bool {
        self.database.0.lock().cut_until.get(&self.node).is_some_and(|until| now() < *until)
    }

    async fn call<T>(&self, statement: impl FnOnce(&mut Tables) -> T) -> Result<T, LogError> {
        self.travel(LATENCY_MS).await;
        if self.is_cut_off() {
            return pending().await;
        }
        if now() < self.database.0.lock().away_until {
            return Err(LogError("the database is away".to_owned()));
        }
        let value = statement(&mut self.database.0.lock());
        self.travel(LATENCY_MS).await;
        Ok(value)
    }
}

#[async_trait]
impl Log for Connection {
    async fn head(&self) -> Result<Option<Head>, LogError> {
        let lease = |tables: &mut Tables| (tables.head.clone(), now() < tables.lease_ends);
        let (head, is_held) = self.call(lease).await?;
        Ok(head.map(|head| Head { leader: head.leader.filter(|_| is_held), ..head }))
    }

    async fn found(&self, cluster: &str, format: u32) -> Result<(), LogError> {
        let head = Head { cluster: cluster.to_owned(), epoch: 0, leader: None, last: Place::default(), format };
        self.call(|tables| tables.head = tables.head.take().or(Some(head))).await
    }

    async fn acquire(&self, bid: Bid<'_>, lasts: Duration) -> Result<Option<u64>, LogError> {
        let acquire = |tables: &mut Tables| {
            let fits =
                |head: &&mut Head| head.cluster == bid.cluster && head.last == bid.at && head.format <= bid.format;
            let head = tables.head.as_mut().filter(fits).filter(|_| tables.lease_ends <= now())?;
            tables.journal.mark("failover", head.leader.as_ref().is_some_and(|last| last != bid.node).into());
            tables.epochs += 1;
            (head.epoch, head.leader, head.format) = (tables.epochs, Some(bid.node.to_owned()), bid.format);
            tables.lease_ends = now() + lasts;
            // A new leader remembers nothing of other servers.
            tables.hardware.socket.begin_life();
            for (at, data) in std::mem::take(&mut tables.delayed) {
                drop(tables.append(at, &data));
            }
            Some(tables.epochs)
        };
        self.call(acquire).await
    }

    async fn renew(&self, epoch: u64, lasts: Duration) -> Result<bool, LogError> {
        let renew = |tables: &mut Tables| {
            let is_held = tables.head.as_ref().is_some_and(|head| head.epoch == epoch) && now() < tables.lease_ends;
            if is_held {
                tables.lease_ends = now() + lasts;
            }
            is_held
        };
        self.call(renew).await
    }

    async fn append(&self, at: Place, data: &[u8]) -> Result<bool, LogError> {
        let (data, latency_ms) = (Bytes::copy_from_slice(data), self.database.0.lock().hardware.disk.latency_ms());
        self.travel(latency_ms).await;
        if self.is_cut_off() {
            self.database.0.lock().delayed.push((at, data.clone()));
        }
        let append = |tables: &mut Tables| {
            let outcome = tables.append(at, &data);
            if tables.lost_replies == 0 || !matches!(outcome, Ok(Some(true))) {
                return outcome;
            }
            tables.lost_replies -= 1;
            tables.journal.mark("lost_commit_reply", 1);
            Err(LogError("the connection broke".to_owned()))
        };
        match self.call(append).await?? {
            Some(is_appended) => Ok(is_appended),
            None => pending().await,
        }
    }

    async fn read(&self, after: u64, last: u64) -> Result<Vec<Bytes>, LogError> {
        let read = |tables: &mut Tables| {
            let wanted = tables.entries.range(tables.entries.partition_point(|(index, ..)| *index <= after)..);
            wanted
                .take_while(|(index, ..)| *index <= last)
                .take(ENTRIES_PER_READ)
                .map(|(.., data)| data.clone())
                .collect()
        };
        self.call(read).await
    }

    async fn trim(&self, last: u64, age: Duration) -> Result<(), LogError> {
        self.call(|tables| tables.entries.retain(|(index, at, _)| *index > last || *at + age > now())).await
    }

    async fn report(&self, node: &str, role: &str, applied: u64) -> Result<(), LogError> {
        let report = |tables: &mut Tables| {
            tables.nodes.extend(tables.head.as_ref().map(|_| (node.to_owned(), (role.to_owned(), applied, now()))));
        };
        self.call(report).await
    }

    async fn sightings(&self) -> Result<Vec<Sighting>, LogError> {
        let nodes = self.call(|tables| tables.nodes.clone()).await?.into_iter();
        Ok(nodes.map(|(node, (role, applied, at))| Sighting { node, role, applied, ago: now() - at }).collect())
    }

    async fn dissolve(&self, epoch: u64) -> Result<bool, LogError> {
        let dissolve = |tables: &mut Tables| {
            let is_dissolved = tables.head.take_if(|head| head.epoch == epoch).is_some();
            if is_dissolved {
                (tables.entries, tables.nodes, tables.lease_ends) = Default::default();
            }
            is_dissolved
        };
        self.call(dissolve).await
    }
}
