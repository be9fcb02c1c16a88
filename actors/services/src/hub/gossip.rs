//! Attestations, proofs and complaints, as they travel between participants.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedServerName, RoomId, ServerName, serde::Base64};
use serde_json::value::RawValue;
use weft_federation::{FederationLayer, key_of};
use weft_room::{RoomLayer, Roster, charters, check_acl};
use weft_store::{
    Error, Result,
    db::{Direction, Job, Notice, Seq, Table},
    shell::Progress,
};

use super::{
    attestation::Attestation,
    lead::named_by,
    ledger,
    wire::{MAX_NEWS, News},
};

/// EDUs whose hub's key could not be had. Failing their transaction would let a dead hub block a third server's link.
const UNCHECKED: Table<RoomId, (OwnedServerName, Seq), News> = Table::new("hub_unchecked");
/// Past this many from one server, its further ones are dropped.
const MAX_UNCHECKED: usize = 200;
/// An attestation waits this long before it is shared, because a later one covers it and can be sent instead.
const SHARE_DELAY: Duration = Duration::from_secs(2);

/// Refuses a server that has no part in the hub mode of `room`.
pub(super) fn require_member(hs: &RoomLayer, origin: &ServerName, room: &RoomId) -> Result<()> {
    check_acl(hs, origin, room)?;
    let servers = Roster(&hs.reader()).servers(room)?;
    if origin != hs.name() && [origin, hs.name()].iter().all(|one| servers.iter().any(|server| server == one)) {
        return Ok(());
    }
    Err(Error::forbidden("The two servers don't share that room."))
}

async fn key_for(hs: &Arc<FederationLayer>, room: &RoomId, attestation: &Attestation) -> Result<Base64> {
    if attestation.room_id != room {
        return Err(Error::bad_json("The attestation is of another room."));
    }
    let epoch = &attestation.epoch;
    if !charters(hs, room, super::HUB, &epoch.charter)?.iter().any(|charter| named_by(charter).contains(&epoch.hub)) {
        return Err(Error::forbidden(format!("No charter names {}.", epoch.hub)));
    }
    key_of(hs, &epoch.hub, attestation.signature()?.0).await
}

/// Checks the signatures in `news`, and hands the room what passes.
pub(super) async fn hear(hs: &Arc<FederationLayer>, origin: &ServerName, news: News) -> Result<()> {
    let (id, reader) = (news.room_id, hs.reader());
    if !hs.config.hub.enabled || !ledger::has_had_charter(&reader, &id)? {
        return Ok(());
    }
    // News of which nothing passes is no greeting: two servers that drop each other's proofs would answer for ever.
    let greeting = news.attestations.is_empty() && news.proofs.is_empty();
    let (mut sound, mut outage) = (News { complaint: news.complaint, ..News::of(&id, None) }, Ok(()));
    let mut passes = |checked: Result<()>| match checked {
        Err(error) if error.is_transient() => {
            outage = Err(error);
            false
        }
        checked => checked.inspect_err(|error| tracing::info!(%origin, %error, "dropped an attestation")).is_ok(),
    };
    for attestation in news.attestations.into_iter().take(MAX_NEWS) {
        if ledger::holds(&reader, &attestation)?
            || passes(key_for(hs, &id, &attestation).await.and_then(|key| attestation.verify(&[key])))
        {
            sound.attestations.push(attestation);
        }
    }
    for proof in news.proofs.into_iter().take(MAX_NEWS) {
        let [one, other] = &proof.attestations;
        if passes(async { proof.verify(&[key_for(hs, &id, one).await?, key_for(hs, &id, other).await?]) }.await) {
            sound.proofs.push(proof);
        }
    }
    let origin = origin.to_owned();
    hs.room(&id, move |room| ledger::hear(room, &origin, sound, greeting)).await?;
    outage
}

/// Takes in the EDU.
pub async fn receive(hs: &Arc<FederationLayer>, origin: &ServerName, content: &RawValue) -> Result<()> {
    if content.get().len() > 65_536 {
        return Err(Error::too_large("The EDU is too large."));
    }
    let news: News = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    weft_federation::await_join(hs, &news.room_id).await?;
    require_member(hs, origin, &news.room_id)?;
    match hear(hs, origin, news.clone()).await {
        Err(Error::Peer(_)) => {}
        outcome => return outcome,
    }
    let parked = hs.db.write(|txn| {
        let rows = UNCHECKED.of(&news.room_id).within(origin);
        if rows.range(txn, .., Direction::Forward, MAX_UNCHECKED)?.len() < MAX_UNCHECKED {
            rows.append(txn, &News { complaint: false, ..news.clone() });
            txn.notify(Notice::Hub(news.room_id.clone(), Job::Recheck));
        }
        Ok(())
    });
    parked.await
}

/// Checks the stored EDUs again. After a while the keyring reports a missing key as a lasting failure, so every row is
/// removed in the end.
pub(super) async fn recheck(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<Progress> {
    let (rows, mut outcome) = (UNCHECKED.of(room), Ok(Progress::Idle));
    for (row, news) in rows.all(&hs.reader())? {
        if let Err(error) = hear(hs, &row.0, news).await {
            outcome = Err(error);
            continue;
        }
        let deleted = hs.db.write(|txn| {
            rows.delete(txn, &row);
            Ok(())
        });
        deleted.await?;
    }
    outcome
}

pub(super) async fn share(hs: &RoomLayer, room: &RoomId) -> Result<Progress> {
    hs.rt.clock.sleep(SHARE_DELAY).await;
    Ok(if hs.room(room, ledger::share).await? { Progress::More } else { Progress::Idle })
}

weft_store::catalog!(UNCHECKED);
