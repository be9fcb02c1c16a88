//! What the layers know of a cluster: a store's place in its log, and the writes that a follower asks of the leader.

use std::{net::IpAddr, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId};
use serde::{Deserialize, Serialize};
use weft_runtime::{Op, Place, Snapshot};

use crate::error::{Error, Result};

/// It is written with each entry that the store takes from the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: String,
    /// The last entry that the store holds. `None` while it is being filled from a checkpoint.
    pub at: Option<Place>,
}

impl Membership {
    pub const KEY: &[u8] = b"\0cluster";

    /// `None` for a store that is in no cluster.
    pub fn of(read: &dyn Snapshot) -> Result<Option<Self>> {
        read.get(Self::KEY)?.map(|bytes| postcard::from_bytes(&bytes).map_err(Error::invariant)).transpose()
    }

    pub fn record(&self) -> Result<Op> {
        Ok(Op::Put(Bytes::from_static(Self::KEY), postcard::to_stdvec(self).map_err(Error::invariant)?.into()))
    }

    pub fn erasure() -> Op {
        Op::Delete(Bytes::from_static(Self::KEY))
    }
}

/// A write that a read causes.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// A refreshed token is used for the first time, which ends the one before it.
    Authenticate { token: String, ip: Option<IpAddr>, agent: Option<String> },
    /// These devices had not been seen for a while.
    Seen(Vec<SeenDevice>),
    /// A device has begun a sync that may change its user's presence.
    Syncing(Syncing),
    /// These syncs only keep presence as it was when they began.
    StillSyncing(Vec<Syncing>),
    /// A device has had its messages up to a position.
    Acknowledge { user: OwnedUserId, device: OwnedDeviceId, position: u64 },
    /// The members' counts of unread events are worth storing. Each may be owed them again.
    Count { room: OwnedRoomId, members: Vec<(OwnedUserId, bool)> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Syncing {
    pub user: OwnedUserId,
    pub device: OwnedDeviceId,
    /// If not, it is unavailable.
    pub is_online: bool,
    pub timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SeenDevice {
    pub user: OwnedUserId,
    pub device: OwnedDeviceId,
    pub ip: Option<IpAddr>,
    pub agent: Option<String>,
}

#[async_trait]
pub trait Leader: Send + Sync {
    /// Returns once this node can read what the errand wrote.
    async fn run(&self, errand: Errand) -> Result<()>;

    /// Has the leader told of `sync` soon, together with others.
    fn still_syncing(&self, sync: Syncing);

    /// The same for a device's "last seen".
    fn seen(&self, seen: SeenDevice);
}
