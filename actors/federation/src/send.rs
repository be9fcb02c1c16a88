//! Sending a local user's event, which may need the signature of the room's policy server first.

use std::{
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use ruma::{OwnedEventId, RoomId};
use weft_room::{Draft, Room, Sending, Sent};
use weft_store::Result;

use crate::{FederationLayer, history::policy::endorse};

pub async fn send_event(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    draft: Draft,
    sending: Option<Sending>,
) -> Result<OwnedEventId> {
    send_decided(hs, room, sending, |_| Ok(draft)).await?.id().await
}

/// Sends what `decide` drafts, in the same turn unless the room has a policy server to ask in between.
pub async fn send_decided(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    sending: Option<Sending>,
    decide: impl FnOnce(&mut Room<'_>) -> Result<Draft> + Send + 'static,
) -> Result<Sent> {
    let turn = hs.room(room, move |room| {
        let draft = decide(room)?;
        if room.must_queue(&draft, sending.as_ref())? {
            return room.enqueue(draft, sending).map(Break);
        }
        Ok(match room.prepare(draft, sending.as_ref())? {
            Break(earlier) => Break(Sent::Logged(earlier)),
            Continue(pdu) => match room.policy_to_ask(&pdu)? {
                Some(policy) => Continue((policy, pdu, sending)),
                None => Break(Sent::Logged(room.conclude(&pdu, sending.as_ref())?)),
            },
        })
    });
    let (policy, pdu, sending) = match turn.await? {
        Break(sent) => return Ok(sent),
        Continue(unsigned) => unsigned,
    };
    let pdu = endorse(hs, &policy, &pdu).await?;
    let turn = hs.room_patiently(room, move |room| match room.sent_before(&pdu.sender, sending.as_ref())? {
        Some(earlier) => Ok(earlier),
        None => room.conclude(&pdu, sending.as_ref()),
    });
    turn.await.map(Sent::Logged)
}
