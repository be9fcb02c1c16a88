//! Room state as a content-addressed trie.
//!
//! A trie's shape depends only on its entries, so equal states have equal IDs, and a difference costs what differs.
//! The first level parts members from the rest, so that they can be listed alone.

use std::{collections::BTreeMap, sync::Arc};

use ring::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};
use weft_event::{HISTORY_VISIBILITY, MEMBER, Membership, Pdu, Slot};
use weft_store::{Error, Result, effort, key_as};

use super::{data::RoomData, event::EventNo, tables::NODES};
use crate::log::turn::Room;

const LEAF_ENTRIES: usize = 8;

/// The default is the empty state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StateId([u8; 20]);
key_as!(StateId, [u8; 20], |id| id.0, StateId);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Visibility {
    WorldReadable,
    #[default]
    Shared,
    Invited,
    Joined,
}

/// What a slot holds. It repeats the content that access checks need, which redaction never removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub event: EventNo,
    pub membership: Option<Membership>,
    pub visibility: Option<Visibility>,
}

impl Entry {
    pub fn of(event: EventNo, pdu: &Pdu) -> Self {
        let membership = if pdu.kind == MEMBER { pdu.field("membership") } else { None };
        let visibility = if pdu.kind == HISTORY_VISIBILITY { pdu.field("history_visibility") } else { None };
        Self { event, membership, visibility }
    }
}

pub struct Change {
    pub slot: Slot,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    All,
    Members,
    /// Everything but the members.
    Rest,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Node {
    /// Sorted by slot.
    Leaf(Vec<(Slot, Entry)>),
    Branch {
        entries: usize,
        children: BTreeMap<u8, StateId>,
    },
}

impl Node {
    pub fn id(&self) -> Result<StateId> {
        let hash = digest(&SHA256, &postcard::to_stdvec(self).map_err(Error::invariant)?);
        Ok(StateId(std::array::from_fn(|index| hash.as_ref()[index])))
    }

    fn entries(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch { entries, .. } => *entries,
        }
    }
}

#[derive(Clone, Copy)]
struct Path([u8; 32]);

impl Path {
    fn of(kind: &str, key: &str) -> Self {
        let length = (kind.len() as u64).to_be_bytes();
        let mut context = Context::new(&SHA256);
        [&length[..], kind.as_bytes(), key.as_bytes()].into_iter().for_each(|part| context.update(part));
        let digest = context.finish();
        let mut hash: [u8; 32] = std::array::from_fn(|index| digest.as_ref()[index]);
        hash[0] = (hash[0] & 0x0f) | u8::from(kind == MEMBER) << 4;
        Self(hash)
    }

    fn step(&self, depth: usize) -> u8 {
        self.0[depth / 2] >> (4 - depth % 2 * 4) & 0x0f
    }
}

/// `entries` in such an order that writing them a run at a time rewrites few nodes.
pub fn in_trie_order(entries: BTreeMap<Slot, Entry>) -> Vec<(Slot, Entry)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_cached_key(|((kind, key), _)| Path::of(kind, key).0);
    entries
}

