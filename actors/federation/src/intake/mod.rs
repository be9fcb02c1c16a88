//! Taking in the events that other servers push.

pub(crate) mod outside;
pub(crate) mod parked;
pub(crate) mod transaction;

use std::{sync::Arc, time::Duration};

use ruma::{RoomId, ServerName};
use serde_json::value::RawValue;
use weft_event::{Pdu, Unverified};
use weft_room::{OwnView, Receipt, check_acl};
use weft_store::{Error, Result, version};

use crate::{
    FederationLayer,
    history::fetch::Fetcher,
    keys::{
        search::BackoffUse,
        verify::{Checked, Flaw, verify_each},
    },
};

pub const MAX_PDUS: usize = 50;
pub const MAX_EDUS: usize = 100;
/// How long a transaction waits for keys. Its sender sends nothing else meanwhile.
const KEY_PATIENCE: Duration = Duration::from_secs(5);

/// Takes in PDUs that `origin` pushed for one room. Those that are malformed have no ID, and get no outcome.
pub async fn take_in(
    hs: &Arc<FederationLayer>,
    origin: &ServerName,
    room: &RoomId,
    pdus: Vec<Box<RawValue>>,
) -> Result<Vec<(Pdu, Result<()>)>> {
    outside::await_join(hs, room).await?;
    // A join that failed may have left some state behind, but no log to add to.
    let view = OwnView::open(hs, room)?.filter(|view| !view.extremities().is_empty());
    let view = view.map(|view| (version::rules(view.version()), view.is_resident()));
    let allowed = check_acl(hs, origin, room);
    if allowed.is_ok() && view.as_ref().is_none_or(|(_, resident)| !resident) {
        for json in &pdus {
            outside::hear_from_outside(hs, room, json).await?;
        }
    }
    let Some((rules, _)) = view else { return Ok(Vec::new()) };
    let rules = rules?;

    let events: Vec<_> = pdus.iter().filter_map(|json| Unverified::parse(json, &rules).ok()).collect();
    if allowed.is_err() {
        return Ok(events.iter().map(|event| (event.claims().clone(), allowed.clone())).collect());
    }
    let (mut outcomes, mut verified) = (Vec::new(), Vec::new());
    let checked = verify_each(hs, events, &rules, KEY_PATIENCE, BackoffUse::Routine).await?;
    let fetcher = Fetcher { hs, origin, room, rules, gives_way: true.into() };
    for Checked { pdu, flaw } in checked {
        // No server in the room has this event, so to refuse it splits nobody's state.
        if pdu.membership().is_some()
            && crate::bans::Bans::now(hs)?.has_user(&pdu.sender)
            && !fetcher.view()?.may_have_member_on(origin)?
        {
            outcomes.push((pdu, Err(Error::forbidden("The sender is banned by a policy of this server."))));
            continue;
        }
        let Some(Flaw { blocker, error }) = flaw else {
            verified.push(pdu);
            continue;
        };
        // An event is kept for later only if its key could not be fetched. If the key's owner denies the key, waiting
        // would not help.
        let kept = matches!(error, Error::Peer(_)) && pdu.room == room && fetcher.view()?.may_have_member_on(origin)?;
        let outcome = if kept { fetcher.keep(&pdu, blocker).await } else { Err(error) };
        outcomes.push((pdu, outcome));
    }
    fetcher.give_way(&verified).await;
    let batch = verified.clone();
    let receipts = hs.room_patiently(room, move |room| {
        let receipts = batch.iter().map(|pdu| room.offer(pdu)).collect::<Result<_>>()?;
        room.close_forks().map(|()| receipts)
    });
    let receipts: Vec<Receipt> = match receipts.await {
        Err(error) if error.is_transient() => return Err(error),
        // One bad event failed the whole turn, so each event is offered again in a turn of its own, below.
        outcome => outcome.unwrap_or_default(),
    };
    let mut outage: Option<Error> = None;
    for (index, pdu) in verified.into_iter().enumerate() {
        let outcome = match (receipts.get(index), &outage) {
            (Some(receipt), _) if receipt.is_final() => Ok(()),
            (_, Some(outage)) => Err(outage.clone()),
            (_, None) => match fetcher.complete(&pdu).await {
                // The event itself is sound, so as with one that is rejected, its sender hears of no error.
                Err(error) if !error.is_transient() => {
                    hs.metrics.note(&error);
                    tracing::info!(%room, %origin, event = %pdu.id, %error, "dropped an event whose history can't be had");
                    Ok(())
                }
                outcome => outcome,
            },
        };
        outage = outage.or(outcome.clone().err());
        outcomes.push((pdu, outcome));
    }
    Ok(outcomes)
}

weft_store::catalog!(parked::TABLES);
