//! Holding a room's rows to its events: their hashes, the states between them, and every index of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow::Continue,
    sync::Arc,
};

use ruma::{OwnedServerName, RoomId, ServerName, UserId};
use serde::{Serialize, de::DeserializeOwned};
use weft_event::{MEMBER, Membership, Pdu, Signer};
use weft_store::{
    Error, Result, config,
    db::{Direction::Forward, Global, Key, Reader, Rows, Snapshot},
    report::{Report, ensure},
    text::Sketch,
};

use crate::log::{
    expiry::Horizon,
    import::UNFOUNDED,
    index::{BUMPS, PEOPLE, SKETCHES, is_bump, searchable},
    merge::Tip,
    record::{
        event::{EventNo, Fate, StoredEvent},
        standing::standings,
        state::{Entry, Node, Part, StateId},
        tables::{
            CITED_BY, EVENTS, Extremity, HEAD, INVITED_MEMBERS, INVITED_ROOMS, JOINED_MEMBERS, JOINED_ROOMS, LOG,
            MARKS, NODES, NUMBERS, ROOM_OF, SENT, SERVERS, TIMES,
        },
    },
    turn::{Env, Room, RoomCache, Turn},
};

fn each<K: Key, V: Serialize + DeserializeOwned>(
    read: &dyn Snapshot,
    rows: Rows<K, V>,
    mut visit: impl FnMut(K, V) -> Result<()>,
) -> Result<u64> {
    let mut count = 0;
    rows.scan(read, .., Forward, |key, value| {
        count += 1;
        visit(key, value).map(Continue)
    })?;
    Ok(count)
}

fn same(a: &impl Serialize, b: &impl Serialize) -> bool {
    postcard::to_stdvec(a) == postcard::to_stdvec(b)
}

/// A fault that makes the rest of the room unsafe to read is returned, and the others are noted.
pub fn check_room(
    reader: &Reader,
    name: &ServerName,
    id: &RoomId,
    is_being_deleted: bool,
    report: &mut Report,
    tick: &mut dyn FnMut(),
) -> Result<()> {
    each(reader, NODES.of(id), |state, node| {
        ensure(node.id()? == state, "a node of its state does not match its hash")?;
        let Node::Branch { children, .. } = node else { return Ok(()) };
        children.values().try_for_each(|child| require_state(reader, id, *child))
    })?;
    each(reader, crate::log::sticky::STUCK.of(id), |_, stuck| {
        let is_stored =
            is_being_deleted || crate::log::record::tables::NUMBERS.of(id).get(reader, &stuck.id)?.is_some();
        ensure(is_stored, "a sticky event is missing")
    })?;
    // A cache of its own, in which no other room's node can stand in for one that this room lacks.
    let signer = Arc::new(Signer::new(name.to_owned(), "0", &[0; 32])?);
    let env = Env::new(signer, Arc::default(), &config::Rooms::default(), 4096);
    let turn = Turn { txn: &mut reader.scratch(), env: &env, cache: &mut RoomCache::default(), now_ms: 0 };
    let checked = turn.run(id, None, |room| {
        let mut checker =
            Checker { room, reader, logged: 0, searchable: 0, bumps: 0, doubts: Vec::new(), redacted_state: false };
        checker.check(report, tick)
    })?;
    // A deletion takes the head first, and the next start finishes it.
    let explained = checked.is_some() || is_being_deleted;
    ensure(explained || EVENTS.of(id).first(reader, ..)?.is_none(), "it has events, but no head")
}

fn require_state(read: &dyn Snapshot, room: &RoomId, state: StateId) -> Result<()> {
    ensure(state == StateId::default() || NODES.of(room).get(read, state)?.is_some(), "a node of its state is missing")
}

struct Checker<'a, 'b> {
    room: &'a mut Room<'b>,
    reader: &'a Reader,
    logged: u64,
    searchable: u64,
    bumps: u64,
    /// Merges that now resolve otherwise than they did. Only the redaction of a state event can excuse that.
    doubts: Vec<String>,
    redacted_state: bool,
}

