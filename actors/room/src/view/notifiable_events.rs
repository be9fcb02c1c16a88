//! The events that could notify a joined member: those that arrived live during their stay, newest first.

use std::ops::{ControlFlow, Range};

use ruma::{EventId, OwnedEventId, RoomId, UserId};
use serde::Deserialize;
use serde_json::Value;
use weft_core::log::record::{
    event::{Fate, LogPos, Shown, StoredEvent},
    power::Power,
    tables::{LOG, MARKS},
};
use weft_event::{MEMBER, Membership};
use weft_store::{
    Result,
    db::{Direction, Position, Reader, Seq},
    version,
};

use super::{RoomView, render::Form, visibility::AccessMemo};

/// How many relations lie, at most, between an event and the thread that it is in.
const THREAD_HOPS: usize = 3;

pub struct NotifiableEvent<'a> {
    pub pos: LogPos,
    view: &'a RoomView<'a>,
    event: std::sync::Arc<StoredEvent>,
}

/// Why a walk ended.
#[derive(PartialEq, Eq)]
pub enum Walked {
    Whole,
    ToTheJoin,
    /// It ran out of its allowance, or was stopped, having examined everything from this place on.
    Partly(LogPos),
}

#[derive(Deserialize)]
struct Relation {
    rel_type: String,
    event_id: OwnedEventId,
}

fn relation(event: &StoredEvent) -> Result<Option<Relation>> {
    Ok(weft_event::pdu::field(event.content()?, "m.relates_to"))
}

impl NotifiableEvent<'_> {
    pub fn id(&self) -> &EventId {
        &self.event.id
    }

    pub fn sender(&self) -> &UserId {
        &self.event.sender
    }

    pub fn is_state(&self) -> bool {
        self.event.state_key.is_some()
    }

    /// The place of the event that this one has redacted.
    pub fn redacted_position(&self) -> Result<Option<LogPos>> {
        let Some(target) = &self.event.redacts else { return Ok(None) };
        Ok(match self.view.data().find(target)? {
            Some((_, StoredEvent { fate: Fate::Logged(pos), redacted_by: Some(_), .. })) => Some(pos),
            _ => None,
        })
    }

    /// The root of the thread that the event is in.
    pub fn thread(&self) -> Result<Option<OwnedEventId>> {
        let mut next = relation(&self.event)?;
        for _ in 0..THREAD_HOPS {
            let Some(Relation { rel_type, event_id }) = next else { break };
            let Some((_, parent)) = self.view.data().find(&event_id)? else { break };
            if rel_type == "m.thread" {
                return Ok(Some(event_id));
            }
            next = relation(&parent)?;
        }
        Ok(None)
    }

    /// The event for rules to match against. `None` if it is redacted.
    pub fn subject(&self) -> Option<Value> {
        let mut event = self.event.redacted_by.is_none().then(|| weft_store::json::loosely(&self.event.json))?;
        event.as_object_mut()?.extend([
            ("event_id".to_owned(), self.event.id.as_str().into()),
            ("room_id".to_owned(), self.view.id.as_str().into()),
        ]);
        Some(event)
    }

    /// The power levels under which the event was sent.
    pub fn power(&self) -> Result<Power> {
        let before = self.event.states.map(|states| states.before).unwrap_or_default();
        self.view.data().power(before, &version::rules(&self.view.head.version)?)
    }

    pub fn show(&self) -> Result<Shown> {
        self.view.renderer(Form::Sync).render(&self.event, Some(Membership::Join))
    }
}

impl RoomView<'_> {
    /// What the view was opened on.
    pub fn parts(&self) -> (&Reader, &UserId, &RoomId) {
        (&self.reader, &self.viewer.user, &self.id)
    }

    /// Walks `range` backwards, and takes one from `allowance` for each entry.
    pub fn notifiable_events(
        &self,
        range: Range<LogPos>,
        allowance: &mut usize,
        mut visit: impl FnMut(NotifiableEvent<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<Walked> {
        let (mut memo, mut walked, user) = (AccessMemo::default(), Walked::Whole, self.viewer.user.as_str());
        LOG.of(&self.id).scan(
            &self.reader,
            range.start..range.end.min(self.reach.end),
            Direction::Backward,
            |pos, number| {
                if *allowance == 0 {
                    walked = Walked::Partly(pos.next());
                    return Ok(ControlFlow::Break(()));
                }
                *allowance -= 1;
                let event = self.data().shared(number)?;
                let joined =
                    self.access_to(&mut memo, &event)?.and_then(|access| access.membership) == Some(Membership::Join);
                if joined
                    && (event.kind.as_str(), event.state_key.as_deref()) == (MEMBER, Some(user))
                    && let Some(states) = event.states
                    && self.data().membership(states.before, user)? != Some(Membership::Join)
                {
                    walked = Walked::ToTheJoin;
                } else if joined && pos.offset >= 0 && visit(NotifiableEvent { pos, view: self, event })?.is_break() {
                    walked = Walked::Partly(pos);
                }
                Ok(if walked == Walked::Whole { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            },
        )?;
        Ok(walked)
    }

    /// The last batch up to `position` that changed the room, and the part of the log that it added.
    pub fn arrival(&self, position: Position) -> Result<Option<(Position, Range<LogPos>)>> {
        let marks = MARKS.of(&self.id).range(&self.reader, ..Seq::after(position), Direction::Backward, 2)?;
        let start = marks.get(1).map_or(LogPos::START, |(_, mark)| mark.end);
        Ok(marks.first().map(|(seq, mark)| (seq.position, start..mark.end)))
    }
}
