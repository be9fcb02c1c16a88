//! The transactions that empty a service's queue.
//!
//! A transaction is stored whole, in the batch that takes its rows off the queue, before it is first sent. So a retry
//! has the same ID and the same body even after a restart, and a service that skips IDs it has seen loses nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::Method;
use ruma::{OneTimeKeyAlgorithm, OwnedDeviceId, OwnedUserId, UInt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_accounts::{
    e2ee::key_counts,
    service_queue::{Interest, Owed, QUEUE},
};
use weft_federation::FederationLayer;
use weft_room::{RoomLayer, Viewer};
use weft_store::{
    Error, Result,
    config::services::Service,
    db::{Direction, Global, Reader, Seq, Table},
    shell::{Progress, Work},
};

use super::client::{Call, accepted};
use crate::ServiceLayer;

const IN_FLIGHT: Table<Global, String, Transaction> = Table::new("service_transaction");
const MAX_ROWS: usize = 100;
/// A transaction is full at this size. With one more event on top, it stays under the megabyte that web frameworks take
/// by default.
const FULL_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Transaction {
    /// The ID is random, so that none is used again even after a restore from backup.
    id: String,
    body: Bytes,
}

type ByDevice<T> = BTreeMap<OwnedUserId, BTreeMap<OwnedDeviceId, T>>;

#[derive(Default, Serialize)]
struct Body {
    events: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ephemeral: Vec<Box<RawValue>>,
    /// A copy of `ephemeral`, for bridges that know only the field's unstable name.
    #[serde(rename = "de.sorunome.msc2409.ephemeral", skip_serializing_if = "Vec::is_empty")]
    unstable_ephemeral: Vec<Box<RawValue>>,
    #[serde(rename = "de.sorunome.msc2409.to_device", skip_serializing_if = "Vec::is_empty")]
    to_device: Vec<Box<RawValue>>,
    #[serde(rename = "org.matrix.msc3202.device_lists", skip_serializing_if = "Option::is_none")]
    device_lists: Option<DeviceLists>,
    #[serde(rename = "org.matrix.msc3202.device_one_time_keys_count", skip_serializing_if = "BTreeMap::is_empty")]
    one_time_keys: ByDevice<BTreeMap<OneTimeKeyAlgorithm, UInt>>,
    #[serde(
        rename = "org.matrix.msc3202.device_unused_fallback_key_types",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    fallback_keys: ByDevice<Vec<OneTimeKeyAlgorithm>>,
}

#[derive(Default, Serialize)]
struct DeviceLists {
    changed: BTreeSet<OwnedUserId>,
    left: BTreeSet<OwnedUserId>,
}

impl Body {
    /// Gives the size of the event that it added, if it added one.
    #[expect(clippy::disallowed_methods, reason = "it acts for a user who set this up")]
    fn add(&mut self, hs: &RoomLayer, reader: &Reader, service: &Service, owed: Owed) -> Result<usize> {
        let raw = |json: String| RawValue::from_string(json).map_err(Error::invariant);
        let (list, event) = match owed {
            Owed::Event(grant) => (&mut self.events, weft_room::show_grant(grant, hs, reader, &service.sender)?),
            Owed::Ephemeral(json) => (&mut self.ephemeral, Some(raw(json)?)),
            Owed::ToDevice(json) => (&mut self.to_device, Some(raw(json)?)),
            Owed::KeyCounts(user, device) => {
                let counts = key_counts(reader, &Viewer::new(user.clone(), device.clone()))?;
                self.one_time_keys.entry(user.clone()).or_default().insert(device.clone(), counts.one_time);
                self.fallback_keys.entry(user).or_default().insert(device, counts.unused_fallback);
                return Ok(0);
            }
            Owed::KeysChanged(user) | Owed::Parted(user) if !service.follows_keys(reader, &user)? => {
                self.device_lists.get_or_insert_default().left.insert(user);
                return Ok(0);
            }
            Owed::KeysChanged(user) => {
                self.device_lists.get_or_insert_default().changed.insert(user);
                return Ok(0);
            }
            Owed::Parted(_) => return Ok(0),
        };
        let bytes = event.as_ref().map_or(0, |event| event.get().len());
        list.extend(event);
        Ok(bytes)
    }
}

pub(super) struct Sender {
    service: String,
    /// The last row that has been taken off the queue. Reading from here skips the tombstones of the deleted rows.
    taken: Seq,
    /// The stored transaction was acknowledged.
    delivered: bool,
}

impl Sender {
    /// Replaces the stored transaction with the next, if there is one.
    async fn advance(&mut self, hs: &FederationLayer, service: &Service) -> Result<Option<Transaction>> {
        let (reader, queue) = (hs.reader(), QUEUE.of(&Global).within(&self.service));
        let (mut body, mut rows, mut bytes) = (Body::default(), Vec::new(), 0);
        queue.scan(&reader, self.taken.., Direction::Forward, |row, owed| {
            bytes += body.add(hs, &reader, service, owed)?;
            rows.push(row);
            Ok(if rows.len() < MAX_ROWS && bytes < FULL_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        body.unstable_ephemeral.clone_from(&body.ephemeral);
        let body = serde_json::to_vec(&body).map_err(Error::invariant)?.into();
        let next = (!rows.is_empty()).then(|| Transaction { id: hs.rt.entropy.token(20), body });
        let written = hs.db.write(|txn| {
            rows.iter().for_each(|row| queue.delete(txn, row));
            match &next {
                Some(next) => IN_FLIGHT.of(&Global).put(txn, &self.service, next),
                None if self.delivered => IN_FLIGHT.of(&Global).delete(txn, &self.service),
                None => {}
            }
            Ok(())
        });
        written.await?;
        (self.taken, self.delivered) = (rows.last().copied().unwrap_or(self.taken), false);
        Ok(next)
    }
}

#[async_trait]
impl Work for Sender {
    type Layer = ServiceLayer;
    type Key = String;

    fn new(service: String) -> Self {
        Self { service, taken: Seq::default(), delivered: false }
    }

    async fn step(&mut self, hs: &Arc<ServiceLayer>) -> Result<Progress> {
        let Some(service) = hs.config.services.named(&self.service).filter(|service| service.url.is_some()) else {
            return Ok(Progress::Idle);
        };
        let stored = IN_FLIGHT.of(&Global).get(&hs.reader(), &self.service)?.filter(|_| !self.delivered);
        let next = if stored.is_some() { stored } else { self.advance(hs, &service).await? };
        let Some(Transaction { id, body }) = next else { return Ok(Progress::Idle) };
        accepted(
            Call { method: Method::PUT, path: &["transactions", &id], query: &[], body }.send(hs, &service).await?,
        )?;
        self.delivered = true;
        Ok(Progress::More)
    }
}

weft_store::catalog!(IN_FLIGHT);