impl Checker<'_, '_> {
    fn check(&mut self, report: &mut Report, tick: &mut dyn FnMut()) -> Result<()> {
        let (id, reader, faults) = (self.room.id, self.reader, report.faults.len());
        let events = each(reader, EVENTS.of(id), |number, stored| {
            tick();
            report.events += 1;
            self.redacted_state |= stored.state_key.is_some() && stored.redacted_by.is_some();
            let outcome = self.event(number, &stored).and_then(|pdu| {
                self.indexes(number, &stored)?;
                self.states(number, &stored, &pdu)
            });
            report.note(format_args!("{id}: {}", stored.id), outcome);
            Ok(())
        })?;
        let expired = Horizon::of(reader, id)?.deleted;
        ensure(
            events + u64::from(expired) == u64::from(self.room.head.next.0),
            "events are missing, or its head miscounts them",
        )?;
        if report.faults.len() > faults {
            return Ok(());
        }
        ensure(each(reader, NUMBERS.of(id), |_, _| Ok(()))? == events, "its index of IDs has a stray row")?;
        ensure(each(reader, LOG.of(id), |_, _| Ok(()))? == self.logged, "its log has a stray entry")?;
        ensure(each(reader, TIMES.of(id), |_, _| Ok(()))? == self.logged, "its index of times has a stray row")?;
        ensure(each(reader, SKETCHES.of(id), |_, _| Ok(()))? == self.searchable, "its search index has a stray row")?;
        ensure(each(reader, BUMPS.of(id), |_, _| Ok(()))? == self.bumps, "its index of bumps has a stray row")?;
        each(reader, SENT.of(id), |((user, device), (_, txn)), event| {
            let stored = EVENTS.of(id).get(reader, event)?;
            let is_right = stored.map_or(expired > 0, |it| (it.sender, it.txn) == (user, Some((device, txn))));
            ensure(is_right, "a transaction ID names another event")
        })?;
        self.room.data().check_kin()?;
        self.head()?;
        self.members()?;
        for doubt in self.doubts.iter().filter(|_| !self.redacted_state) {
            report.note(id, Err(Error::invariant(format!("{doubt} is not the resolution of the states before it"))));
        }
        Ok(())
    }

    fn event(&self, number: EventNo, stored: &StoredEvent) -> Result<Pdu> {
        let rules = &self.room.rules;
        let pdu = stored.pdu(rules)?;
        let id = weft_event::pdu::seal::id_of(&pdu.fields()?, &pdu.signed_bytes(rules)?, rules)?;
        ensure(stored.id == id, "the event does not match its ID")?;
        if stored.redacted_by.is_some() || !weft_event::pdu::seal::matches_hash(&pdu.fields()?).unwrap_or(false) {
            ensure(pdu.redacted(rules)?.json.get() == stored.json, "the content does not match its hash")?;
        }

        let mut fresh = stored.clone();
        fresh.rewrite(&pdu);
        (fresh.sender, fresh.kind, fresh.state_key) = (pdu.sender.clone(), pdu.kind.clone(), pdu.state_key.clone());
        (fresh.ts, fresh.auth) = (pdu.ts.get().into(), self.room.cited(&pdu)?.unwrap_or_default());
        if fresh.auth != stored.auth && UNFOUNDED.of(self.room.id).get(self.reader, number)?.is_some() {
            let cited = pdu.auth_events.iter().map(|id| self.room.number_of(id)).collect::<Result<Vec<_>>>()?;
            fresh.auth = cited.into_iter().flatten().filter(|cited| *cited < number).collect();
        }
        // An event is rejected for citing a message, and that may have expired since.
        if fresh.auth != stored.auth
            && stored.fate == Fate::Rejected
            && Horizon::of(self.reader, self.room.id)?.deleted > 0
        {
            fresh.auth = stored.auth.clone();
        }
        ensure(pdu.room == self.room.id && same(&fresh, stored), "its record disagrees with the event")?;
        ensure(stored.auth.iter().all(|cited| *cited < number), "it is numbered before an auth event")?;
        let mut named = stored.redacted_by.into_iter().chain(stored.replaces).chain([number]);
        named.try_for_each(|event| {
            ensure(self.room.data().unless_expired(event)?.is_some(), "it names an event that is not there")
        })?;
        Ok(pdu)
    }

