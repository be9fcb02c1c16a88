//! No one-time key is handed out twice, to-device messages arrive once and in order, and device lists converge,
//! in clients and in each server's copies.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{CLIENT_LAG, is_joined};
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
    copies(stage).await?;
    lists(stage).await
}

async fn letters(stage: &Stage) {
    let missing = || {
        let ledger = stage.ledger.borrow();
        let living = |ends: [Person; 2]| !ends.iter().any(|end| stage.cluster.is_dead(end.server));
        let mut owed = ledger
            .letters
            .iter()
            .filter(|(_, letter)| letter.acknowledged.is_some() && living([letter.from, letter.to]));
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

/// Each server gives the devices of its users' room mates as their own servers do.
async fn copies(stage: &Stage) -> anyhow::Result<()> {
    let (rooms, mut mates) = (stage.rooms.borrow().clone(), BTreeMap::<Person, BTreeSet<Person>>::new());
    for room in rooms.values() {
        let mut members = Vec::new();
        for &person in stage.users.keys() {
            members.extend(is_joined(stage, person, room).await?.then_some(person));
        }
        for &owner in &members {
            // A server tells nothing to one that a merge has put out of the room, which may not know that.
            let joined = stage.cluster.client.get(&stage.users[&owner], &room.path("/joined_members")).await?;
            let is_told =
                |viewer: &&Person| viewer.server != owner.server && joined["joined"].get(viewer.id()).is_some();
            for viewer in members.iter().filter(is_told) {
                mates.entry(*viewer).or_default().insert(owner);
            }
        }
    }
    let ask = async |viewer: Person, owners: &BTreeSet<Person>| {
        let wanted: Map<_, _> = owners.iter().map(|owner| (owner.id(), json!([]))).collect();
        stage.cluster.client.post(&stage.users[&viewer], "/keys/query", &json!({"device_keys": wanted})).await
    };
    let mut truths = BTreeMap::new();
    for &owner in BTreeSet::from_iter(mates.values().flatten()) {
        truths.insert(owner, ask(owner, &[owner].into()).await?["device_keys"][owner.id()].take());
    }
    for (&viewer, owners) in &mates {
        let wrong = async || {
            let answer = ask(viewer, owners).await.unwrap_or_default();
            let mut given = owners.iter().map(|owner| (*owner, answer["device_keys"][owner.id()].clone()));
            given.find(|(owner, given)| *given != truths[owner])
        };
        if !stage.cluster.within(CLIENT_LAG, async || wrong().await.is_none()).await
            && let Some((owner, given)) = wrong().await
        {
            let ids = |devices: &Value| Vec::from_iter(devices.as_object().into_iter().flat_map(Map::keys).cloned());
            let (given, truth) = (ids(&given), ids(&truths[&owner]));
            report(
                stage,
                viewer,
                format!("{viewer} is given keys for {owner}'s devices {given:?}, and not those of {truth:?}"),
            );
            break;
        }
    }
    Ok(())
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
