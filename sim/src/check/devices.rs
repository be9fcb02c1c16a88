//! No one-time key is handed out twice, to-device messages arrive once and in order, and device lists converge.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::CLIENT_LAG;
use crate::{
    Checker,
    plan::Person,
    play::{Stage, device_keys},
};

fn report(stage: &Stage, person: Person, message: String) {
    stage.cluster.journal.violation(Checker::Devices.says(message).on(person.server));
}

pub async fn check(stage: &Stage) -> anyhow::Result<()> {
    let mut claimed = BTreeSet::new();
    for (owner, key) in stage.ledger.borrow().claimed.iter().filter(|claim| !claimed.insert((*claim).clone())) {
        report(stage, *owner, format!("{owner}'s one-time key {key} was handed out twice"));
    }
    letters(stage).await;
    lists(stage).await
}

async fn letters(stage: &Stage) {
    let missing = || {
        let ledger = stage.ledger.borrow();
        let mut owed = ledger.letters.iter().filter(|(_, letter)| letter.acknowledged.is_some());
        let lost = owed.find(|(serial, letter)| !stage.seen[&letter.to].borrow().letters.contains(serial));
        lost.map(|(serial, letter)| (*serial, letter.from, letter.to))
    };
    stage.cluster.within(CLIENT_LAG, async || missing().is_none()).await;
    if let Some((serial, from, to)) = missing() {
        report(stage, to, format!("to-device message {serial} from {from} never reached {to}"));
    }
    let ledger = stage.ledger.borrow();
    for (&person, seen) in &stage.seen {
        let (mut got, mut newest) = (BTreeSet::new(), BTreeMap::new());
        for serial in &seen.borrow().letters {
            let Some(letter) = ledger.letters.get(serial).filter(|letter| letter.to == person) else {
                let message = format!("{person} got to-device message {serial}, which was for someone else");
                return stage.cluster.journal.violation(Checker::Privacy.says(message).on(person.server));
            };
            let newest = newest.entry(letter.from).or_insert(*serial);
            if !got.insert(*serial) {
                report(stage, person, format!("{person} got to-device message {serial} from {} twice", letter.from));
            } else if letter.acknowledged.is_some_and(|at| at < *newest) {
                report(
                    stage,
                    person,
                    format!("{person} got to-device message {serial} from {} after {newest}", letter.from),
                );
            }
            *newest = (*newest).max(*serial);
        }
    }
}

/// The admins of the homes always share a room, so each one's client must come to know the others' devices.
async fn lists(stage: &Stage) -> anyhow::Result<()> {
    let admins = || (0..stage.world.homes).map(Person::admin);
    for owner in admins() {
        let query = json!({"device_keys": {owner.id(): []}});
        let truth =
            device_keys(&stage.cluster.client.post(&stage.users[&owner], "/keys/query", &query).await?, &owner.id());
        for tracker in admins() {
            let known = || stage.seen[&tracker].borrow().devices.get(&owner.id()).cloned();
            if !stage.cluster.within(CLIENT_LAG, async || known() == truth).await {
                let (known, truth) = (known().unwrap_or_default(), truth.unwrap_or_default());
                report(
                    stage,
                    tracker,
                    format!("{tracker} believes that {owner} has the devices {known:?}, and not {truth:?}"),
                );
                return Ok(());
            }
        }
    }
    Ok(())
}
