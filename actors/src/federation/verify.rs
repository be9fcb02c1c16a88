//! Checking the signatures of events, with the keys that were valid when each was sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream};
use ruma::{OwnedServerName, RoomId, room_version_rules::RoomVersionRules, signatures::PublicKeyMap};
use serde_json::value::RawValue;

use super::keyring::{Need, is_worth_waiting, known, obtain_by};
use crate::{
    Error, Homeserver, Result,
    room::{Pdu, Unverified},
};

const CONCURRENT_FETCHES: usize = 32;
/// More events than this are checked off the connection's thread, this many to a job.
const SHARE: usize = 64;
const CONCURRENT_SHARES: usize = 16;

fn needs(event: &Unverified, rules: &RoomVersionRules) -> Vec<(OwnedServerName, Need)> {
    let at_ms = if rules.enforce_key_validity { event.claims().ts.get().into() } else { 0 };
    event.signers().map(|(server, ids)| (server.clone(), Need { ids, at_ms, for_event: true })).collect()
}

/// Verifies each event. A server is asked for its keys once, however many of the events it signed.
pub(super) async fn verify_each(
    hs: &Homeserver,
    events: Vec<Unverified>,
    rules: &RoomVersionRules,
) -> Vec<Result<Pdu>> {
    verify_each_by(hs, events, rules, Duration::ZERO).await
}

async fn verify_each_by(
    hs: &Homeserver,
    events: Vec<Unverified>,
    rules: &RoomVersionRules,
    deadline: Duration,
) -> Vec<Result<Pdu>> {
    let mut wanted: BTreeMap<OwnedServerName, BTreeSet<Need>> = BTreeMap::new();
    for (server, need) in events.iter().flat_map(|event| needs(event, rules)) {
        wanted.entry(server).or_default().insert(need);
    }
    let fetches = wanted.into_iter().map(async |(server, needs)| {
        let outcome = obtain_by(hs, &server, Vec::from_iter(needs), deadline).await;
        (server, outcome)
    });
    let fetched: BTreeMap<_, _> =
        stream::iter(fetches.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_FETCHES).collect().await;
    let with_keys = |event: Unverified| {
        let (mut keys, mut cause) = (PublicKeyMap::new(), None);
        for (server, need) in needs(&event, rules) {
            let found = known(hs, &server, &need)?;
            if found.is_empty() {
                cause = cause.or(fetched.get(&server).cloned().and_then(Result::err));
            }
            keys.insert(server.to_string(), found);
        }
        Ok(Check { event, keys, cause })
    };
    let mut checks = events.into_iter().map(with_keys);
    if checks.len() <= SHARE {
        return checks.map(|check| check?.run(rules)).collect();
    }
    let mut shares = Vec::new();
    while checks.len() > 0 {
        let (share, rules): (Vec<Result<Check>>, _) = (checks.by_ref().take(SHARE).collect(), rules.clone());
        let failed = vec![Err(Error::invariant("a check of signatures panicked")); share.len()];
        let work = move || share.into_iter().map(|check| check?.run(&rules)).collect();
        shares.push(hs.rt.tasks.blocking(work).map(|outcomes| outcomes.unwrap_or(failed)));
    }
    stream::iter(shares).buffered(CONCURRENT_SHARES).concat().await
}

/// An event with the keys that should have signed it.
struct Check {
    event: Unverified,
    keys: PublicKeyMap,
    /// Why a key is missing.
    cause: Option<Error>,
}

impl Check {
    fn run(self, rules: &RoomVersionRules) -> Result<Pdu> {
        self.event.verify(&self.keys, rules).map_err(|error| self.cause.unwrap_or(error))
    }
}

pub(crate) async fn verify_pdu(hs: &Homeserver, event: Unverified, rules: &RoomVersionRules) -> Result<Pdu> {
    verify_each(hs, vec![event], rules).await.pop().ok_or_else(|| Error::invariant("an event has no outcome"))?
}

/// The events of `room` among `events` that verify, and the first failure that might not recur. Keys are waited
/// for until the uptime is `deadline`.
pub(crate) async fn verify_all(
    hs: &Homeserver,
    room: &RoomId,
    events: Vec<Box<RawValue>>,
    rules: &RoomVersionRules,
    deadline: Duration,
) -> (Vec<Pdu>, Option<Error>) {
    let events = events.into_iter().filter_map(|json| Unverified::parse(&json, rules).ok());
    let (mut verified, mut transient) = (Vec::new(), None);
    for outcome in
        verify_each_by(hs, events.filter(|event| event.claims().room == room).collect(), rules, deadline).await
    {
        match outcome {
            Ok(pdu) => verified.push(pdu),
            Err(error) if is_worth_waiting(hs, &error) => transient = transient.or(Some(error)),
            Err(error) => tracing::debug!(%room, %error, "dropped an event"),
        }
    }
    (verified, transient)
}
