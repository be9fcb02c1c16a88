//! Which events relate to which, and the order of a room's threads.

use std::ops::{ControlFlow, RangeBounds};

use ruma::{EventId, OwnedEventId, OwnedUserId, RoomId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use weft_event::{Pdu, pdu::field};
use weft_store::{
    Error, Result,
    db::{Direction, Table},
};

use crate::log::{
    record::{
        data::RoomData,
        event::{EventNo, LogPos, StoredEvent},
    },
    turn::Room,
};

pub const THREAD: &str = "m.thread";
pub const REPLACE: &str = "m.replace";
pub const REFERENCE: &str = "m.reference";
const ANNOTATION: &str = "m.annotation";

/// How many children of one event a request looks at.
const MAX_CHILDREN: usize = 10_000;

/// By the parent's ID, since a child can arrive first.
const CHILDREN: Table<RoomId, (OwnedEventId, LogPos), Child> = Table::new("r");
/// Each thread's root, by the place of its last reply.
pub const THREADS: Table<RoomId, LogPos, OwnedEventId> = Table::new("threads");

#[derive(Serialize, Deserialize)]
pub struct Child {
    pub event: EventNo,
    pub rel_type: String,
    pub sender: OwnedUserId,
}

#[derive(Deserialize)]
pub struct Relation {
    pub rel_type: String,
    pub event_id: OwnedEventId,
    #[serde(default)]
    key: Value,
}

impl Relation {
    pub fn of(content: &RawValue) -> Option<Self> {
        // Stored JSON is canonical, so the key has one spelling, and most content need not be parsed.
        content.get().contains("\"m.relates_to\"").then(|| field(content, "m.relates_to"))?
    }
}

impl RoomData<'_> {
    /// Visits the children of `parent` in `range`. Gives the place at which it stopped, if some were left.
    pub fn children(
        &self,
        parent: &EventId,
        range: impl RangeBounds<LogPos>,
        direction: Direction,
        mut visit: impl FnMut(LogPos, Child) -> Result<ControlFlow<()>>,
    ) -> Result<Option<LogPos>> {
        let (mut allowance, mut stopped) = (MAX_CHILDREN, None);
        CHILDREN.of(self.id).within(parent).scan(self.read, range, direction, |pos, child| {
            if allowance == 0 || visit(pos, child)?.is_break() {
                stopped = Some(pos);
                return Ok(ControlFlow::Break(()));
            }
            allowance -= 1;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(stopped)
    }

    fn last_reply(&self, root: &EventId) -> Result<Option<LogPos>> {
        let mut last = None;
        self.children(root, .., Direction::Backward, |pos, child| {
            last = (child.rel_type == THREAD).then_some(pos);
            Ok(if last.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(last)
    }
}

impl Room<'_> {
    pub(super) fn index_relation(&mut self, event: EventNo, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        // Nothing can cite an event that this server has only just made.
        let fresh = self.is_local(&stored.sender) && pos >= self.head.mark.end;
        if !fresh && CHILDREN.of(self.id).within(&stored.id).first(self.txn, ..)?.is_some() {
            self.mark_parent(&stored.id)?;
        }
        let Some(relation) = Relation::of(stored.content()?) else { return Ok(()) };
        if [THREAD, REPLACE, REFERENCE].contains(&relation.rel_type.as_str()) {
            self.mark_parent(&relation.event_id)?;
        }
        let child = Child { event, rel_type: relation.rel_type.clone(), sender: stored.sender.clone() };
        self.set_child(&relation, pos, Some(child))
    }

    pub(super) fn unindex_relation(&mut self, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        Relation::of(stored.content()?).map_or(Ok(()), |relation| self.set_child(&relation, pos, None))
    }

    fn mark_parent(&mut self, id: &EventId) -> Result<()> {
        if let Some((event, mut parent)) = self.data().find(id)?.filter(|(_, parent)| !parent.has_children) {
            parent.has_children = true;
            self.save(event, &parent);
        }
        Ok(())
    }

    fn set_child(&mut self, relation: &Relation, pos: LogPos, child: Option<Child>) -> Result<()> {
        let (parent, in_thread) = (&relation.event_id, relation.rel_type == THREAD);
        if in_thread && let Some(last) = self.data().last_reply(parent)? {
            THREADS.of(self.id).delete(self.txn, last);
        }
        match child {
            Some(child) => CHILDREN.of(self.id).put(self.txn, (parent, pos), &child),
            None => CHILDREN.of(self.id).delete(self.txn, (parent, pos)),
        }
        if in_thread && let Some(last) = self.data().last_reply(parent)? {
            THREADS.of(self.id).put(self.txn, last, parent);
        }
        Ok(())
    }

    /// Refuses a local user's thread off a child event, or their second reaction of one kind.
    pub(crate) fn check_relation(&mut self, pdu: &Pdu) -> Result<()> {
        let Some(relation) = Relation::of(&pdu.content) else { return Ok(()) };
        let (data, mut refusal) = (self.data(), None);
        if relation.rel_type == THREAD
            && let Some((_, root)) = data.find(&relation.event_id)?
            && Relation::of(root.content()?).is_some()
        {
            refusal = Some((ErrorCode::Unknown, "A thread can't start from an event that relates to another."));
        }
        if relation.rel_type == ANNOTATION {
            data.children(&relation.event_id, .., Direction::Backward, |_, child| {
                if child.sender == pdu.sender && child.rel_type == ANNOTATION {
                    let earlier = data.event(child.event)?;
                    let same_key = Relation::of(earlier.content()?).is_some_and(|earlier| earlier.key == relation.key);
                    if same_key && earlier.kind == pdu.kind {
                        refusal = Some((ErrorCode::DuplicateAnnotation, "You have sent that reaction already."));
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        let Some((code, message)) = refusal else { return Ok(()) };
        // Someone who may not send here learns nothing of the room's events.
        self.check(pdu)?;
        Err(Error::bad_request(code, message))
    }
}

weft_store::catalog!(CHILDREN, THREADS);
