//! Whom the rules in some rooms ban. The rules are read from the rooms' state as it is at each asking, so a new one
//! holds from the moment that it is stored.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use ruma::{OwnedRoomId, RoomId, ServerName, UserId};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        data::RoomData,
        state::{Change, Entry, Part, StateId},
        tables::REVISED,
    },
};
use weft_event::{Slot, pdu::field};
use weft_store::{Result, db::Position, effort, globs::Globs};

/// The spec's names, and those that lists still have from before it.
const PREFIXES: [&str; 3] = ["m.policy.rule.", "m.room.rule.", "org.matrix.mjolnir.rule."];
const SUBJECTS: [&str; 3] = ["user", "room", "server"];
const BANS: [&str; 3] = ["m.ban", "org.matrix.mjolnir.ban", "org.matrix.msc4204.takedown"];

/// In the order of [`SUBJECTS`].
#[derive(Clone, Default)]
pub struct Rules([Globs; 3]);

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Globs::is_empty)
    }

    pub fn names_user(&self, user: &UserId) -> bool {
        self.0[0].has(user.as_str())
    }

    pub fn names_room(&self, room: &RoomId) -> bool {
        self.0[1].has(room.as_str())
    }

    pub fn names_server(&self, server: &ServerName) -> bool {
        self.0[2].has_server(server)
    }
}

/// A place in [`SUBJECTS`], and a glob.
type Rule = (usize, String);

#[derive(Default)]
struct List {
    state: StateId,
    /// A redaction takes a rule back and leaves the state as it is.
    revised: Option<Position>,
    rules: BTreeMap<Slot, Rule>,
}

#[derive(Default)]
pub struct PolicyLists(Mutex<(BTreeMap<OwnedRoomId, List>, Arc<Rules>)>);

fn rule(data: RoomData<'_>, (kind, _): &Slot, entry: Option<Entry>) -> Result<Option<Rule>> {
    let subject = PREFIXES.iter().find_map(|prefix| kind.strip_prefix(prefix));
    let Some((subject, entry)) = SUBJECTS.iter().position(|known| Some(*known) == subject).zip(entry) else {
        return Ok(None);
    };
    let event = data.shared(entry.event)?;
    let text = |name| event.content().ok().and_then(|content| field::<String>(content, name));
    let is_ban = text("recommendation").is_some_and(|advice| BANS.contains(&advice.as_str()));
    Ok(text("entity").filter(|_| is_ban).map(|glob| (subject, glob)))
}

impl List {
    fn set(&mut self, all: &mut Arc<Rules>, slot: Slot, rule: Option<Rule>) {
        if self.rules.get(&slot) == rule.as_ref() {
            return;
        }
        let all = Arc::make_mut(all);
        self.rules.remove(&slot).iter().for_each(|(subject, glob)| all.0[*subject].remove(glob));
        if let Some((subject, glob)) = rule {
            all.0[subject].add(&glob);
            self.rules.insert(slot, (subject, glob));
        }
    }

    fn empty(&mut self, all: &mut Arc<Rules>) {
        Vec::from_iter(self.rules.keys().cloned()).into_iter().for_each(|slot| self.set(all, slot, None));
    }

    /// All is read before anything changes, so a read that fails leaves the rules as they were.
    fn catch_up(&mut self, data: RoomData<'_>, all: &mut Arc<Rules>) -> Result<()> {
        let state = data.head()?.map(|head| head.mark.state).unwrap_or_default();
        let revised = REVISED.of(data.id).written_at(data.read, ())?;
        if (state, revised) == (self.state, self.revised) {
            return Ok(());
        }
        let is_fresh = revised != self.revised || state == StateId::default();
        let slots: Vec<_> = match is_fresh {
            true => data.entries(state, Part::Rest)?.into_iter().map(|(slot, entry)| (slot, Some(entry))).collect(),
            false => data.diff(self.state, state)?.into_iter().map(|Change { slot, new, .. }| (slot, new)).collect(),
        };
        let rules = slots.into_iter().map(|(slot, entry)| rule(data, &slot, entry).map(|rule| (slot, rule)));
        let rules = rules.collect::<Result<Vec<_>>>()?;
        if is_fresh {
            self.empty(all);
        }
        rules.into_iter().for_each(|(slot, rule)| self.set(all, slot, rule));
        (self.state, self.revised) = (state, revised);
        Ok(())
    }
}

impl PolicyLists {
    /// The rules of `rooms`, as far as this server has them.
    pub fn rules(&self, hs: &RoomLayer, rooms: Vec<OwnedRoomId>) -> Result<Arc<Rules>> {
        let (lists, all) = &mut *self.0.lock();
        // The snapshot is taken under the lock, so the rules never go back in time.
        let reader = hs.reader();
        for (_, mut dropped) in lists.extract_if(.., |room, _| !rooms.contains(room)) {
            dropped.empty(all);
        }
        for room in rooms {
            let (data, list) =
                (RoomData { read: &reader, env: &hs.env, id: &room }, lists.entry(room.clone()).or_default());
            if !weft_store::planted!("policy_list_read_once") || list.rules.is_empty() {
                effort::uncounted(|| list.catch_up(data, all))?;
            }
        }
        Ok(all.clone())
    }
}
