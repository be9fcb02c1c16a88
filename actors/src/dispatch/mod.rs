//! Transactions from other servers. A PDU is on disk, in its room or parked, before the transaction is answered.

mod edu;

use std::collections::BTreeMap;

use ruma::{OwnedEventId, OwnedRoomId, OwnedServerName};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_federation::{MAX_EDUS, MAX_PDUS, intake::parked, take_in};
use weft_store::{Error, Result};

use crate::Hs;

/// Takes in a transaction, and says why each PDU that was not taken was not.
pub async fn receive_transaction(
    hs: &Hs,
    origin: OwnedServerName,
    pdus: Vec<Box<RawValue>>,
    edus: Vec<Box<RawValue>>,
) -> Result<BTreeMap<OwnedEventId, Result<(), String>>> {
    if pdus.len() > MAX_PDUS || edus.len() > MAX_EDUS {
        return Err(Error::bad_json(format!("A transaction may hold {MAX_PDUS} PDUs and {MAX_EDUS} EDUs.")));
    }
    #[derive(Deserialize)]
    struct InRoom {
        room_id: OwnedRoomId,
    }
    let mut rooms: BTreeMap<OwnedRoomId, Vec<Box<RawValue>>> = BTreeMap::new();
    for pdu in pdus {
        if let Ok(InRoom { room_id }) = serde_json::from_str(pdu.get()) {
            rooms.entry(room_id).or_default().push(pdu);
        }
    }
    // The work outlives a sender that gives up waiting, so that its retry finds it done.
    let (this, turn) = (hs.clone(), hs.transactions.lock(origin.clone()).await);
    let work = hs.rt.tasks.detached(async move {
        let _one_at_a_time = turn;
        let mut results = BTreeMap::new();
        for (room, pdus) in rooms {
            if weft_federation::is_joining(&this, &room)? {
                parked::park(&this, &origin, &room, &pdus).await?;
                continue;
            }
            for (pdu, outcome) in take_in(&this, &origin, &room, pdus).await? {
                let outcome = match outcome {
                    Err(error) if error.is_transient() => {
                        Ok(parked::park(&this, &origin, &room, std::slice::from_ref(&pdu.json)).await?)
                    }
                    outcome => outcome.inspect_err(|error| this.metrics.note(error)),
                };
                results.insert(pdu.id, outcome.map_err(|error| error.to_string()));
            }
        }
        for edu in edus {
            edu::receive(&this, &origin, &edu).await?;
        }
        Ok(results)
    });
    work.await.ok_or_else(|| Error::invariant("taking in a transaction panicked"))?
}
