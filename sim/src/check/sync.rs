//! A client's folded syncs equal `/state`, and its timeline has no hole and no repeat.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{CLIENT_LAG, History, Reaches, Slots, attends, current_state, difference, is_joined, privacy, timeline};
use crate::{
    Checker, Violation,
    cluster::{encoded, items, server_name},
    plan::Person,
    play::{Folded, Room, Stage},
};

/// How many of a client's latest gaps it pages back into.
const GAPS_PAGED: usize = 2;

/// The ID of an event that is in a timeline from the start or never. A redaction is held back until its target comes.
pub fn fixed_id(event: &Value) -> Option<String> {
    event["event_id"].as_str().filter(|_| event["type"] != "m.room.redaction").map(str::to_owned)
}

/// Of a user's changes to their membership within one millisecond, `/sync` shows last the one that holds. This puts
/// each run of them back in the order of `paged`. Whether the right one came last shows in the folded state.
fn untied(mut folded: Folded, paged: &[Value]) -> Folded {
    let is_own_membership = |event: &Value| event["type"] == "m.room.member" && event["state_key"] == event["sender"];
    let is_tie = |one: &Value, other: &Value| {
        [one, other].into_iter().all(is_own_membership)
            && ["sender", "origin_server_ts"].into_iter().all(|field| one[field] == other[field])
    };
    for tie in paged.chunk_by(is_tie).filter(|tie| tie.len() > 1) {
        let place = |id: &String| tie.iter().position(|event| event["event_id"] == **id);
        for (_, ids) in &mut folded.stretches {
            ids.chunk_by_mut(|one, other| place(one).and(place(other)).is_some())
                .for_each(|run| run.sort_by_key(place));
        }
    }
    folded
}

/// An event that a client's timeline stepped over, before a later gap.
pub struct Skip {
    id: String,
    /// The servers whose keys the client's own is known to have had by then.
    heard: BTreeSet<String>,
    /// The events that the client had been given by then.
    given: Vec<String>,
    violation: Violation,
}

pub async fn check(stage: &Stage, room: &Room) -> anyhow::Result<Vec<Skip>> {
    let mut skips = Vec::new();
    for &person in stage.users.keys().filter(|person| attends(stage, room, person.server)) {
        if let Some(violation) = of_client(stage, room, person, &mut skips).await? {
            stage.cluster.journal.violation(violation.on(person.server));
        }
    }
    Ok(skips)
}

/// An event may take its place in history late only if it, or one that authorizes it, waited for a key.
pub fn check_skips(stage: &Stage, history: &History, skips: Vec<Skip>) {
    let with_grounds = |ids: &[String]| {
        let mut chain = Vec::from_iter(ids.iter().filter_map(|id| history.place(id)));
        let mut met = BTreeSet::from_iter(chain.iter().copied());
        while let Some(place) = chain.pop() {
            chain.extend(history.grounds(place).filter(|cited| met.insert(*cited)));
        }
        met
    };
    let may_have_waited = |Skip { id, heard, given, .. }: &Skip| {
        let is_unheard = |place: &usize| history.events[*place].signers().any(|(server, _)| !heard.contains(server));
        history.place(id).iter().any(is_unheard)
            || with_grounds(std::slice::from_ref(id)).difference(&with_grounds(given)).any(is_unheard)
    };
    if let Some(skip) = skips.into_iter().find(|skip| !may_have_waited(skip)) {
        stage.cluster.journal.violation(skip.violation);
    }
}

/// An event may leave a client's timeline only if it is rejected or hidden from them, once their server has what it can get.
pub fn check_withdrawals(stage: &Stage, room: &Room, history: &History, reaches: &Reaches<'_>) {
    for (person @ Person { server, .. }, id) in room.withdrawn.borrow().iter() {
        stage.cluster.journal.mark("withdrawn_event", 1);
        if !history.is_rejected(id)
            && !reaches.seems_refused(*server, id)
            && !privacy::is_closed_to(history, *person, id)
        {
            let message =
                format!("in room {}, hs{server} gave {id} in a sync, and paging does not show it", room.number);
            stage.cluster.journal.violation(Checker::Sync.says(message).on(*server).at(id));
        }
    }
}