    fn indexes(&mut self, number: EventNo, stored: &StoredEvent) -> Result<()> {
        let (id, reader) = (self.room.id, self.reader);
        ensure(NUMBERS.of(id).get(reader, &stored.id)? == Some(number), "the room's index of IDs lacks it")?;
        let room = ROOM_OF.of(&Global).get(reader, &stored.id)?;
        // Two rooms that are each sent an event under one ID at the same moment may both take theirs.
        let is_shared =
            |other| Ok::<_, Error>(!self.room.ids_are_hashes() && NUMBERS.of(other).get(reader, &stored.id)?.is_some());
        ensure(
            room.as_deref().map_or(Ok(false), |room| Ok::<_, Error>(room == id || is_shared(room)?))?,
            "the server's index of IDs lacks it",
        )?;
        for cited in stored.auth.iter().filter(|_| stored.state_key.is_some()) {
            ensure(CITED_BY.of(id).get(reader, (cited, number))?.is_some(), "the index of the auth graph lacks it")?;
        }
        let Fate::Logged(pos) = stored.fate else { return Ok(()) };
        self.logged += 1;
        ensure(pos < self.room.head.mark.end && LOG.of(id).get(reader, pos)? == Some(number), "the log lacks it")?;
        ensure(TIMES.of(id).get(reader, (stored.ts, pos))? == Some(number), "the index of times lacks it")?;
        if is_bump(stored) {
            self.bumps += 1;
            ensure(BUMPS.of(id).get(reader, pos)?.is_some_and(|ts| ts <= stored.ts), "the index of bumps lacks it")?;
        }
        if let Some((_, text)) = searchable(stored)? {
            self.searchable += 1;
            let expected = Some((stored.ts, Sketch::of(&text)));
            ensure(same(&SKETCHES.of(id).get(reader, pos)?, &expected), "the search index lacks it")?;
        }
        self.room.data().check_child(pos, number, stored)
    }

    fn states(&mut self, number: EventNo, stored: &StoredEvent, pdu: &Pdu) -> Result<()> {
        let Some(states) = stored.states else {
            return ensure(matches!(stored.fate, Fate::Outlier | Fate::Rejected), "it has no state");
        };
        require_state(self.reader, self.room.id, states.before)?;
        require_state(self.reader, self.room.id, states.after)?;
        let Fate::Logged(pos) = stored.fate else { return Ok(()) };
        let own = pdu.state_key.clone().map(|key| ((pdu.kind.clone(), key), Some(Entry::of(number, pdu))));
        let after = self.room.update(states.before, own)?;
        self.room.txn.discard();
        ensure(after == states.after, "the state after it is not the state before it, with the event")?;

        // Across a gap, in backfill and at our own joins, the state may be claimed by a peer, and not worked out here.
        if pos.offset <= 0 || states.claimed || self.room.lacks.is_reworking() {
            return Ok(());
        }
        let mut tips = Vec::new();
        for parent in &pdu.prev_events {
            let Some((event, parent)) = self.room.data().find(parent)? else { return Ok(()) };
            match (parent.fate, parent.states) {
                (Fate::Logged(at), Some(states)) if at.offset >= 0 && at < pos => {
                    tips.push(Tip { event, state: states.after });
                }
                _ => return Ok(()),
            }
        }
        self.follows(tips, states.before, &format!("the state before {}", stored.id))
    }

    fn follows(&mut self, tips: Vec<Tip>, state: StateId, what: &str) -> Result<()> {
        if let Some(first) = tips.first().filter(|first| tips.iter().all(|tip| tip.state == first.state)) {
            return ensure(first.state == state, &format!("{what} does not follow from the log"));
        }
        if self.room.merge(tips)? != state {
            self.doubts.push(what.to_owned());
            // That answer is in no row.
            self.room.cache.merges.clear();
        }
        self.room.txn.discard();
        Ok(())
    }

