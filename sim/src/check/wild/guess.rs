//! No client is given a state that lacks what the true one has there, or that still holds what has been replaced.
//!
//! The true state is the oracle's after the deepest event that the client has. A server's own may also be a merge of that
//! with other branches, so any value passes that such a merge could give.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::{
    Checker,
    check::{History, passing},
    cluster::server_name,
    plan::Person,
    play::{Glance, Room, Stage},
};

type Slot = (String, String);

struct Judge<'a> {
    history: &'a History,
    /// For each event, a time before which it did not exist.
    born: Vec<Duration>,
    /// The states that the homes passed through.
    passing: LazyCell<Vec<passing::Passing>, Box<dyn FnOnce() -> Vec<passing::Passing> + 'a>>,
}

/// What one client has had so far.
#[derive(Default)]
struct Client {
    deepest: usize,
    /// The places of the events that its state has held.
    held: BTreeSet<usize>,
}

pub fn never_guessed(stage: &Stage, room: &Room, history: &History, timelines: &[(Person, Vec<Value>)]) {
    // A write of state that changes nothing is answered with the old event.
    let sent = room.sent.borrow();
    let began: BTreeMap<_, _> = sent.iter().filter(|sent| sent.is_message).map(|sent| (&sent.id, sent.began)).collect();
    let mut born: Vec<Duration> = Vec::new();
    for event in &history.events {
        let bounds = event.parents.iter().map(|parent| &born[*parent]).chain(began.get(&event.id));
        born.push(bounds.max().copied().unwrap_or_default());
    }
    let judge = Judge { history, born, passing: LazyCell::new(Box::new(|| passing::states(history, timelines))) };
    for (&person, seen) in &stage.seen {
        let (seen, mut clients) = (seen.borrow(), BTreeMap::<&str, Client>::new());
        for glance in seen.glances.get(&room.id).into_iter().flatten() {
            let client = clients.entry(&glance.how).or_default();
            if !glance.follows {
                *client = Client::default();
            }
            let Some((right, own)) = judge.wrong_slot(person, glance, client) else { continue };
            let (right, after) = (&history.events[right].id, history.describe(&history.events[client.deepest].id));
            let message = format!(
                "in room {}, at {:.2} s, {} gives {person} {} where the state after {after} has {}",
                room.number,
                glance.at.as_secs_f64(),
                glance.how,
                own.map_or("nothing".to_owned(), |own| history.describe(&history.events[own].id)),
                history.describe(right),
            );
            stage.cluster.journal.violation(Checker::Wild.says(message).on(person.server).at(right));
            break;
        }
    }
}

impl Judge<'_> {
    /// The places of the event that some slot should hold, and of the one that it does.
    fn wrong_slot(&self, person: Person, glance: &Glance, client: &mut Client) -> Option<(usize, Option<usize>)> {
        let history = self.history;
        // Nothing can be said of a state that rests on an event which the oracle lacks.
        let places = glance.state.values().chain(&glance.timeline).map(|id| history.place(id));
        client.deepest = places.collect::<Option<Vec<_>>>()?.into_iter().fold(client.deepest, usize::max);
        client.held.extend(glance.state.values().filter_map(|id| history.place(id)));
        let [_, truth] = history.states(&history.events[client.deepest].id)?;
        truth.iter().find_map(|(slot, right)| {
            let own = glance.state.get(slot);
            if own.is_some_and(|own| own == right.as_str()) {
                return None;
            }
            let (right, own) = (history.place(right.as_str())?, own.and_then(|own| history.place(own)));
            let undone = client.held.contains(&right);
            let owed = match slot.0.as_str() {
                "m.room.member" => {
                    // Merges of many branches often bring old memberships back, in ways that no pair of them explains.
                    let counts = own.is_none() || !glance.follows;
                    glance.has_members && counts && self.is_verifiable(person, glance, right)
                }
                _ => glance.has_the_rest && (undone || history.events[right].is_vital()),
            };
            let stale = own.is_none_or(|own| history.is_ancestor(own, right));
            (owed && stale && !self.may_merge_to(slot, own, client.deepest, glance.at, undone)).then_some((right, own))
        })
    }

    /// Whether the server of `person` surely has the keys for the event at `place` and its auth chain: its own, and the one
    /// that signed the create event. Other members may be missing for as long as their keys are.
    fn is_verifiable(&self, person: Person, glance: &Glance, place: usize) -> bool {
        let (events, own) = (&self.history.events, server_name(person.server));
        let is_known = |signer: (&str, Vec<&str>)| signer.0 == own || events[0].signers().any(|first| first == signer);
        let (mut stack, mut met) = (vec![place], BTreeSet::new());
        while let Some(place) = stack.pop() {
            if met.insert(place) && !glance.state.values().any(|id| *id == events[place].id) {
                if !events[place].signers().all(is_known) {
                    return false;
                }
                stack.extend(self.history.grounds(place));
            }
        }
        true
    }

    /// Whether a merge of the event at `tip` with others that existed by `time` could leave `value` in `slot`. Across a gap
    /// an ancestor may be such another, but that gap comes before what it hides is shown, and so has `undone` nothing.
    fn may_merge_to(&self, slot: &Slot, value: Option<usize>, tip: usize, time: Duration, undone: bool) -> bool {
        let history = self.history;
        let gives = |state: &weft_oracle::State| state.get(slot).and_then(|id| history.place(id.as_str())) == value;
        let after = |place: usize| history.states(&history.events[place].id).map(|[_, after]| after);
        let others = (0..history.events.len()).filter(|other| self.born[*other] <= time);
        let (earlier, beside): (Vec<_>, Vec<_>) = others.partition(|other| history.is_ancestor(*other, tip));
        if beside.iter().any(|other| after(*other).is_some_and(gives)) {
            return true;
        }
        let states = beside.iter().chain(earlier.iter().filter(|_| !undone)).map(|other| (after(*other), *other));
        let mut merged =
            BTreeMap::from_iter(states).into_values().filter_map(|other| history.resolve(&[tip, other].into()));
        let is_timely =
            |merge: &&passing::Passing| merge.tips.len() > 2 && merge.tips.iter().any(|other| beside.contains(other));
        merged.any(|state| gives(&state))
            || beside.len() > 2 && self.passing.iter().filter(is_timely).any(|merge| gives(&merge.state))
    }
}