async fn of_client(
    stage: &Stage,
    room: &Room,
    person: Person,
    skips: &mut Vec<Skip>,
) -> anyhow::Result<Option<Violation>> {
    let kind = if stage.slides(person) { "sliding sync" } else { "sync" };
    let says = |what: String| Checker::Sync.says(format!("in room {}, by {kind}, {what}", room.number));
    let folded = || stage.seen[&person].borrow().rooms.get(&room.id).cloned();
    if !is_joined(stage, person, room).await? {
        let told = stage.cluster.within(CLIENT_LAG, async || folded().is_none()).await;
        return Ok((!told).then(|| says(format!("{person} never hears that they are out"))));
    }
    let mut events = timeline(stage, person, room, true).await?;
    // Paging back can fetch a redaction after an earlier page has shown its target.
    if privacy::unredacted(&events).next().is_some() {
        events = timeline(stage, person, room, true).await?;
    }
    privacy::of_timeline(stage, person, &events);
    // A client that loads members lazily is owed no membership but its own.
    let owed = |mut state: Slots| {
        state.retain(|(kind, key), _| !stage.is_lazy(person) || kind != "m.room.member" || *key == person.id());
        state
    };
    let (log, state): (Vec<_>, _) =
        (events.iter().filter_map(fixed_id).collect(), owed(current_state(stage, person, room).await?));
    let folded = || folded().map(|folded| if stage.slides(person) { folded } else { untied(folded, &events) });
    // After a gap the client knows that it must page back, so a last stretch that is empty is up to date.
    let at_end =
        |folded: &Folded| folded.stretches.last().is_some_and(|(_, ids)| ids.is_empty() || ids.last() == log.last());
    let caught_up = async || folded().is_some_and(|folded| at_end(&folded) && owed(folded.state) == state);
    stage.cluster.within(CLIENT_LAG, caught_up).await;
    let folded = folded().unwrap_or_default();
    let holders = [format!("{person}'s client"), "/state".to_owned()];
    if let Some(difference) = difference(holders, [&owed(folded.state.clone()), &state]) {
        let event = difference.slots.iter().find_map(|(_, [_, event])| event.clone()).unwrap_or_default();
        return Ok(Some(says(difference.to_string()).at(&event).showing(difference)));
    }
    if let Some(last) = log.last().filter(|_| !at_end(&folded)) {
        return Ok(Some(says(format!("{person}'s timeline does not end at {last}")).at(last)));
    }

    let places: BTreeMap<&String, usize> = log.iter().zip(0..).collect();
    let senders = events.iter().filter(|event| fixed_id(event).is_some()).map(|event| event["sender"].as_str());
    let servers = Vec::from_iter(senders.map(|sender| sender.and_then(|id| id.split_once(':')).unwrap_or_default().1));
    let (mut given, mut heard) = (BTreeSet::new(), BTreeSet::from([server_name(person.server)]));
    for (index, (token, ids)) in folded.stretches.iter().enumerate() {
        if let Some(id) = ids.iter().find(|id| !given.insert(*id)) {
            return Ok(Some(says(format!("{person} is given {id} twice")).at(id)));
        }
        // The members can change which events count and who may see them. A gap then tells the client to page again.
        let voided =
            ids.iter().rposition(|id| folded.provisional.contains(id)).filter(|_| index + 1 < folded.stretches.len());
        let (token, ids) = voided.map_or((token, &ids[..]), |last| (&None, &ids[last + 1..]));
        // So can a key that comes late. `check_withdrawals` sees to it that only those go that should.
        let (ids, gone): (Vec<_>, Vec<_>) =
            ids.iter().cloned().partition(|id| places.contains_key(id) || index + 1 == folded.stretches.len());
        room.withdrawn.borrow_mut().extend(gone.into_iter().map(|id| (person, id)));
        if let Some(id) = ids.iter().find(|id| !places.contains_key(id)) {
            return Ok(Some(says(format!("{person} is given {id}, which paging does not show")).at(id)));
        }
        // An event whose key came late takes its place in history, and then too a gap follows.
        heard.extend(ids.iter().map(|id| servers[places[id]].to_owned()));
        for pair in ids.windows(2) {
            let violation = || {
                let message = format!("{person} is given {} straight after {}, and paging disagrees", pair[1], pair[0]);
                says(message).at(&pair[1]).on(person.server)
            };
            match log.get(places[&pair[0]] + 1..places[&pair[1]]) {
                Some(between) if between.is_empty() || index + 1 < folded.stretches.len() => {
                    skips.extend(between.iter().map(|id| Skip {
                        id: id.clone(),
                        heard: heard.clone(),
                        given: given.iter().copied().cloned().collect(),
                        violation: violation(),
                    }))
                }
                _ => return Ok(Some(violation())),
            }
        }
        let (Some(token), Some(first), true) = (token, ids.first(), index + GAPS_PAGED >= folded.stretches.len())
        else {
            continue;
        };
        let path = room.path(&format!("/messages?dir=b&limit=5&from={}", encoded(token)));
        let page = stage.cluster.client.get(&stage.users[&person], &path).await?;
        let earlier: Vec<_> = items(&page["chunk"]).iter().rev().filter_map(fixed_id).collect();
        if !log[..places[first]].ends_with(&earlier)
            && !filled_a_hole(stage, room, person, &log, &earlier, first).await?
        {
            return Ok(Some(
                says(format!("{person}'s prev_batch does not lead to the events before {first}")).at(first),
            ));
        }
    }
    Ok(None)
}

/// Whether a page has fetched history that `log` stepped over, and is what now comes before `first`. Paging tries a hole
/// again after a rest, which may end between two requests.
async fn filled_a_hole(
    stage: &Stage,
    room: &Room,
    person: Person,
    log: &[String],
    page: &[String],
    first: &String,
) -> anyhow::Result<bool> {
    let now = Vec::from_iter(timeline(stage, person, room, true).await?.iter().filter_map(fixed_id));
    let has_only_grown = now.iter().filter(|id| log.contains(id)).eq(log);
    Ok(has_only_grown && now.iter().position(|id| id == first).is_some_and(|place| now[..place].ends_with(page)))
}
