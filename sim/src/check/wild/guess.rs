//! No client is given a state that lacks what the true one has there, or that still holds what has been replaced.
//!
//! The true state is the oracle's after the deepest event that the client has. A server's own may also be a merge of that
//! with other branches, and may lack the events of servers whose keys have not come. Any value passes that these could give.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use crate::{
    Checker,
    check::{History, passing},
    cluster::server_name,
    plan::Person,
    play::{Room, Stage, SyncAnswer},
};

type Slot = (String, String);

struct Judge<'a> {
    history: &'a History,
    timelines: &'a [(Person, Vec<Value>)],
    /// For each event, a time before which it did not exist.
    born: &'a [Duration],
    /// The states that the homes passed through.
    passing: OnceCell<Vec<passing::Passing>>,
}

/// What one client has had so far.
#[derive(Default)]
struct Client {
    deepest: usize,
    /// The places of the events that its state has held.
    held: BTreeSet<usize>,
    /// The places of the events in its timeline, but for the `late` ones.
    shown: BTreeSet<usize>,
    /// Those that came after a descendant, from inside a gap.
    late: BTreeSet<usize>,
}

impl Client {
    /// `None` if the oracle lacks one of the events.
    fn take(&mut self, history: &History, answer: &SyncAnswer) -> Option<()> {
        for id in answer.state.values() {
            self.held.insert(history.place(id)?);
        }
        for id in &answer.timeline {
            let place = history.place(id)?;
            let is_late = self.shown.iter().any(|other| history.is_ancestor(place, *other));
            if is_late && !self.shown.contains(&place) { &mut self.late } else { &mut self.shown }.insert(place);
        }
        self.deepest = [&self.held, &self.shown].into_iter().filter_map(BTreeSet::last).copied().max().unwrap_or(0);
        Some(())
    }

