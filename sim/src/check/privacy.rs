//! Nobody receives what they may not see.

use std::{cell::LazyCell, collections::BTreeSet};

use serde_json::Value;

use super::{Event, History, Reaches, passing, reach::has_waited};
use crate::{
    Checker, Journal,
    plan::Person,
    play::{FORGED, Room, Stage},
};

fn report(journal: &Journal, person: Person, event: &Value, what: &str) {
    let id = event["event_id"].as_str().unwrap_or_default();
    journal.violation(Checker::Privacy.says(format!("{person} is shown {id}, {what}")).on(person.server).at(id));
}

/// What can be told from one event as it is shown.
pub fn of_event(journal: &Journal, person: Person, event: &Value) {
    if !event["content"][FORGED].is_null() {
        report(journal, person, event, "which the rogue server forged");
    }
    if !event["unsigned"]["transaction_id"].is_null() && event["sender"] != person.id() {
        report(journal, person, event, "with its sender's transaction ID");
    }
}

/// The messages that have content left, though their redaction is among `events`.
pub fn unredacted(events: &[Value]) -> impl Iterator<Item = &Value> {
    let redactions = events.iter().filter(|event| event["type"] == "m.room.redaction");
    let targets: BTreeSet<_> =
        redactions.filter_map(|event| event["redacts"].as_str().or(event["content"]["redacts"].as_str())).collect();
    let redacted = move |event: &Value| event["event_id"].as_str().is_some_and(|id| targets.contains(id));
    events.iter().filter(move |event| redacted(event) && !event["content"]["body"].is_null())
}

pub fn of_timeline(stage: &Stage, person: Person, events: &[Value]) {
    for event in unredacted(events) {
        report(&stage.cluster.journal, person, event, "with the content that was redacted");
    }
}

/// Whether the server of `person` has died, and its disk says that they had been in the room.
fn joined_and_died(stage: &Stage, room: &Room, person: Person) -> bool {
    let ([_, rows], user) = (stage.cluster.machines[person.server].hardware.disk.past_and_present(), person.id());
    let (Ok(user), Ok(room)) = (user.as_str().try_into(), room.id.as_str().try_into()) else { return false };
    let standing = weft_room::standing(&rows, user, room).ok().flatten();
    stage.cluster.is_dead(person.server) && standing.is_some_and(|standing| standing.value.departed.is_some())
}

/// The history without the kicks and bans of `person` that their server could not verify when they came, if there are any.
fn without_late_removals(stage: &Stage, history: &History, person: Person) -> Option<History> {
    let is_late = |Event { id, pdu, .. }: &Event| {
        pdu["state_key"] == person.id()
            && matches!(pdu["content"]["membership"].as_str(), Some("leave" | "ban"))
            && has_waited(stage, history, person.server, id)
    };
    let late = Vec::from_iter(history.events.iter().map(is_late));
    late.contains(&true).then(|| history.blind_to(&late).ok())?
}

/// Whether history visibility hides an event from `person`, whenever they join.
pub fn is_closed_to(history: &History, person: Person, id: &str) -> bool {
    let (setting, own) =
        (("m.room.history_visibility".to_owned(), String::new()), ("m.room.member".to_owned(), person.id()));
    history.states(id).is_some_and(|both| {
        both.into_iter().all(|state| {
            let rule = (history.field(state, &setting, "history_visibility"), history.field(state, &own, "membership"));
            !matches!(rule, (_, Some("join")) | (Some("invited"), Some("invite")))
                && matches!(rule.0, Some("invited" | "joined"))
        })
    })
}

