//! Taking in the events whose wait is over.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use ruma::{RoomId, ServerName};
use serde_json::value::RawValue;
use weft_event::{Pdu, Unverified};
use weft_room::{Blocker, DueEvent, OwnView, Queue, Role};
use weft_store::{Result, version};

use super::{sources, through_any};
use crate::{
    FederationLayer,
    history::fetch::Fetcher,
    keys::{
        keyring::stored_keys,
        search::Causes,
        verify::{Checked, Flaw, check_each},
    },
};

/// How many servers are asked for an event's history, beside the one that sent it.
const OTHER_SERVERS: usize = 2;

/// For how many events of a batch another copy is sought.
const SECOND_OPINIONS: usize = 10;

/// A batch of this many takes in none of the events that it frees.
const FULL_BATCH: usize = 1000;

/// A copy of the event that verifies, from one of the room's servers.
async fn other_copy(hs: &Arc<FederationLayer>, room: &RoomId, due: &DueEvent) -> Result<Option<Pdu>> {
    for server in sources(hs, room, None, OTHER_SERVERS)? {
        let fetcher = Fetcher::new(hs, &server, room)?;
        let json = fetcher.event(due.id.clone()).await.ok().flatten();
        let event = json.and_then(|json| Unverified::parse_historic(&json, &fetcher.rules).ok());
        let event = Vec::from_iter(event.filter(|event| event.claims().id == due.id && event.claims().room == room));
        if let Some(Checked { pdu, flaw: None }) = check_each(hs, event, &fetcher.rules, &Causes::new()).await?.pop() {
            return Ok(Some(pdu));
        }
    }
    Ok(None)
}

/// Takes the next events of `queue`, and gives those that verify. The others wait on.
async fn verified(
    hs: &Arc<FederationLayer>,
    room: &RoomId,
    queue: Queue,
    above: Option<u64>,
) -> Result<Vec<(DueEvent, Pdu)>> {
    let due_events = hs.room(room, move |room| room.due_events(queue, above)).await?;
    let rules = version::rules(OwnView::required(hs, room)?.version())?;
    let (mut copies, mut events, mut sound) = (Vec::new(), Vec::new(), Vec::new());
    for mut due in due_events {
        let json = due.json.take().and_then(|json| RawValue::from_string(json).ok());
        match json.and_then(|json| Unverified::parse_historic(&json, &rules).ok()) {
            Some(event) => {
                copies.push(due);
                events.push(event);
            }
            None => sound.extend(due.stored.take().map(|pdu| (due, pdu))),
        }
    }
    let (mut flawed, mut second_opinions) = (Vec::new(), 0..SECOND_OPINIONS);
    let has_keys = |server: &ServerName| stored_keys(&hs.reader(), server, false).is_ok_and(|keys| !keys.is_empty());
    for (due, Checked { pdu, flaw }) in copies.into_iter().zip(check_each(hs, events, &rules, &Causes::new()).await?) {
        match flaw {
            None => sound.push((due, pdu)),
            Some(Flaw { blocker, .. }) => {
                // Its signer publishes keys, and not this one. Whoever gave us the copy may have changed its signatures.
                let doubted = matches!(&blocker, Blocker::Key { server, .. } if has_keys(server));
                let other =
                    if doubted && second_opinions.next().is_some() { other_copy(hs, room, &due).await? } else { None };
                match other {
                    Some(pdu) => sound.push((due, pdu)),
                    None => flawed.push((due, pdu, blocker)),
                }
            }
        }
    }
    if !flawed.is_empty() {
        let turn = hs.room(room, move |room| {
            flawed.iter().try_for_each(|(due, pdu, blocker)| match blocker {
                Blocker::Forged => room.drop_forged(&due.id),
                _ => room.keep(pdu, due.source.as_deref().unwrap_or(pdu.sender.server_name()), due.role, blocker),
            })
        });
        turn.await?;
    }
    sound.sort_by_key(|(due, _)| due.depth);
    Ok(sound)
}

pub(super) async fn store(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    let (due_events, pdus): (Vec<_>, Vec<_>) = verified(hs, room, Queue::Store, None).await?.into_iter().unzip();
    let Some(first) = due_events.into_iter().next() else { return Ok(()) };
    let source = first.source.unwrap_or_else(|| hs.name().to_owned());
    hs.room(room, move |room| room.add_or_keep(pdus, &source)).await
}

pub(super) async fn place(hs: &Arc<FederationLayer>, room: &RoomId) -> Result<()> {
    let mut due_events = VecDeque::from(verified(hs, room, Queue::Place, None).await?);
    let (others, mut freed) = (sources(hs, room, None, OTHER_SERVERS)?, BTreeSet::new());
    while let Some((DueEvent { id, source, role, .. }, pdu)) = due_events.pop_front() {
        let source = source.filter(|source| source != hs.name());
        let rest = others.iter().filter(|other| Some(*other) != source.as_ref());
        let mut servers = Vec::from_iter(source.iter().chain(rest).cloned());
        // Most need nothing fetched, so they are placed even if nobody is left to ask.
        servers.extend(servers.is_empty().then(|| pdu.sender.server_name().to_owned()));
        let pdu = &pdu;
        let outcome = through_any(hs, room, &servers, |fetcher| async move {
            if let Role::Past(pos) = role {
                fetcher.fill_kept_place(pdu, pos).await
            } else {
                fetcher.complete(pdu).await
            }
        });
        if !outcome.await.is_err_and(|error| error.is_transient()) && role == Role::Pushed {
            hs.room(room, move |room| room.finish_due_event(&id)).await?;
        }
        // Those that waited for it may be ancestors of the rest, which would be shown before them and judged without them.
        let Some((next, _)) = due_events.front().filter(|_| due_events.len() < FULL_BATCH) else { continue };
        let (depth, known) = (next.depth, freed.len());
        freed.extend(OwnView::required(hs, room)?.due_above(depth)?);
        if freed.len() > known {
            due_events.extend(verified(hs, room, Queue::Place, Some(depth)).await?);
            due_events.make_contiguous().sort_by_key(|(due, _)| due.depth);
        }
    }
    Ok(())
}