    /// Whether its server may still have the event at `place` as an extremity. Across a gap, it can't tell what follows it.
    fn may_be_tip(&self, history: &History, place: usize) -> bool {
        !self.late.contains(&place) && !self.shown.iter().any(|child| history.events[*child].parents.contains(&place))
    }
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
    let judge = Judge { history, timelines, born: &born, passing: OnceCell::new() };
    for (&person, seen) in &stage.seen {
        let (seen, mut clients) = (seen.borrow(), BTreeMap::<&str, Client>::new());
        // Nothing can be said of a state that may rest on an event which the oracle lacks.
        let lost = sent.iter().filter(|sent| sent.by.server == person.server && history.place(&sent.id).is_none());
        let horizon = lost.map(|sent| sent.began).min().unwrap_or(Duration::MAX);
        for answer in seen.answers.get(&room.id).into_iter().flatten().take_while(|answer| answer.at < horizon) {
            let client = clients.entry(&answer.how).or_default();
            if !answer.follows {
                *client = Client::default();
            }
            if client.take(history, answer).is_none() {
                break;
            }
            let Some((right, own)) = judge.wrong_slot(person, answer, client) else { continue };
            let (right, after) = (&history.events[right].id, history.describe(&history.events[client.deepest].id));
            let message = format!(
                "in room {}, at {:.2} s, {} gives {person} {} where the state after {after} has {}",
                room.number,
                answer.at.as_secs_f64(),
                answer.how,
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
    fn wrong_slot(&self, person: Person, answer: &SyncAnswer, client: &Client) -> Option<(usize, Option<usize>)> {
        let history = self.history;
        let [_, truth] = history.states(&history.events[client.deepest].id)?;
        truth.iter().find_map(|(slot, right)| {
            let own = answer.state.get(slot);
            if own.is_some_and(|own| own == right.as_str()) {
                return None;
            }
            let (right, own) = (history.place(right.as_str())?, own.and_then(|own| history.place(own)));
            let undone = client.held.contains(&right);
            let owed = match slot.0.as_str() {
                "m.room.member" => {
                    // Merges of many branches often bring old memberships back, in ways that no pair of them explains.
                    let counts = own.is_none() || !answer.follows;
                    answer.has_members && counts && self.is_verifiable(person, answer, right)
                }
                _ => answer.has_the_rest && (undone || history.events[right].is_vital()),
            };
            let stale = own.is_none_or(|own| history.is_ancestor(own, right));
            let explained = |judge: &Judge<'_>| judge.may_merge_to(slot, own, client, answer.at, undone);
            let explained_without = |judge: &Judge<'_>, lacks: &[bool]| {
                explained(judge) || (own.is_none() && self.may_empty_at_gap(slot, client, answer.at, lacks))
            };
            (owed && stale && !explained(self) && !self.without_keys(person, client, right, explained_without))
                .then_some((right, own))
        })
    }

    /// Whether `holds` is true once some servers' events are left out, but for those that the client has or that these cite.
    /// The event at `right` stays in.
    fn without_keys(
        &self,
        person: Person,
        client: &Client,
        right: usize,
        holds: impl Fn(&Judge<'_>, &[bool]) -> bool,
    ) -> bool {
        let (history, own) = (self.history, server_name(person.server));
        let mut known = BTreeSet::from_iter([&client.held, &client.shown, &client.late].into_iter().flatten().copied());
        known.insert(right);
        for place in (0..history.events.len()).rev() {
            let cited = history.grounds(place).filter(|_| known.contains(&place));
            known.extend(Vec::from_iter(cited));
        }
        let founder = Vec::from_iter(history.events[0].signers());
        let signers = |place: usize| {
            history.events[place].signers().filter(|signer| signer.0 != own && !founder.contains(signer))
        };
        let unknown = (0..history.events.len()).filter(|place| !known.contains(place));
        let suspects = Vec::from_iter(BTreeSet::from_iter(unknown.flat_map(signers)));
        subsets(&Vec::from_iter(&suspects)).any(|keyless| {
            let mut lacks = Vec::<bool>::new();
            for place in 0..history.events.len() {
                let waits = !known.contains(&place) && signers(place).any(|signer| keyless.contains(&&signer));
                lacks.push(waits || history.grounds(place).any(|cited| lacks[cited]));
            }
            let Ok(history) = &history.blind_to(&lacks) else { return false };
            holds(&Judge { history, passing: OnceCell::new(), ..*self }, &lacks)
        })
    }

    /// Whether `slot` is empty after a merge with another branch, in whose state it has an event that waits for a key. The
    /// state at a gap has no older event to stand in for that one.
    fn may_empty_at_gap(&self, slot: &Slot, client: &Client, time: Duration, lacks: &[bool]) -> bool {
        let (history, tip) = (self.history, client.deepest);
        let waits = |id: &str| history.place(id).is_some_and(|place| lacks[place]);
        let after = |place: usize| history.states(&history.events[place].id).map(|[_, after]| after);
        let is_beside =
            |other: &usize| self.born[*other] <= time && !lacks[*other] && !history.is_ancestor(*other, tip);
        let states = (0..history.events.len()).filter(is_beside).filter_map(after);
        states.filter(|state| state.get(slot).is_some_and(|id| waits(id.as_str()))).any(|state| {
            let mut known = state.clone();
            known.retain(|_, id| !waits(id.as_str()));
            after(tip).and_then(|own| history.merge(&[own, &known])).is_some_and(|merged| !merged.contains_key(slot))
        })
    }

    /// Whether the server of `person` surely has the keys for the event at `place` and its auth chain: its own, and the one
    /// that signed the create event. Other members may be missing for as long as their keys are.
    fn is_verifiable(&self, person: Person, answer: &SyncAnswer, place: usize) -> bool {
        let (events, own) = (&self.history.events, server_name(person.server));
        let is_known = |signer: (&str, Vec<&str>)| signer.0 == own || events[0].signers().any(|first| first == signer);
        let (mut stack, mut met) = (vec![place], BTreeSet::new());
        while let Some(place) = stack.pop() {
            if met.insert(place) && !answer.state.values().any(|id| *id == events[place].id) {
                if !events[place].signers().all(is_known) {
                    return false;
                }
                stack.extend(self.history.grounds(place));
            }
        }
        true
    }

    /// Whether a merge of the client's deepest event with others that existed by `time` could leave `value` in `slot`. An
    /// ancestor has `undone` what the client held only if it may still be an extremity.
    fn may_merge_to(&self, slot: &Slot, value: Option<usize>, client: &Client, time: Duration, undone: bool) -> bool {
        let (history, tip) = (self.history, client.deepest);
        let gives = |state: &weft_oracle::State| state.get(slot).and_then(|id| history.place(id.as_str())) == value;
        let after = |place: usize| history.states(&history.events[place].id).map(|[_, after]| after);
        let others = (0..history.events.len()).filter(|other| self.born[*other] <= time);
        let (mut earlier, beside): (Vec<_>, Vec<_>) = others.partition(|other| history.is_ancestor(*other, tip));
        if beside.iter().any(|other| after(*other).is_some_and(gives)) {
            return true;
        }
        earlier.retain(|other| !undone || client.may_be_tip(history, *other));
        let states = BTreeMap::from_iter(beside.iter().chain(&earlier).map(|other| (after(*other), *other)));
        let tips =
            client.shown.iter().rev().copied().filter(|other| *other != tip && client.may_be_tip(history, *other));
        let tips = Vec::from_iter(tips);
        // A short timeline does not show the other extremities, and three can lose a slot that any two of them keep.
        // A room that comes afresh shows none, not even those from before a gap.
        let is_unseen = |other: &usize| beside.contains(other) || client.shown.iter().all(|shown| shown > other);
        let rivals = Vec::from_iter(states.values().copied().filter(is_unseen));
        let pairs = rivals.iter().flat_map(|first| {
            let apart = move |second: &&usize| first < *second && !history.is_ancestor(*first, **second);
            rivals.iter().filter(apart).map(|second| vec![*first, *second])
        });
        let merges = states.into_values().map(|other| vec![other]).chain(subsets(&tips)).chain(pairs);
        let mut merged = merges.filter_map(|others| history.resolve(&others.into_iter().chain([tip]).collect()));
        let is_timely = |merge: &&passing::Passing| {
            let follows = |other: &usize| merge.tips.len() > 2 || history.is_ancestor(tip, *other);
            merge.tips.iter().any(|other| beside.contains(other) && follows(other))
        };
        let passing = || self.passing.get_or_init(|| passing::states(history, self.timelines));
        merged.any(|state| gives(&state)) || passing().iter().filter(is_timely).any(|merge| gives(&merge.state))
    }
}

/// Each choice of one or more among the first few of `all`.
fn subsets<T: Copy>(all: &[T]) -> impl Iterator<Item = Vec<T>> {
    let few = &all[..all.len().min(6)];
    (1..1 << few.len())
        .map(move |bits: usize| (0..few.len()).filter(|at| bits >> at & 1 == 1).map(|at| few[at]).collect())
}