    fn head(&mut self) -> Result<()> {
        let (id, reader, head) = (self.room.id, self.reader, self.room.head.clone());
        let mut last = Default::default();
        each(reader, MARKS.of(id), |seq, mark| {
            ensure(seq.position <= reader.position, "it has a sync position from the future")?;
            last = mark;
            require_state(reader, id, mark.state)
        })?;
        ensure(last == head.mark, "its head is not where its last sync position is")?;
        ensure(self.room.data().waits_agree(self.room.lacks.waiting)?, "its index of waiting events is wrong")?;
        self.room.data().tally_lacks()?.into_iter().try_for_each(|(holds, fault)| ensure(holds, fault))?;
        // A rework moves the extremities last.
        if self.room.lacks.is_reworking() {
            return Ok(());
        }
        for Extremity { event, id, state, .. } in &head.extremities {
            let stored = self.room.data().event(*event)?;
            let agrees = stored.id == *id && stored.states.is_some_and(|states| states.after == *state);
            ensure(agrees, "a forward extremity disagrees with its event")?;
        }
        if self.room.data().awaits_members()? {
            return Ok(());
        }
        self.follows(head.extremities.iter().map(Extremity::tip).collect(), head.mark.state, "the current state")
    }

    fn members(&self) -> Result<()> {
        let (id, reader, head) = (self.room.id, self.reader, &self.room.head);
        let (mut joined, mut invited, mut servers) = (BTreeSet::new(), 0, BTreeMap::<OwnedServerName, u32>::new());
        for ((kind, key), entry) in self.room.data().entries(head.mark.state, Part::Members)? {
            let Some(user) = <&UserId>::try_from(key.as_str()).ok().filter(|_| kind == MEMBER) else { continue };
            let is_joined = entry.membership == Some(Membership::Join);
            let is_invited = entry.membership == Some(Membership::Invite);
            let invitation = [INVITED_ROOMS.of(user).get(reader, id)?, INVITED_MEMBERS.of(id).get(reader, user)?];
            let agrees = invitation.iter().all(|row| row.is_some() == is_invited);
            ensure(agrees, &format!("the invitation of {user} disagrees with its state"))?;
            invited += u32::from(is_invited);
            let mut rows = vec![
                JOINED_ROOMS.of(user).get(reader, id)?.is_some(),
                PEOPLE.of(&Global).get(reader, (user, id))?.is_some(),
            ];
            if self.room.is_local(user) && !self.room.is_orphan(user)? {
                rows.push(self.room.standing(user)?.is_some_and(|standing| standing.membership == Membership::Join));
            }
            ensure(rows.iter().all(|row| *row == is_joined), &format!("the rows of {user} disagree with its state"))?;
            if is_joined {
                *servers.entry(user.server_name().to_owned()).or_default() += 1;
                joined.insert(((user.server_name().to_owned(), user.to_owned()), ()));
            }
        }
        let local = servers.get(self.room.env.signer.name()).copied().unwrap_or(0);
        let counts = (servers.values().sum(), invited, local);
        ensure((head.joined, head.invited, head.local) == counts, "its counts of members disagree with its state")?;
        let listed = BTreeSet::from_iter(JOINED_MEMBERS.of(id).all(reader)?);
        ensure(listed == joined, "its list of members disagrees with its state")?;
        ensure(
            BTreeMap::from_iter(SERVERS.of(id).all(reader)?) == servers,
            "its list of servers disagrees with its state",
        )
    }
}

/// About how many events there are to check. `None` if that can't be read, which the check will then report.
pub fn events_in(reader: &Reader, room: &str) -> Option<u32> {
    Some(HEAD.of(<&RoomId>::try_from(room).ok()?).get(reader, ()).ok()??.value.next.0)
}

pub fn check_event_index(reader: &Reader) -> Result<()> {
    let checked = each(reader, ROOM_OF.of(&Global), |event, room| {
        ensure(NUMBERS.of(&room).get(reader, &event)?.is_some(), &format!("{event} is not in {room}"))
    });
    checked.map(drop)
}

/// Every room that `user` is said to be joined to must say so too.
pub fn check_rooms_of(reader: &Reader, user: &UserId) -> Result<()> {
    let standings = standings(reader, user)?.into_iter();
    let joined = standings.filter(|(_, standing)| standing.value.membership == Membership::Join).map(|(room, _)| room);
    for room in joined.chain(crate::log::record::roster::Roster(reader).rooms_of(user)?) {
        let listed = JOINED_MEMBERS.of(&room).get(reader, (user.server_name(), user))?.is_some();
        ensure(listed && HEAD.of(&room).get(reader, ())?.is_some(), &format!("{room} does not have this member"))?;
    }
    Ok(())
}
