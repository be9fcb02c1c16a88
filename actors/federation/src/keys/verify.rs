//! Checking the signatures of events, with the keys that were valid when each was sent.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use ruma::{OwnedServerName, room_version_rules::RoomVersionRules, signatures::PublicKeyMap};
use weft_event::{Pdu, Unverified};
use weft_room::Blocker;
use weft_store::{Error, Result};

use super::{
    keyring::{Need, known},
    search::{BackoffUse, Causes, REQUEST_PATIENCE, Wanted, search},
};
use crate::FederationLayer;

/// More events than this are checked off the connection's thread, this many to a job.
const SHARE: usize = 64;
const CONCURRENT_SHARES: usize = 16;

/// An event whose signatures have been looked at. With a `flaw`, `pdu` is only what it says of itself.
pub(crate) struct Checked {
    pub pdu: Pdu,
    pub flaw: Option<Flaw>,
}

pub(crate) struct Flaw {
    /// A key that is missing, or a forgery.
    pub blocker: Blocker,
    pub error: Error,
}

impl Checked {
    pub fn sound(self) -> Result<Pdu> {
        self.flaw.map_or(Ok(self.pdu), |flaw| Err(flaw.error))
    }
}

pub(crate) fn needs(event: &Unverified, rules: &RoomVersionRules) -> Vec<(OwnedServerName, Need)> {
    let at_ms = if rules.enforce_key_validity { event.claims().ts.get().into() } else { 0 };
    let need = |mut ids: Vec<String>| {
        ids.retain(|id| id.starts_with("ed25519:"));
        Need { ids, at_ms, for_event: true }
    };
    event.signers().map(|(server, ids)| (server.clone(), need(ids))).collect()
}

/// Looks for the keys that `events` need, for at most `patience`, and checks each.
pub(crate) async fn verify_each(
    hs: &Arc<FederationLayer>,
    events: Vec<Unverified>,
    rules: &RoomVersionRules,
    patience: Duration,
    manner: BackoffUse,
) -> Result<Vec<Checked>> {
    let mut wanted = Wanted::default();
    for (server, need) in events.iter().flat_map(|event| needs(event, rules)) {
        wanted.add(&server, &need);
    }
    check_each(hs, events, rules, &search(hs, wanted, patience, manner).await).await
}

/// Checks each event with the keys that are here.
pub(crate) async fn check_each(
    hs: &FederationLayer,
    events: Vec<Unverified>,
    rules: &RoomVersionRules,
    causes: &Causes,
) -> Result<Vec<Checked>> {
    let checks = events.into_iter().map(|event| Check::prepare(hs, event, rules, causes));
    let mut checks = checks.collect::<Result<Vec<_>>>()?.into_iter();
    if checks.len() <= SHARE {
        return Ok(checks.map(|check| check.run(rules)).collect());
    }
    let mut shares = Vec::new();
    while checks.len() > 0 {
        let (share, rules): (Vec<Check>, _) = (checks.by_ref().take(SHARE).collect(), rules.clone());
        shares.push(hs.rt.tasks.blocking(move || Vec::from_iter(share.into_iter().map(|check| check.run(&rules)))));
    }
    let shares: Vec<_> = stream::iter(shares).buffered(CONCURRENT_SHARES).collect().await;
    let shares: Option<Vec<_>> = shares.into_iter().collect();
    Ok(shares.ok_or_else(|| Error::invariant("a check of signatures panicked"))?.into_iter().flatten().collect())
}

/// An event with the keys that should have signed it.
struct Check {
    event: Unverified,
    keys: PublicKeyMap,
    /// A key that is missing, and why if that is known.
    missing: Option<(Blocker, Option<Error>)>,
}

impl Check {
    fn prepare(hs: &FederationLayer, event: Unverified, rules: &RoomVersionRules, causes: &Causes) -> Result<Self> {
        let (mut keys, mut missing) = (PublicKeyMap::new(), None);
        for (server, need) in needs(&event, rules) {
            let found = known(hs, &server, &need)?;
            if found.is_empty() && !need.ids.is_empty() && server != hs.name() {
                // If the ID names a server, that one's word decides what the ID stands for.
                if missing.is_none() || event.claims().id.server_name().is_none_or(|owner| owner == server) {
                    let key = Blocker::Key { server: server.clone(), ids: need.ids, at_ms: need.at_ms };
                    missing = Some((key, causes.get(&server).cloned()));
                }
            } else {
                keys.insert(server.to_string(), found);
            }
        }
        Ok(Self { event, keys, missing })
    }

    fn run(self, rules: &RoomVersionRules) -> Checked {
        // One signer's missing key is no reason to keep what another has not signed.
        let missing = self.missing.filter(|_| !self.event.is_disowned(&self.keys));
        let (pdu, outcome) = self.event.examine(&self.keys, rules);
        let (blocker, cause) = missing.unwrap_or((Blocker::Forged, None));
        Checked { pdu, flaw: outcome.err().map(|error| Flaw { blocker, error: cause.unwrap_or(error) }) }
    }
}

/// For an event of a handshake, which is refused if its keys can't be had.
pub async fn verify_pdu(hs: &Arc<FederationLayer>, event: Unverified, rules: &RoomVersionRules) -> Result<Pdu> {
    let checked = verify_each(hs, vec![event], rules, REQUEST_PATIENCE, BackoffUse::Insistent).await?.pop();
    checked.ok_or_else(|| Error::invariant("an event has no outcome"))?.sound()
}

/// Those of `events` that can be verified within `patience`.
pub async fn verify_all(
    hs: &Arc<FederationLayer>,
    events: Vec<Unverified>,
    rules: &RoomVersionRules,
    patience: Duration,
) -> Result<Vec<Pdu>> {
    let checked = verify_each(hs, events, rules, patience, BackoffUse::Routine).await?;
    Ok(checked.into_iter().filter_map(|checked| checked.sound().ok()).collect())
}