impl RoomData<'_> {
    fn node(&self, id: StateId) -> Result<Arc<Node>> {
        if id == StateId::default() {
            return Ok(Arc::new(Node::Leaf(Vec::new())));
        }
        effort::spend(1)?;
        if let Some(node) = self.env.nodes.get(&id) {
            return Ok(node);
        }
        // What this cache holds differs between runs, so it must not decide whether a read is heavy.
        let node = Arc::new(effort::uncounted(|| NODES.of(self.id).require_once(self.read, id))?);
        self.env.nodes.insert(id, node.clone());
        Ok(node)
    }

    pub fn lookup(&self, mut state: StateId, kind: &str, key: &str) -> Result<Option<Entry>> {
        // Most steps need no hash: the first follows from the type, and a small room has few others.
        let path = std::cell::LazyCell::new(|| Path::of(kind, key));
        let mut depth = 0;
        loop {
            match &*self.node(state)? {
                Node::Leaf(entries) => {
                    return Ok(entries.iter().find(|(slot, _)| slot.0 == kind && slot.1 == key).map(|found| found.1));
                }
                Node::Branch { children, .. } => {
                    let step = if depth == 0 { u8::from(kind == MEMBER) } else { path.step(depth) };
                    let Some(child) = children.get(&step) else { return Ok(None) };
                    (state, depth) = (*child, depth + 1);
                }
            }
        }
    }

    /// How many slots `state` fills.
    pub fn count(&self, state: StateId) -> Result<usize> {
        Ok(self.node(state)?.entries())
    }

    pub fn membership(&self, state: StateId, user: &str) -> Result<Option<Membership>> {
        Ok(self.lookup(state, MEMBER, user)?.and_then(|entry| entry.membership))
    }

    pub fn visibility(&self, state: StateId) -> Result<Visibility> {
        Ok(self.lookup(state, HISTORY_VISIBILITY, "")?.and_then(|entry| entry.visibility).unwrap_or_default())
    }

    pub fn entries(&self, state: StateId, part: Part) -> Result<Vec<(Slot, Entry)>> {
        self.gather(state, part, Clone::clone)
    }

    /// The events that fill the slots.
    pub fn holders(&self, state: StateId, part: Part) -> Result<Vec<EventNo>> {
        self.gather(state, part, |(_, entry)| entry.event)
    }

    pub fn gather<T>(&self, state: StateId, part: Part, take: impl Fn(&(Slot, Entry)) -> T) -> Result<Vec<T>> {
        let wanted = |is_member: bool| part == Part::All || is_member == (part == Part::Members);
        let mut found = Vec::new();
        let mut stack = vec![state];
        while let Some(id) = stack.pop() {
            effort::spend(LEAF_ENTRIES)?;
            match &*self.node(id)? {
                Node::Leaf(entries) => {
                    found.extend(entries.iter().filter(|(slot, _)| wanted(slot.0 == MEMBER)).map(&take))
                }
                Node::Branch { children, .. } => {
                    stack.extend(children.iter().filter(|(step, _)| id != state || wanted(**step == 1)).map(|c| *c.1));
                }
            }
        }
        Ok(found)
    }

    /// The slots that differ between two states.
    pub fn diff(&self, old: StateId, new: StateId) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut stack = vec![(old, new)];
        while let Some((old, new)) = stack.pop() {
            if old == new {
                continue;
            }
            if let (Node::Branch { children: old, .. }, Node::Branch { children: new, .. }) =
                (&*self.node(old)?, &*self.node(new)?)
            {
                let child =
                    |children: &BTreeMap<u8, StateId>, step: u8| children.get(&step).copied().unwrap_or_default();
                stack.extend((0..16).map(|step| (child(old, step), child(new, step))));
                continue;
            }
            let mut before: BTreeMap<Slot, Entry> = self.entries(old, Part::All)?.into_iter().collect();
            for (slot, entry) in self.entries(new, Part::All)? {
                let old = before.remove(&slot);
                if old != Some(entry) {
                    changes.push(Change { slot, old, new: Some(entry) });
                }
            }
            changes.extend(before.into_iter().map(|(slot, entry)| Change { slot, old: Some(entry), new: None }));
        }
        Ok(changes)
    }
}

type Write = (Path, Slot, Option<Entry>);

impl Room<'_> {
    /// `state` with the given slots set, or emptied.
    pub(crate) fn update(
        &mut self,
        state: StateId,
        writes: impl IntoIterator<Item = (Slot, Option<Entry>)>,
    ) -> Result<StateId> {
        let writes: Vec<Write> =
            writes.into_iter().map(|(slot, entry)| (Path::of(&slot.0, &slot.1), slot, entry)).collect();
        if writes.is_empty() { Ok(state) } else { Ok(self.update_node(state, 0, writes)?.0) }
    }

    /// Returns the new node, and how many entries are under it.
    fn update_node(&mut self, id: StateId, depth: usize, mut writes: Vec<Write>) -> Result<(StateId, usize)> {
        let (mut entries, mut children) = match &*self.data().node(id)? {
            Node::Branch { entries, children } => (*entries, children.clone()),
            Node::Leaf(old) => {
                let mut all: BTreeMap<Slot, Option<Entry>> = old.iter().map(|(s, e)| (s.clone(), Some(*e))).collect();
                all.extend(writes.into_iter().map(|(_, slot, entry)| (slot, entry)));
                let all: Vec<_> = all.into_iter().filter_map(|(slot, entry)| Some((slot, entry?))).collect();
                if all.len() <= LEAF_ENTRIES {
                    return self.put_node(Node::Leaf(all));
                }
                writes = all.into_iter().map(|(slot, entry)| (Path::of(&slot.0, &slot.1), slot, Some(entry))).collect();
                (0, BTreeMap::new())
            }
        };
        let mut by_step: BTreeMap<u8, Vec<Write>> = BTreeMap::new();
        for write in writes {
            by_step.entry(write.0.step(depth)).or_default().push(write);
        }
        for (step, writes) in by_step {
            let old = children.remove(&step).unwrap_or_default();
            let rest = entries.checked_sub(self.data().node(old)?.entries());
            entries = rest.ok_or_else(|| Error::invariant("a state node's entries are miscounted"))?;
            let (child, count) = self.update_node(old, depth + 1, writes)?;
            entries += count;
            children.extend((count > 0).then_some((step, child)));
        }
        if entries > LEAF_ENTRIES {
            return self.put_node(Node::Branch { entries, children });
        }
        let mut all = Vec::new();
        for child in children.into_values() {
            all.extend(self.data().entries(child, Part::All)?);
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        self.put_node(Node::Leaf(all))
    }

    fn put_node(&mut self, node: Node) -> Result<(StateId, usize)> {
        let entries = node.entries();
        let mut id = StateId::default();
        if entries > 0 {
            id = node.id()?;
            // The cache is shared between rooms, so a hit there does not mean that this room has the row.
            NODES.of(self.id).put(self.txn, id, &node);
            self.env.nodes.insert(id, Arc::new(node));
        }
        Ok((id, entries))
    }
}