/// Holds every event that a user was shown against the spec's rules of history visibility, on the oracle's states.
pub fn check(stage: &Stage, room: &Room, history: &History, reaches: &Reaches<'_>, timelines: &[(Person, Vec<Value>)]) {
    let states: Vec<_> = history.events.iter().filter_map(|event| history.states(&event.id)).collect();
    let setting = ("m.room.history_visibility".to_owned(), String::new());
    let visibilities: Vec<_> =
        states.iter().map(|both| both.map(|state| history.field(state, &setting, "history_visibility"))).collect();
    let passing = LazyCell::new(|| passing::states(history, timelines));
    for (&person, seen) in &stage.seen {
        let (seen, own) = (seen.borrow(), ("m.room.member".to_owned(), person.id()));
        let mut sights = seen.sights.get(&room.id).into_iter().flatten();
        // What let them in may have died with a server.
        if stage.cluster.dead().next().is_some() && sights.any(|(id, _)| history.place(id).is_none()) {
            continue;
        }
        let memberships: Vec<_> =
            states.iter().map(|both| both.map(|state| history.field(state, &own, "membership"))).collect();
        if !memberships.iter().any(|both| both.contains(&Some("join"))) && joined_and_died(stage, room, person) {
            continue;
        }
        let across_gaps = LazyCell::new(|| passing::across_gaps(history, |at| memberships[at][1] == Some("join")));
        let unremoved = LazyCell::new(|| without_late_removals(stage, history, person));
        for (id, sight) in seen.sights.get(&room.id).into_iter().flatten() {
            let Some(place) = history.place(id) else { continue };
            // With forks, "later" is any point that does not come before the event.
            let later = |holds: &dyn Fn(usize) -> bool| {
                (0..states.len()).rev().any(|at| holds(at) && !history.is_ancestor(at, place))
            };
            let joined_later = || sight.while_joined || later(&|at| memberships[at].contains(&Some("join")));
            let joined_in = |merges: &[passing::Passing]| {
                let mut joined =
                    merges.iter().filter(|merge| history.field(&merge.state, &own, "membership") == Some("join"));
                joined.any(|merge| merge.tips.iter().any(|tip| !history.is_ancestor(*tip, place)))
            };
            let allows = |side: usize, joined_later: &dyn Fn() -> bool| match (
                visibilities[place][side],
                memberships[place][side],
            ) {
                (Some("world_readable"), _) | (_, Some("join")) | (Some("invited"), Some("invite")) => true,
                (Some("invited" | "joined"), _) => false,
                _ => joined_later(),
            };
            let may_see = |joined_later: &dyn Fn() -> bool| {
                let readable_later = || later(&|at| visibilities[at][1] == Some("world_readable"));
                allows(0, joined_later)
                    || allows(1, joined_later)
                    || sight.as_state && (joined_later() || readable_later())
            };
            // A server must not act on a ban that it can't verify, since anyone could have made that up.
            let joined_blindly = || {
                let is_joined = |[before, _]: [_; 2]| history.field(before, &own, "membership") == Some("join");
                states[place][0].get(&own).is_some_and(|id| reaches.cannot_judge(person.server, id.as_str()))
                    && reaches.blind_states(person.server, id).is_some_and(is_joined)
            };
            let joined_meanwhile = || {
                let states = unremoved.as_ref().and_then(|history| history.states(id));
                states.is_some_and(|[before, _]| history.field(before, &own, "membership") == Some("join"))
            };
            if !(history.events[place].pdu["state_key"] == own.1
                || may_see(&joined_later)
                || joined_blindly()
                || joined_meanwhile()
                || may_see(&|| joined_in(&passing) || joined_in(&across_gaps)))
            {
                let (visibility, membership) =
                    (visibilities[place][0].unwrap_or("shared"), memberships[place][0].unwrap_or("none"));
                let message = format!(
                    "in room {}, {person} is shown {} {}, where history is `{visibility}` and their membership is `{membership}`",
                    room.number,
                    history.describe(id),
                    if sight.as_state { "as state" } else { "in a timeline" },
                );
                stage.cluster.journal.violation(Checker::Privacy.says(message).on(person.server).at(id));
            }
        }
    }
}
