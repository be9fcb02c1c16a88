//! Asking a room's policy server to sign an event.

use std::{sync::Arc, time::Duration};

use ruma::{
    api::federation::policy::sign_event::v1::Request, events::room::policy::POLICY_SERVER_ED25519_SIGNING_KEY_ID,
};
use weft_event::{Membership, Pdu};
use weft_room::{Policy, Room};
use weft_store::{Error, PeerFault, Result};

use crate::{FederationLayer, request::request};

const PATIENCE: Duration = Duration::from_secs(10);

/// `pdu` with the policy server's signature. Its refusal is the error.
pub async fn endorse(hs: &Arc<FederationLayer>, policy: &Policy, pdu: &Pdu) -> Result<Pdu> {
    let server = &policy.content.via;
    let answer = hs.rt.clock.timeout(PATIENCE, request(hs, server, Request::new(pdu.json.clone()))).await;
    let answer = match answer.unwrap_or_else(|late| Err(PeerFault::Unreachable(late.to_string()).of(server))) {
        // A policy server that is down keeps nobody in the room.
        Err(error) if error.is_transient() && pdu.membership() == Some((&*pdu.sender, Membership::Leave)) => {
            return Ok(pdu.clone());
        }
        answer => answer?,
    };
    let signature = answer.ed25519_signature(server);
    let signature = signature.ok_or_else(|| Error::forbidden("The room's policy server did not sign the event."))?;
    let signed =
        pdu.with_signature(server, POLICY_SERVER_ED25519_SIGNING_KEY_ID, signature.to_owned(), &policy.rules)?;
    if !policy.is_met_by(&signed)? {
        return Err(Error::forbidden("The policy server's signature does not match the key in `m.room.policy`."));
    }
    Ok(signed)
}

/// Admits an event that was signed outside the room's turn, once `check` and any policy server allow it.
pub async fn admit_endorsed(
    hs: &Arc<FederationLayer>,
    pdu: Pdu,
    check: impl Fn(&mut Room<'_>) -> Result<()> + Clone + Send + Sync + 'static,
) -> Result<Pdu> {
    let (first, precheck) = (pdu.clone(), check.clone());
    let turn = hs.room_patiently(&pdu.room, move |room| {
        precheck(room)?;
        let policy = room.policy_to_ask(&first)?;
        if policy.is_none() {
            room.admit(&first, None)?;
        }
        Ok(policy)
    });
    let Some(policy) = turn.await? else { return Ok(pdu) };
    let signed = endorse(hs, &policy, &pdu).await?;
    let turn = hs.room_patiently(&pdu.room, move |room| {
        check(room)?;
        room.admit(&signed, None).map(|_| signed.clone())
    });
    turn.await
}
