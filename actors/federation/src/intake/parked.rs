//! PDUs that were acknowledged but could not be judged yet, because their room was being joined or a parent could
//! not be fetched.
//!
//! Failing the transaction instead would let one unreachable third server block everything that the sender owes us.

use std::sync::Arc;

use async_trait::async_trait;
use ruma::{OwnedRoomId, OwnedServerName, RoomId, ServerName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_event::MAX_EVENT_BYTES;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Direction, Notice, Seq, Table, Txn},
    shell::{Progress, Work},
};

use super::take_in;
use crate::FederationLayer;

pub(crate) const PARKED: Table<ServerName, Seq, Parked> = Table::new("parked");
/// Past this many from one server, each new PDU replaces the oldest of its room. The new one descends from the old,
/// which is then fetched as a gap.
const MAX_PARKED: usize = 1000;
/// The limit for an event as it was sent, which leaves room for its `unsigned` part and its escapes.
const MAX_BYTES: usize = 8 * MAX_EVENT_BYTES;
const EXPIRY_MS: u64 = 24 * 3600 * 1000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Parked {
    room: OwnedRoomId,
    json: String,
    since_ms: u64,
}

pub fn park_pdu(txn: &mut Txn, origin: &ServerName, room: &RoomId, json: &RawValue, since_ms: u64) {
    PARKED.of(origin).append(txn, &Parked { room: room.to_owned(), json: json.get().to_owned(), since_ms });
}

pub(super) async fn park(hs: &StoreLayer, origin: &ServerName, room: &RoomId, pdus: &[Box<RawValue>]) -> Result<()> {
    let write = hs.db.write(|txn| {
        let mut waiting = PARKED.of(origin).range(txn, .., Direction::Forward, MAX_PARKED)?;
        for (added, json) in pdus.iter().filter(|json| json.get().len() <= MAX_BYTES).enumerate() {
            if waiting.len() + added >= MAX_PARKED {
                let oldest = waiting.iter().position(|(_, other)| other.room == room).unwrap_or(0);
                PARKED.of(origin).delete(txn, waiting.remove(oldest).0);
            }
            park_pdu(txn, origin, room, json, hs.now_ms());
        }
        txn.notify(Notice::Parked(origin.to_owned()));
        Ok(())
    });
    write.await
}

pub(crate) struct Retrier(OwnedServerName);

#[async_trait]
impl Work for Retrier {
    type Layer = FederationLayer;
    type Key = OwnedServerName;

    fn new(origin: OwnedServerName) -> Self {
        Self(origin)
    }

    /// Tries each room's events in order, up to the first that still can't be judged.
    async fn step(&mut self, hs: &Arc<FederationLayer>) -> Result<Progress> {
        let rows = PARKED.of(&self.0);
        let (mut stuck, mut failure) = (Vec::new(), None);
        for (row, Parked { room, json, since_ms }) in rows.all(&hs.reader())? {
            if stuck.contains(&room) {
                continue;
            }
            let json = RawValue::from_string(json).map_err(Error::invariant)?;
            let outcome = take_in(hs, &self.0, &room, vec![json]).await?.pop().map(|(_, outcome)| outcome);
            match outcome {
                Some(Err(error)) if error.is_transient() && hs.now_ms() < since_ms + EXPIRY_MS => {
                    stuck.push(room);
                    failure = Some(error);
                    continue;
                }
                Some(Err(error)) => hs.metrics.note(&error),
                _ => {}
            }
            let deleted = hs.db.write(|txn| {
                rows.delete(txn, row);
                Ok(())
            });
            deleted.await?;
        }
        failure.map_or(Ok(Progress::Idle), Err)
    }
}

weft_store::catalog!(PARKED);
