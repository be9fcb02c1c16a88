//! The recent end of the log for a sync, and the state that goes with it.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{OwnedUserId, RoomId, api::client::filter::RoomEventFilter, serde::Raw};
use serde_json::{Value, json, value::to_raw_value};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        event::{EventNo, LogPos, Mark, Shown, StoredEvent},
        standing::Standing,
        state::{Change, Part},
        tables::LOG,
    },
};
use weft_event::{MEMBER, Membership, Slot};
use weft_store::{
    Error, Result,
    db::{Direction, Position, Reader},
};

use super::{
    RoomView, Viewer,
    filter::{covers, is_selective, passes},
    render::{Form, own_event},
    timeline::{MAX_PAGE, Seen},
};

const DEFAULT_TIMELINE: usize = 10;

pub fn show(event: &impl serde::Serialize) -> Result<Shown> {
    to_raw_value(event).map(Raw::from_json).map_err(Error::invariant)
}

/// What a classic sync asks of a room.
pub struct SyncRequest<'a> {
    /// Where the client's timeline ends.
    pub since: Option<Mark>,
    /// The client's token, if it has the room as of then.
    pub token: Option<Position>,
    /// The state that the client has.
    pub known: Option<Mark>,
    pub timeline: &'a RoomEventFilter,
    pub state: &'a RoomEventFilter,
    /// Whether state is wanted as of the timeline's end, rather than its start.
    pub state_after: bool,
    /// Whether events are wanted as they travel between servers.
    pub federation_format: bool,
    /// Members that the client needs although they may not have spoken.
    pub heroes: &'a [OwnedUserId],
}

pub struct Timeline {
    pub events: Vec<Shown>,
    pub limited: bool,
    pub prev_batch: LogPos,
    /// What the client needs, beside `events`, to end at the current state.
    pub state: Vec<Shown>,
    /// Who has joined since the state that the client has.
    pub joiners: Vec<OwnedUserId>,
}

pub(super) fn member_slot(user: &str) -> Slot {
    (MEMBER.to_owned(), user.to_owned())
}

fn is_simultaneous(one: &StoredEvent, other: &StoredEvent) -> bool {
    let is_own_membership =
        |event: &StoredEvent| event.kind == MEMBER && event.state_key.as_deref() == Some(one.sender.as_str());
    (one.ts, &one.sender) == (other.ts, &other.sender) && is_own_membership(one) && is_own_membership(other)
}

impl Seen {
    /// The members that a client needs in order to show the event.
    pub(super) fn members(&self) -> impl Iterator<Item = &str> {
        let target = self.event.state_key.as_deref().filter(|_| self.event.kind == MEMBER);
        target.into_iter().chain([self.event.sender.as_str()])
    }
}

/// Ends a timeline, and the state as of its end, with the viewer's own membership event. This is for one that lies
/// beyond what they may see of the room: a ban after leaving, or the end of an invite.
pub fn add_own_event(
    standing: &Standing,
    hs: &RoomLayer,
    reader: &Reader,
    viewer: &Viewer,
    room: &RoomId,
    timeline: &mut Vec<Shown>,
    state: Option<&mut Vec<Shown>>,
) -> Result<()> {
    let own: Shown = own_event(standing, hs, reader, viewer, room)?;
    if let Some(state) = state {
        let slot = |event: &Shown| ["type", "state_key"].map(|name| event.get_field::<String>(name).ok().flatten());
        let replaced = slot(&own);
        state.retain(|event| slot(event) != replaced);
        state.push(own.clone());
    }
    timeline.push(own);
    Ok(())
}

