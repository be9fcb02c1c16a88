//! The indexes that spare reading all children of an event: by type, by sender, by count and by ancestor.

use std::ops::{Bound, ControlFlow, Range};

use ring::digest::{SHA256, digest};
use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_store::{
    Error, Result,
    db::{Direction, Rows, Snapshot, Table, Txn, owners_after},
    report::ensure,
};

use super::relations::{ANNOTATION, CHILDREN, Child, REPLACE, Relation, THREAD};
use crate::log::record::{
    data::RoomData,
    event::{EventNo, LogPos, StoredEvent},
    tables::{EVENTS, NUMBERS},
};

/// How many relations may lie between an event and a descendant.
pub const RECURSION_DEPTH: u32 = 3;
/// How many rows are read at a time, of two indexes that are merged.
const STRIDE: usize = 64;
const MIGRATED_AT_ONCE: usize = 2000;

/// A parent, and a type of relation.
type Kind = (OwnedEventId, String);
type SentBy = (Kind, OwnedUserId);
/// What makes a reaction the same as another. Other children have zeros.
type Likeness = [u8; 16];

const BY_TYPE: Table<RoomId, (Kind, LogPos), Child> = Table::new("rt");
/// Only replies, edits and reactions.
const BY_SENDER: Table<RoomId, (SentBy, (Likeness, LogPos)), EventNo> = Table::new("rs");
/// How many replies each sender has in a thread. With an empty name, how many there are in all.
const REPLIES: Table<RoomId, (OwnedEventId, String), u32> = Table::new("replies");
/// Descendants that are not children. It may hold more, as after the redaction of a link, so readers check the path.
const DEEPER: Table<RoomId, (OwnedEventId, LogPos), EventNo> = Table::new("rd");

