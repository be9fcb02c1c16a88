//! Which events relate to which, and the order of a room's threads.

use ruma::{EventId, OwnedEventId, OwnedUserId, RoomId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use weft_event::{Pdu, pdu::field};
use weft_store::{Error, Result, db::Table};

use super::kin;
use crate::log::{
    record::{
        event::{EventNo, LogPos, StoredEvent},
        tables::EVENTS,
    },
    turn::Room,
};

pub const THREAD: &str = "m.thread";
pub const REPLACE: &str = "m.replace";
pub const REFERENCE: &str = "m.reference";
pub(super) const ANNOTATION: &str = "m.annotation";

/// By the parent's ID, since a child can arrive first.
pub(super) const CHILDREN: Table<RoomId, (OwnedEventId, LogPos), Child> = Table::new("r");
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
    pub(super) key: Value,
}

impl Relation {
    pub fn of(content: &RawValue) -> Option<Self> {
        // Stored JSON is canonical, so the key has one spelling, and most content need not be parsed.
        content.get().contains("\"m.relates_to\"").then(|| field(content, "m.relates_to"))?
    }
}

impl Room<'_> {
    pub(super) fn index_relation(&mut self, event: EventNo, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        // Nothing can cite an event that this server has only just made.
        let fresh = self.is_local(&stored.sender) && pos >= self.head.mark.end;
        let is_late = !fresh && CHILDREN.of(self.id).within(&stored.id).first(self.txn, ..)?.is_some();
        if is_late {
            self.mark_parent(&stored.id)?;
            // Its children may turn out to be in a thread.
            self.note_revision();
        }
        let Some(relation) = Relation::of(stored.content()?) else { return Ok(()) };
        if [THREAD, REPLACE, REFERENCE].contains(&relation.rel_type.as_str()) {
            self.mark_parent(&relation.event_id)?;
        }
        if is_late {
            kin::adopt(self.txn, self.id, &stored.id, &relation)?;
        }
        self.set_child(stored, &relation, pos, Some(event))
    }

    pub(super) fn unindex_relation(&mut self, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        Relation::of(stored.content()?).map_or(Ok(()), |relation| self.set_child(stored, &relation, pos, None))
    }

    fn mark_parent(&mut self, id: &EventId) -> Result<()> {
        if let Some((event, mut parent)) = self.data().find(id)?.filter(|(_, parent)| !parent.has_children) {
            parent.has_children = true;
            EVENTS.of(self.id).put(self.txn, event, &parent);
        }
        Ok(())
    }

    fn set_child(
        &mut self,
        stored: &StoredEvent,
        relation: &Relation,
        pos: LogPos,
        event: Option<EventNo>,
    ) -> Result<()> {
        let (parent, in_thread) = (&relation.event_id, relation.rel_type == THREAD);
        let replies = self.data().children_of_type(parent, THREAD);
        if in_thread && let Some((last, _)) = replies.last(self.txn, ..)? {
            THREADS.of(self.id).delete(self.txn, last);
        }
        let child =
            event.map(|event| Child { event, rel_type: relation.rel_type.clone(), sender: stored.sender.clone() });
        CHILDREN.of(self.id).set(self.txn, (parent, pos), child.as_ref());
        kin::set(self.txn, self.id, (pos, event), stored, relation)?;
        if in_thread && let Some((last, _)) = replies.last(self.txn, ..)? {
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
        let alike =
            data.children_like(&relation.event_id, ANNOTATION, &pdu.sender, kin::likeness(&pdu.kind, &relation));
        if relation.rel_type == ANNOTATION && alike.first(data.read, ..)?.is_some() {
            refusal = Some((ErrorCode::DuplicateAnnotation, "You have sent that reaction already."));
        }
        let Some((code, message)) = refusal else { return Ok(()) };
        // Someone who may not send here learns nothing of the room's events.
        self.check(pdu)?;
        Err(Error::bad_request(code, message))
    }
}

weft_store::catalog!(CHILDREN, THREADS);
