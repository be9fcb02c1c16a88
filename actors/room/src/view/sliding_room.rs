//! A room as sliding sync shows it: the end of its log, and just the state that the client asked for.

use std::{collections::BTreeSet, ops::ControlFlow};

use ruma::api::client::filter::RoomEventFilter;
use weft_core::log::{
    index::BUMPS,
    record::{
        event::{EventNo, LogPos, Mark, Shown},
        state::Part,
        tables::LOG,
    },
};
use weft_event::{MEMBER, Slot};
use weft_store::{
    Result,
    db::{Direction, Position},
};

use super::{RoomView, recent::member_slot, render::Form, visibility::AccessMemo};

const ANY: &str = "*";
const LAZY: &str = "$LAZY";
/// How many messages of ignored users in a row are looked past. The next counts as anyone's would.
const MAX_IGNORED: usize = 1000;

/// Pairs of a type and a state key. Either may be `*`, and the key of a membership may be `$LAZY`.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct RequiredState(pub BTreeSet<(String, String)>);

impl RequiredState {
    fn has(&self, kind: &str, key: &str) -> bool {
        self.0.iter().any(|pair| pair.0 == kind && pair.1 == key)
    }

    fn is_lazy(&self) -> bool {
        self.has(MEMBER, LAZY)
    }

    /// Asking for members lazily takes them out of "everything".
    pub fn has_all_members(&self) -> bool {
        self.has(MEMBER, ANY) || (self.has(ANY, ANY) && !self.is_lazy())
    }

    fn covers(&self, (kind, key): &Slot) -> bool {
        let all = if kind == MEMBER { self.has_all_members() } else { self.has(kind, ANY) || self.has(ANY, ANY) };
        all || self.has(kind, key) || self.has(ANY, key)
    }
}

pub struct SlidingRequest<'a> {
    /// Where the client's timeline ends.
    pub since: Option<Mark>,
    /// When the client last got the room.
    pub token: Option<Position>,
    /// When the client last got state, and which.
    pub known: Option<(Mark, &'a RequiredState)>,
    /// Events after this are live.
    pub live: Option<Mark>,
    pub limit: usize,
    pub state: &'a RequiredState,
}

pub struct SlidingRoom {
    pub events: Vec<Shown>,
    pub limited: bool,
    pub prev_batch: LogPos,
    pub live: usize,
    pub state: Vec<Shown>,
}

impl RoomView<'_> {
    /// The current events of `wanted` that `had` does not cover.
    fn required(&self, wanted: &RequiredState, had: Option<&RequiredState>) -> Result<BTreeSet<EventNo>> {
        let new = |slot: &Slot| had.is_none_or(|had| !had.covers(slot));
        let mut events = BTreeSet::new();
        for (kind, key) in wanted.0.iter().filter(|(_, key)| key != ANY) {
            let slot = if kind == ANY { member_slot(key) } else { (kind.clone(), key.clone()) };
            events.extend(self.holder(&slot)?.filter(|_| new(&slot)));
        }
        let wild = wanted.0.iter().any(|(kind, key)| kind == ANY || (key == ANY && kind != MEMBER));
        for (part, needed) in [(Part::Rest, wild), (Part::Members, wanted.has_all_members())] {
            let entries = if needed { self.data().entries(self.reach.state, part)? } else { Vec::new() };
            events.extend(entries.iter().filter(|(slot, _)| wanted.covers(slot) && new(slot)).map(|(_, at)| at.event));
        }
        Ok(events)
    }

    pub fn sliding_room(&self, request: &SlidingRequest<'_>) -> Result<SlidingRoom> {
        let (mut seen, limited) = self.tail(request.since, request.limit, &RoomEventFilter::default())?;
        seen.reverse();
        let retold = self.retold(request.token, request.since, request.limit, &RoomEventFilter::default())?;
        let (limited, spared) = (limited || retold.history, self.was_partial(request.token)?);
        let had = request.known.map(|(_, had)| had);
        let mut events = if had == Some(request.state) { BTreeSet::new() } else { self.required(request.state, had)? };
        let (lazy, mut vacated) = (request.state.is_lazy(), Vec::new());
        if let Some((known, _)) = request.known {
            for change in self.data().diff(known.state, self.reach.state)? {
                // After a limited timeline, a client knows that its list of members is stale.
                if request.state.covers(&change.slot)
                    || (lazy && !limited && change.slot.0 == MEMBER && !(spared && change.old.is_none()))
                {
                    match (change.old, change.new) {
                        (_, Some(new)) => drop(events.insert(new.event)),
                        (Some(old), None) => vacated.push(Self::vacated(&self.data().event(old.event)?)?),
                        (None, None) => {}
                    }
                }
            }
        }
        for user in seen.iter().filter(|_| lazy).flat_map(|seen| seen.members()).collect::<BTreeSet<_>>() {
            events.extend(self.holder(&member_slot(user))?);
        }
        if lazy {
            events.extend(self.cited_senders(&seen)?);
        }
        for event in retold.state {
            let stored = self.data().shared(event)?;
            let slot = (stored.kind.clone(), stored.state_key.clone().unwrap_or_default());
            events.extend((request.state.covers(&slot) || lazy && slot.0 == MEMBER).then_some(event));
        }
        let mut state = self.render_all(Form::Sync, &RoomEventFilter::default(), events.into_iter().collect())?;
        state.append(&mut vacated);
        let renderer = self.renderer(Form::Sync);
        Ok(SlidingRoom {
            prev_batch: seen.first().map_or(self.reach.end, |first| first.pos),
            live: seen.iter().filter(|seen| request.live.is_some_and(|live| seen.pos >= live.end)).count(),
            events: (retold.messages.iter().filter(|_| !limited))
                .chain(&seen)
                .map(|seen| renderer.render(&seen.event, Some(seen.membership)))
                .collect::<Result<_>>()?,
            limited,
            state,
        })
    }

    /// When the last message after `since` was sent, unless it is hidden from the viewer.
    pub fn last_bump(&self, since: Option<Mark>) -> Result<Option<u64>> {
        let range = since.map_or(LogPos::START, |since| since.end)..self.reach.end;
        if range.is_empty() {
            return Ok(None);
        }
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let (mut last, mut passed) = (None, 0);
        BUMPS.of(&self.id).scan(&self.reader, range, Direction::Backward, |pos, ts| {
            let event = self.data().shared(LOG.of(&self.id).require(&self.reader, pos)?)?;
            if event.state_key.is_none() && ignored.contains(&event.sender) && passed < MAX_IGNORED {
                passed += 1;
                return Ok(ControlFlow::Continue(()));
            }
            last = self.access_to(&mut AccessMemo::default(), &event)?.map(|_| ts.min(self.hs.now_ms()));
            Ok(ControlFlow::Break(()))
        })?;
        Ok(last)
    }

    /// The rooms that this space lists.
    pub fn listed_children(&self) -> Result<Vec<String>> {
        let mut children = Vec::new();
        for ((kind, key), entry) in self.data().entries(self.reach.state, Part::Rest)? {
            if kind == "m.space.child" && self.data().event(entry.event)?.content()?.get() != "{}" {
                children.push(key);
            }
        }
        Ok(children)
    }
}