impl RoomView<'_> {
    /// The last visible events after `since`, newest first, and whether any are left out. They never span a gap.
    pub(super) fn tail(
        &self,
        since: Option<Mark>,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<(Vec<Seen>, bool)> {
        let after = since.map_or(LogPos::START, |mark| mark.end);
        let start = after.max(LogPos { segment: self.reach.end.segment, offset: i64::MIN });
        let (seen, mut stopped) = self.walk(start..self.reach.end, Direction::Backward, limit.min(MAX_PAGE), filter)?;
        // What the filter would drop anyway is not left out.
        if let Some(rest) = stopped.filter(|_| seen.len() == limit && is_selective(filter)) {
            let (more, beyond) = self.walk(start..rest, Direction::Backward, 1, filter)?;
            stopped = stopped.filter(|_| !more.is_empty() || beyond.is_some());
        }
        Ok((seen, stopped.is_some() && !weft_store::plants::planted!("limited_not_set") || start > after))
    }

    /// What stands for state that a merge took back, leaving its slot empty. Sync can't say that a slot is empty, so
    /// this is the lost event with nothing in it, which is how clients see state that was unset.
    pub(super) fn vacated(lost: &StoredEvent) -> Result<Shown> {
        let content = if lost.kind == MEMBER { json!({"membership": Membership::Leave}) } else { json!({}) };
        show(&json!({
            "event_id": lost.id,
            "type": lost.kind,
            "state_key": lost.state_key,
            "sender": lost.sender,
            "origin_server_ts": lost.ts,
            "content": content,
            "unsigned": {"weft.vacated": true},
        }))
    }

    /// The slots whose event differs from `known`. With no `known` and no `members`, the members are not even read.
    fn changes(&self, known: Option<Mark>, members: bool) -> Result<Vec<Change>> {
        if let Some(known) = known {
            return self.data().diff(known.state, self.reach.state);
        }
        let entries = self.data().entries(self.reach.state, if members { Part::All } else { Part::Rest })?;
        Ok(entries.into_iter().map(|(slot, entry)| Change { slot, old: None, new: Some(entry) }).collect())
    }

    /// Clients apply a timeline's state events in order, so the last one of each slot must be the one that holds. The
    /// timeline therefore starts after the newest event that lost a merge, and the rest is there to page back to.
    ///
    /// Of a user's changes to their membership within one millisecond, a merge keeps whichever has the greatest ID.
    /// That one is moved to the end of them, and none is cut.
    ///
    /// Gives what each slot that the timeline writes held before it.
    fn cut_at_loser(&self, seen: &mut Vec<Seen>) -> Result<BTreeMap<Slot, Option<EventNo>>> {
        let (mut replaced, mut ties) = (BTreeMap::new(), Vec::new());
        for (index, Seen { number, event, .. }) in seen.iter().enumerate() {
            let Some(key) = &event.state_key else { continue };
            let slot = (event.kind.clone(), key.clone());
            if !replaced.contains_key(&slot)
                && let holder = self.holder(&slot)?
                && holder != Some(*number)
            {
                let mut tied = seen[index..].iter().take_while(|older| is_simultaneous(&older.event, event));
                let Some(winner) = tied.position(|older| Some(older.number) == holder) else {
                    seen.truncate(index);
                    break;
                };
                ties.push(index..=index + winner);
            }
            replaced.insert(slot, event.replaces);
        }
        ties.into_iter().for_each(|tie| seen[tie].rotate_right(1));
        Ok(replaced)
    }

    /// A first timeline does not open with state that came late from an old fork, which then goes with the room's
    /// state. Synapse orders a first timeline by depth, so clients find it there.
    fn cut_stragglers(&self, seen: &mut Vec<Seen>) -> Result<()> {
        let data = self.data();
        while let Some(oldest) = seen.last().filter(|oldest| oldest.event.state_key.is_some())
            && let Some(earlier) = LOG.of(&self.id).get(&self.reader, oldest.pos.previous())?
            && oldest.event.depth()? < data.shared(earlier)?.depth()?
        {
            seen.pop();
        }
        Ok(())
    }

    /// The viewer may hold the end of an invite with no history before it. A client that finds a known event in a
    /// limited timeline takes it that there is no gap, so a new timeline starts after that one.
    fn cut_at_declined_invite(&self, seen: &mut Vec<Seen>) -> Result<()> {
        let user = self.viewer.user.as_str();
        for (index, Seen { event, membership, .. }) in seen.iter().enumerate() {
            if let Some(states) = event.states.filter(|_| event.state_key.as_deref() == Some(user))
                && matches!(membership, Membership::Leave | Membership::Ban)
                && self.data().membership(states.before, user)? == Some(Membership::Invite)
            {
                seen.truncate(index);
                break;
            }
        }
        Ok(())
    }

    pub(super) fn holder(&self, (kind, key): &Slot) -> Result<Option<EventNo>> {
        Ok(self.data().lookup(self.reach.state, kind, key)?.map(|entry| entry.event))
    }

    /// What happened after `ask.since`, up to the viewer's reach.
    pub fn timeline(&self, ask: &SyncRequest<'_>) -> Result<Timeline> {
        let limit = ask.timeline.limit.map_or(DEFAULT_TIMELINE, |limit| usize::try_from(limit).unwrap_or(MAX_PAGE));
        let (mut seen, limited) = self.tail(ask.since, limit, ask.timeline)?;
        let uncut = seen.len();
        if ask.since.is_none() {
            self.cut_at_declined_invite(&mut seen)?;
            self.cut_stragglers(&mut seen)?;
        }
        let replaced = if ask.state_after { BTreeMap::new() } else { self.cut_at_loser(&mut seen)? };
        let retold = self.retold(ask.token, ask.since, limit, ask.timeline)?;
        let limited = limited || seen.len() < uncut || retold.history;
        seen.reverse();

        let lazy = !ask.state.lazy_load_options.is_disabled();
        let (mut state, mut lost, mut joiners) = (retold.state, Vec::new(), Vec::new());
        let spared = lazy && self.was_partial(ask.token)?;
        for Change { slot, old, new } in self.changes(ask.known, !lazy)? {
            if spared && slot.0 == MEMBER && old.is_none() && !replaced.contains_key(&slot) {
                continue;
            }
            let [was_in, is_in] =
                [old, new].map(|entry| entry.and_then(|entry| entry.membership) == Some(Membership::Join));
            if ask.known.is_some() && is_in && !was_in {
                joiners.extend(OwnedUserId::try_from(slot.1.as_str()));
            }
            let (old, new) = (old.map(|old| old.event), new.map(|new| new.event));
            match replaced.get(&slot) {
                Some(_) if ask.known.is_some() && !limited => {}
                None if ask.known.is_some() && !limited && weft_store::plants::planted!("sync_forgets_merge") => {}
                Some(before) => state.extend(before.filter(|_| *before != old)),
                None if new.is_some() => state.extend(new),
                None => lost.extend(old),
            }
        }
        if lazy {
            let own = ask.known.is_none().then_some(self.viewer.user.as_str());
            let users =
                seen.iter().flat_map(Seen::members).chain(own).chain(ask.heroes.iter().map(|hero| hero.as_str()));
            for slot in users.collect::<BTreeSet<_>>().into_iter().map(member_slot) {
                state.extend(replaced.get(&slot).map_or_else(|| self.holder(&slot), |before| Ok(*before))?);
            }
            state.extend(self.cited_senders(&seen)?);
        }

        let renderer = self.renderer(Form::Sync);
        let render = |event: &StoredEvent, membership| {
            let shown = renderer.render(event, membership)?;
            if ask.federation_format { as_federated(&*self.unless_erased(event)?, &shown) } else { Ok(shown) }
        };
        let mut shown_state = Vec::new();
        let all = state.into_iter().map(|event| (event, true)).chain(lost.into_iter().map(|event| (event, false)));
        for (event, holds) in all.filter(|_| covers(ask.state, &self.id)) {
            let event = self.data().shared(event)?;
            if passes(ask.state, &event) {
                shown_state.push(if holds { render(&event, None)? } else { Self::vacated(&event)? });
            }
        }
        let again = retold.messages.iter().filter(|_| !limited);
        Ok(Timeline {
            prev_batch: seen.iter().map(|seen| seen.pos).min().unwrap_or(self.reach.end),
            events: again.chain(&seen).map(|seen| render(&seen.event, Some(seen.membership))).collect::<Result<_>>()?,
            limited,
            state: shown_state,
            joiners,
        })
    }
}

/// The event as it was signed, with the ID and the `unsigned` data of its client form.
fn as_federated(event: &StoredEvent, shown: &Shown) -> Result<Shown> {
    let mut fields: BTreeMap<String, Shown> = serde_json::from_str(&event.json).map_err(Error::invariant)?;
    fields.insert("event_id".to_owned(), show(&Value::from(event.id.as_str()))?);
    fields.extend(shown.get_field("unsigned").map_err(Error::invariant)?.map(|data| ("unsigned".to_owned(), data)));
    show(&fields)
}
