//! One transaction from another server. Each PDU is on disk, in its room or parked, before the transaction is answered.

use std::{collections::BTreeMap, slice, sync::Arc};

use async_trait::async_trait;
use ruma::{OwnedEventId, OwnedRoomId, RoomId, ServerName};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_store::{Error, Result, StoreLayer};

use super::{MAX_EDUS, MAX_PDUS, outside::is_joining, parked::park, take_in};
use crate::FederationLayer;

/// For each PDU, why it was not taken, if it was not.
pub type PduOutcomes = BTreeMap<OwnedEventId, Result<(), String>>;

/// Acts on the parts of a transaction that belong to the layers above this one.
#[async_trait]
pub trait Dispatch: Send + Sync + 'static {
    async fn handle(&self, origin: &ServerName, edu_type: &str, content: &RawValue) -> Result<()>;

    /// Called for each room that a transaction has events of, whether or not we are in it.
    fn room_named(&self, room: &RoomId) -> Result<()>;
}

/// What a transaction brings, within the spec's limits.
pub struct Transaction {
    rooms: BTreeMap<OwnedRoomId, Vec<Box<RawValue>>>,
    edus: Vec<Box<RawValue>>,
}

impl Transaction {
    /// Drops the PDUs that name no room.
    pub fn new(pdus: Vec<Box<RawValue>>, edus: Vec<Box<RawValue>>) -> Result<Self> {
        #[derive(Deserialize)]
        struct InRoom {
            room_id: OwnedRoomId,
        }
        if pdus.len() > MAX_PDUS || edus.len() > MAX_EDUS {
            return Err(Error::bad_json(format!("A transaction may hold {MAX_PDUS} PDUs and {MAX_EDUS} EDUs.")));
        }
        let mut rooms = BTreeMap::<_, Vec<_>>::new();
        for pdu in pdus {
            if let Ok(InRoom { room_id }) = serde_json::from_str(pdu.get()) {
                rooms.entry(room_id).or_default().push(pdu);
            }
        }
        Ok(Self { rooms, edus })
    }

    /// Only the link of `origin` calls this, so that its transactions are taken in one at a time.
    pub(crate) async fn take_in(
        self,
        hs: &Arc<FederationLayer>,
        origin: &ServerName,
        handler: &dyn Dispatch,
    ) -> Result<PduOutcomes> {
        let mut outcomes = PduOutcomes::new();
        for (room, pdus) in self.rooms {
            handler.room_named(&room)?;
            if is_joining(hs, &room)? {
                park(hs, origin, &room, &pdus).await?;
                continue;
            }
            for (pdu, outcome) in take_in(hs, origin, &room, pdus).await? {
                let outcome = match outcome {
                    Err(error) if error.is_transient() => {
                        Ok(park(hs, origin, &room, slice::from_ref(&pdu.json)).await?)
                    }
                    outcome => outcome.inspect_err(|error| hs.metrics.note(error)),
                };
                outcomes.insert(pdu.id, outcome.map_err(|error| error.to_string()));
            }
        }
        for edu in self.edus {
            take_edu(hs, origin, handler, &edu).await?;
        }
        Ok(outcomes)
    }
}

/// Fails only if sending the transaction again could help. An EDU that is malformed or refused is dropped.
async fn take_edu(hs: &StoreLayer, origin: &ServerName, handler: &dyn Dispatch, json: &RawValue) -> Result<()> {
    #[derive(Deserialize)]
    struct Edu<'a> {
        edu_type: String,
        #[serde(borrow)]
        content: &'a RawValue,
    }
    let Ok(Edu { edu_type, content }) = serde_json::from_str(json.get()) else { return Ok(()) };
    match handler.handle(origin, &edu_type, content).await {
        Err(error) if !error.is_transient() => {
            hs.metrics.note(&error);
            tracing::debug!(%origin, edu_type, %error, "dropped an EDU");
            Ok(())
        }
        outcome => outcome,
    }
}
