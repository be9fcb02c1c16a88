//! What the daemon's room core makes of each event of a DAG, however odd or broken, for a judge outside to compare.

use anyhow::Result;
use ruma::OwnedEventId;
use serde::Serialize;
use weft_event::{Pdu, Unverified};
use weft_offline::OfflineRoom;
use weft_room::Receipt;
use weft_store::{config, version};

use super::Dag;

#[derive(Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    /// It is malformed or wrongly signed, or cites what is not there.
    Dropped {
        reason: String,
    },
    Rejected {
        id: OwnedEventId,
        reason: String,
    },
    /// Soft failure depends on the order of arrival, and counts as this.
    Accepted {
        id: OwnedEventId,
        /// The JSON that was kept, as text.
        content: String,
        state_before: Vec<OwnedEventId>,
    },
}

fn judge(room: &mut OfflineRoom, pdu: Pdu) -> Result<Verdict> {
    Ok(match room.receive(&pdu)? {
        Receipt::Accepted | Receipt::SoftFailed(_) => {
            let state_before = room.state_before(&pdu.id)?;
            Verdict::Accepted { id: pdu.id, content: pdu.content.get().to_owned(), state_before }
        }
        Receipt::Rejected(reason) => Verdict::Rejected { id: pdu.id, reason },
        other => Verdict::Dropped { reason: format!("{other:?}") },
    })
}

impl Dag {
    /// One for each event. The room is the one that the first sound event names.
    pub fn verdicts(&self, config: &config::Rooms) -> Result<Vec<Verdict>> {
        let (rules, mut room) = (version::rules(&self.room_version)?, None);
        let verdicts = self.events.iter().map(|json| {
            let pdu = match Unverified::parse(json, &rules).and_then(|event| event.verify(&self.server_keys, &rules)) {
                Ok(pdu) => pdu,
                Err(error) => return Ok(Verdict::Dropped { reason: error.to_string() }),
            };
            let room = match &mut room {
                Some(room) => room,
                None => room.insert(OfflineRoom::new(pdu.room.clone(), self.room_version.clone(), config)?),
            };
            judge(room, pdu)
        });
        verdicts.collect()
    }
}
