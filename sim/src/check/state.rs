//! Each server's state is the oracle's, at every merge that it has seen and at the end.

use std::collections::{BTreeMap, BTreeSet};

use ruma::OwnedEventId;
use serde_json::Value;
use weft_oracle::{Room, State};

use super::{audit, timeline};
use crate::{
    client::encoded,
    driver::{Stage, text},
};

fn ids(list: &Value) -> BTreeSet<String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| text(item).or_else(|_| text(&item["event_id"])).ok())
        .collect()
}

fn compare(stage: &Stage, what: &str, seen: &BTreeSet<String>, oracle: &State) {
    let expected: BTreeSet<String> = oracle.values().map(ToString::to_string).collect();
    if *seen != expected {
        let (extra, lacking): (Vec<_>, Vec<_>) =
            (seen.difference(&expected).collect(), expected.difference(seen).collect());
        stage.journal.violation(format!("{what} has {extra:?} where the oracle has {lacking:?}"));
    }
}

/// The room's whole DAG, from the server that created it.
async fn dag(stage: &Stage) -> anyhow::Result<BTreeMap<String, Value>> {
    let mut wanted = Vec::from_iter(ids(&timeline(stage, &stage.users[0]).await?.into()));
    let mut pdus = BTreeMap::new();
    while let Some(id) = wanted.pop() {
        if let std::collections::btree_map::Entry::Vacant(slot) = pdus.entry(id) {
            let pdu = audit(stage, 0, &format!("/event/{}", encoded(slot.key()))).await?.ok()?["pdus"][0].take();
            wanted.extend(ids(&slot.insert(pdu)["prev_events"]));
        }
    }
    Ok(pdus)
}

pub async fn check(stage: &Stage) -> anyhow::Result<()> {
    let mut pdus = Vec::from_iter(dag(stage).await?.into_values());
    pdus.sort_by_key(|pdu| pdu["depth"].as_u64());
    stage.journal.count_events(pdus.len());
    let mut oracle = Room::new(&stage.plan.room_version.to_string().try_into()?)?;
    let mut tips: BTreeSet<OwnedEventId> = BTreeSet::new();
    for pdu in pdus {
        let parents = ids(&pdu["prev_events"]);
        let id = oracle.add(&serde_json::from_value(pdu)?)?;
        for server in (0..stage.plan.servers).filter(|_| parents.len() > 1) {
            let reply =
                audit(stage, server, &format!("/state_ids/{}?event_id={}", stage.room, encoded(id.as_str()))).await?;
            let what = format!("the state of server {server} before {id}");
            compare(stage, &what, &ids(&reply.ok()?["pdu_ids"]), oracle.state_before(&id)?);
        }
        tips.retain(|tip| !parents.contains(tip.as_str()));
        tips.insert(id);
    }
    let current = oracle.resolve(&tips.iter().map(|tip| oracle.state_after(tip)).collect::<Result<Vec<_>, _>>()?)?;
    for server in 0..stage.plan.servers {
        let state = stage.client.get(&stage.users[server * 2], &format!("/rooms/{}/state", stage.room)).await?;
        compare(stage, &format!("the current state of server {server}"), &ids(&state), &current);
    }
    Ok(())
}
