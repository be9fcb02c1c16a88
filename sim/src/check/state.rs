//! Each server's state is the oracle's at every merge that it has seen, and after the heal all servers agree.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use serde_json::Value;

use super::{History, Reaches, Slots, attends, audit, current_state, difference, is_joined, liveness};
use crate::{
    Checker,
    cluster::{encoded, items},
    plan::{Person, Role},
    play::{Room, Stage},
};

/// An event names at most this many parents, so with this many it may not follow from the whole current state.
const MAX_PARENTS: usize = 20;

type Truth<'a> = (&'a History, &'a Reaches<'a>);

/// The messages that tie a room's branches together.
pub struct Knot {
    /// Each speaker, the state that they saw just before, and their message.
    spoken: Vec<(Person, Slots, String)>,
    /// The state that each speaker who is still joined saw at the end.
    last: Vec<(Person, Slots)>,
}

/// Servers soft-fail different events, so their states need agree only once later events have tied those in. Each
/// home speaks in turn, then each visitor that believes it is in the room, and then the first home again.
pub async fn tie_in(stage: &Stage, room: &Room) -> anyhow::Result<Knot> {
    let mut speakers = room.anchors.clone();
    for server in (0..stage.world.servers).filter(|server| !room.is_home(*server)) {
        for person in Role::ALL.map(|role| Person { server, role }) {
            if is_joined(stage, person, room).await? {
                speakers.push(person);
                break;
            }
        }
    }
    let mut knot = Knot { spoken: Vec::new(), last: Vec::new() };
    for &speaker in speakers.iter().chain(&room.anchors[..1]) {
        let state = current_state(stage, speaker, room).await?;
        match stage.say(speaker, room).await {
            Ok(id) => knot.spoken.push((speaker, state, id)),
            Err(error) if room.anchors.contains(&speaker) => {
                let message = format!("{speaker} may no longer speak in room {}: {error}", room.number);
                stage.cluster.journal.violation(Checker::State.says(message).on(speaker.server));
            }
            Err(_) => {}
        }
        liveness::settle(stage).await;
    }
    for speaker in speakers {
        if is_joined(stage, speaker, room).await? {
            knot.last.push((speaker, current_state(stage, speaker, room).await?));
        }
    }
    Ok(knot)
}

/// Who was given a state, and whether it is that before or after an event.
#[derive(Clone, Copy, PartialEq)]
enum Given {
    ClientBefore,
    ClientAfter,
    PeerBefore,
}

/// Reports a state of `server` that is not the oracle's around the event `id`.
///
/// A slot may differ if the server can't judge the oracle's event there, or if what it can judge leads to its own. To other
/// servers it also names an event that waits, if the slot is otherwise empty or it is a user's own membership and undoes no ban.
fn compare(stage: &Stage, (history, reaches): Truth<'_>, server: usize, seen: &Slots, id: &str, given: Given) -> bool {
    let Some(states) = history.states(id) else { return true };
    let side = usize::from(given == Given::ClientAfter);
    let mut expected: Slots = states[side].iter().map(|(slot, id)| (slot.clone(), id.to_string())).collect();
    for slot in seen.keys().chain(states[side].keys()) {
        let (own, right) = (seen.get(slot), expected.get(slot));
        let follows =
            |blind: [&weft_oracle::State; 2]| blind[side].get(slot).map(|id| id.as_str()) == own.map(String::as_str);
        let may_be_named = |own: &&String| {
            let is_own =
                slot.0 == "m.room.member" && history.event(own).is_some_and(|event| event.pdu["sender"] == slot.1);
            let is_banned = history.field(states[side], slot, "membership") == Some("ban");
            given == Given::PeerBefore && (right.is_none() || is_own && !is_banned)
        };
        if own != right
            && (right.into_iter().chain(own.filter(may_be_named)).any(|id| reaches.cannot_judge(server, id))
                || reaches.blind_states(server, id).is_some_and(follows))
        {
            expected.remove(slot);
            expected.extend(own.map(|own| (slot.clone(), own.clone())));
        }
    }
    let Some(difference) = difference([format!("hs{server}"), "the oracle".to_owned()], [seen, &expected]) else {
        return true;
    };
    let (when, event) = (["before", "after"][side], history.describe(id));
    let violation = Checker::State.says(format!("in room {}, {when} {event}, {difference}", history.room));
    stage.cluster.journal.violation(violation.on(server).at(id).showing(difference));
    false
}