pub(super) fn likeness(kind: &str, relation: &Relation) -> Likeness {
    if relation.rel_type != ANNOTATION {
        return Likeness::default();
    }
    let hash = digest(&SHA256, serde_json::json!([kind, relation.key]).to_string().as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

fn is_kept_by_sender(relation: &Relation) -> bool {
    [THREAD, REPLACE, ANNOTATION].contains(&relation.rel_type.as_str())
}

/// The parent of `relation`, its parent and so on, as far as they are here.
fn ancestors(read: &dyn Snapshot, room: &RoomId, relation: &Relation) -> Result<Vec<OwnedEventId>> {
    let mut line = vec![relation.event_id.clone()];
    while line.len() < RECURSION_DEPTH as usize
        && let Some(number) = NUMBERS.of(room).get(read, &line[line.len() - 1])?
        && let Some(next) = Relation::of(EVENTS.of(room).require_shared(read, number)?.content()?)
    {
        line.push(next.event_id);
    }
    Ok(line)
}

/// Adds the rows of the child `stored` at `pos`, or with no `event` removes them.
pub(super) fn set(
    txn: &mut Txn,
    room: &RoomId,
    (pos, event): (LogPos, Option<EventNo>),
    stored: &StoredEvent,
    relation: &Relation,
) -> Result<()> {
    let kind = (&relation.event_id, &relation.rel_type);
    if BY_TYPE.of(room).get(txn, (kind, pos))?.is_some() == event.is_some() {
        return Ok(());
    }
    let child = event.map(|event| Child { event, rel_type: relation.rel_type.clone(), sender: stored.sender.clone() });
    BY_TYPE.of(room).set(txn, (kind, pos), child.as_ref());
    if is_kept_by_sender(relation) {
        BY_SENDER.of(room).set(txn, ((kind, &stored.sender), (likeness(&stored.kind, relation), pos)), event.as_ref());
    }
    let drifts = event.is_none() && weft_store::plants::planted!("redacted_reply_counted");
    for name in ["", stored.sender.as_str()].into_iter().filter(|_| relation.rel_type == THREAD && !drifts) {
        let count = REPLIES.of(room).get(txn, (&relation.event_id, name))?.unwrap_or(0);
        let count = count.saturating_add_signed(if event.is_some() { 1 } else { -1 });
        REPLIES.of(room).set(txn, (&relation.event_id, name), Some(&count).filter(|count| **count > 0));
    }
    for ancestor in ancestors(txn, room, relation)?.iter().skip(1) {
        DEEPER.of(room).set(txn, (ancestor, pos), event.as_ref());
    }
    Ok(())
}

/// Gives the ancestors of `id` those of its descendants that came before it did.
pub(super) fn adopt(txn: &mut Txn, room: &RoomId, id: &EventId, relation: &Relation) -> Result<()> {
    let mut found = DEEPER.of(room).within(id).all(txn)?;
    found.extend(CHILDREN.of(room).within(id).all(txn)?.into_iter().map(|(pos, child)| (pos, child.event)));
    for ancestor in ancestors(txn, room, relation)? {
        found.iter().for_each(|(pos, event)| DEEPER.of(room).put(txn, (&ancestor, pos), event));
    }
    Ok(())
}

/// A step of the migration from format 1, which has only the children. The cursor is a room, and the last child done there.
pub fn index_kin(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
    type Cursor = (String, Option<(OwnedEventId, LogPos)>);
    let (mut name, mut last): Cursor = if cursor.is_empty() { Cursor::default() } else { decode(cursor)? };
    let mut left = MIGRATED_AT_ONCE;
    while left > 0 {
        if last.is_none() {
            let Some(next) = owners_after::<RoomId>(txn, Some(&name), 1)?.pop() else { return Ok(None) };
            name = next;
        }
        let room = OwnedRoomId::try_from(name.as_str()).map_err(Error::invariant)?;
        let rest = (last.take().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let children = CHILDREN.of(&room).range(txn, rest, Direction::Forward, left)?;
        for ((_, pos), child) in &children {
            let stored = EVENTS.of(&room).require(txn, child.event)?;
            if let Some(relation) = Relation::of(stored.content()?) {
                set(txn, &room, (*pos, Some(child.event)), &stored, &relation)?;
            }
        }
        last = children.last().filter(|_| children.len() == left).map(|(key, _)| key.clone());
        left -= children.len().max(1);
    }
    postcard::to_stdvec(&(name, last)).map(Some).map_err(Error::invariant)
}

fn decode<T: serde::de::DeserializeOwned>(cursor: &[u8]) -> Result<T> {
    postcard::from_bytes(cursor).map_err(Error::invariant)
}

impl RoomData<'_> {
    pub fn children_of_type(&self, parent: &EventId, rel_type: &str) -> Rows<LogPos, Child> {
        BY_TYPE.of(self.id).within((parent, rel_type))
    }

    /// The replies or the edits of one sender.
    pub fn children_by(&self, parent: &EventId, rel_type: &str, sender: &UserId) -> Rows<LogPos, EventNo> {
        self.children_like(parent, rel_type, sender, Likeness::default())
    }

    pub(super) fn children_like(
        &self,
        parent: &EventId,
        rel_type: &str,
        sender: &UserId,
        likeness: Likeness,
    ) -> Rows<LogPos, EventNo> {
        BY_SENDER.of(self.id).within(((parent, rel_type), sender)).within(likeness)
    }

    /// How many replies `root` has, of one sender or of all.
    pub fn replies(&self, root: &EventId, sender: Option<&UserId>) -> Result<u32> {
        Ok(REPLIES.of(self.id).get(self.read, (root, sender.map_or("", UserId::as_str)))?.unwrap_or(0))
    }

    pub fn repliers(&self, root: &EventId) -> Result<Vec<OwnedUserId>> {
        let rows = REPLIES.of(self.id).within(root).all(self.read)?;
        Ok(rows.into_iter().filter_map(|(name, _)| name.try_into().ok()).collect())
    }

    /// Visits the children of `parent` in `range`, of one type or of all. With `deeper`, also what may descend from them.
    pub fn kin(
        &self,
        parent: &EventId,
        (rel_type, deeper): (Option<&str>, bool),
        mut range: Range<LogPos>,
        direction: Direction,
        mut visit: impl FnMut(LogPos, EventNo) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let all = || CHILDREN.of(self.id).within(parent);
        let children = rel_type.map_or_else(all, |rel_type| self.children_of_type(parent, rel_type));
        let forward = direction == Direction::Forward;
        loop {
            let mut rows = DEEPER.of(self.id).within(parent).range(
                self.read,
                range.clone(),
                direction,
                STRIDE * usize::from(deeper),
            )?;
            let near = children.range(self.read, range.clone(), direction, STRIDE)?;
            rows.extend(near.into_iter().map(|(pos, child)| (pos, child.event)));
            rows.sort_by(|a, b| if forward { a.cmp(b) } else { b.cmp(a) });
            for (pos, event) in rows.iter().take(STRIDE) {
                let is_there = !deeper || self.unless_expired(*event)?.is_some();
                if is_there && visit(*pos, *event)?.is_break() {
                    return Ok(());
                }
                range = if forward { pos.next()..range.end } else { range.start..*pos };
            }
            if rows.len() < STRIDE {
                return Ok(());
            }
        }
    }

    /// Checks that the child `stored` at `pos` has its rows.
    pub(crate) fn check_child(&self, pos: LogPos, event: EventNo, stored: &StoredEvent) -> Result<()> {
        let Some(relation) = Relation::of(stored.content()?) else { return Ok(()) };
        let (parent, rel_type) = (&relation.event_id, relation.rel_type.as_str());
        let tables = [CHILDREN.of(self.id).within(parent), self.children_of_type(parent, rel_type)];
        for rows in tables {
            let child = rows.get(self.read, pos)?;
            ensure(child.map(|child| child.event) == Some(event), "the index of relations lacks it")?;
        }
        let alike = self.children_like(parent, rel_type, &stored.sender, likeness(&stored.kind, &relation));
        let expected = is_kept_by_sender(&relation).then_some(event);
        ensure(alike.get(self.read, pos)? == expected, "the index of relations by sender lacks it")
    }

    /// Checks that no index of relations has more than the children.
    pub(crate) fn check_kin(&self) -> Result<()> {
        let mut counts = std::collections::BTreeMap::<(OwnedEventId, String), u32>::new();
        let is_child = |parent, pos| Ok::<_, Error>(CHILDREN.of(self.id).get(self.read, (parent, pos))?.is_some());
        BY_TYPE.of(self.id).scan(self.read, .., Direction::Forward, |((parent, rel_type), pos), child| {
            for name in [String::new(), child.sender.into()].into_iter().filter(|_| rel_type == THREAD) {
                *counts.entry((parent.clone(), name)).or_default() += 1;
            }
            ensure(is_child(parent, pos)?, "its index of relations has a stray row").map(ControlFlow::Continue)
        })?;
        BY_SENDER.of(self.id).scan(self.read, .., Direction::Forward, |(((parent, _), _), (_, pos)), _| {
            ensure(is_child(parent, pos)?, "its index of relations has a stray row").map(ControlFlow::Continue)
        })?;
        ensure(REPLIES.of(self.id).all(self.read)?.into_iter().eq(counts), "the replies of a thread are miscounted")
    }
}

weft_store::catalog!(BY_TYPE, BY_SENDER, REPLIES, DEEPER);