pub async fn check(
    stage: &Stage,
    room: &Room,
    history: &History,
    reaches: &Reaches<'_>,
    timelines: &[(Person, Vec<Value>)],
    knot: Option<Knot>,
) -> anyhow::Result<()> {
    let truth = (history, reaches);
    if !merges(stage, room, truth, timelines).await? {
        return Ok(());
    }
    let rejected = Vec::from_iter(room.sent.borrow().iter().filter(|sent| history.is_rejected(&sent.id)).cloned());
    for sent in rejected.iter().filter(|sent| !reaches.seems_allowed(sent.by.server, &sent.id)) {
        // A server that took it on a state that was not whole must have rejected it since.
        let (server, path) = (sent.by.server, format!("/v1/event/{}", encoded(&sent.id)));
        if sent.provisional && (!attends(stage, room, server) || audit(stage, server, &path).await?.is_none()) {
            continue;
        }
        let message = format!("hs{} accepted {}, which the oracle rejects", sent.by.server, history.describe(&sent.id));
        stage.cluster.journal.violation(Checker::State.says(message).on(sent.by.server).at(&sent.id));
    }
    let Some(Knot { spoken, last }) = knot else { return Ok(()) };
    let whole = |id: &str| history.event(id).is_some_and(|event| event.parents.len() < MAX_PARENTS);
    for (speaker, state, id) in spoken.iter().filter(|(.., id)| whole(id)) {
        compare(stage, truth, speaker.server, state, id, Given::ClientBefore);
    }
    let Some((.., end)) = spoken.last().filter(|_| spoken.iter().all(|(.., id)| whole(id))) else { return Ok(()) };
    let Some((place, [_, after])) = history.place(end).zip(history.states(end)) else { return Ok(()) };
    let tied = |id: &str| id == end || history.place(id).is_some_and(|earlier| history.is_ancestor(earlier, place));
    for (person, state) in last {
        // Nobody owes a visitor anything once a merge has put it out of the room, or if its message was not taken.
        let member = history.field(after, &("m.room.member".to_owned(), person.id()), "membership") == Some("join");
        let heard = spoken.iter().any(|(speaker, ..)| *speaker == person) && spoken.iter().all(|(.., id)| tied(id));
        // Nor do two servers come to agree if one can't take in what the other says.
        let apart = |(speaker, _, id): &(Person, Slots, String)| {
            reaches.is_beyond(room.anchors[0].server, id) && speaker.server == person.server
                || reaches.is_beyond(person.server, id)
        };
        if (room.anchors.contains(&person) || member && heard) && !spoken.iter().any(apart) {
            compare(stage, truth, person.server, &state, end, Given::ClientAfter);
        }
    }
    Ok(())
}

/// Goes through the merges in order, and stops at the first where a server is wrong.
async fn merges(
    stage: &Stage,
    room: &Room,
    truth: Truth<'_>,
    timelines: &[(Person, Vec<Value>)],
) -> anyhow::Result<bool> {
    let ((history, _), mut servers) = (truth, Vec::new());
    for server in 0..stage.world.servers {
        let mut inside = room.is_home(server);
        for role in Role::ALL {
            inside = inside || is_joined(stage, Person { server, role }, room).await?;
        }
        servers.extend(inside.then_some(server));
    }
    let shown: BTreeSet<_> = timelines
        .iter()
        .flat_map(|(anchor, events)| {
            events.iter().filter_map(|event| Some((anchor.server, event["event_id"].as_str()?)))
        })
        .collect();
    for event in history.events.iter().filter(|event| event.parents.len() > 1) {
        let Some([before, _]) = history.states(&event.id) else { continue };
        let parents = event.parents.iter().filter_map(|parent| history.states(&history.events[*parent].id));
        let emptied = parents.flat_map(|[_, after]| after.keys()).any(|slot| !before.contains_key(slot));
        stage.cluster.journal.mark("state_reset", emptied.into());

        let path = format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&event.id));
        let answers = try_join_all(servers.iter().map(|server| audit(stage, *server, &path))).await?;
        for (&server, answer) in servers.iter().zip(answers) {
            let Some(answer) = answer else {
                if shown.contains(&(server, event.id.as_str())) {
                    let message =
                        format!("hs{server} shows {}, but gives no state for it", history.describe(&event.id));
                    stage.cluster.journal.violation(Checker::State.says(message).on(server).at(&event.id));
                }
                continue;
            };
            let ids: BTreeSet<&str> = items(&answer["pdu_ids"]).iter().filter_map(Value::as_str).collect();
            let equal = ids.len() == before.len() && before.values().all(|id| ids.contains(id.as_str()));
            if !equal && !compare(stage, truth, server, &history.slots(ids.into_iter()), &event.id, Given::PeerBefore) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
