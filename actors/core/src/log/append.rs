//! Appending an accepted event to the log, with all that follows from it in the same batch.

use std::collections::BTreeSet;

use ruma::{OwnedDeviceId, OwnedEventId, UserId};
use weft_event::{MEMBER, Membership, Pdu};
use weft_store::{Error, Result};

use super::{
    features::MemberChange,
    incomplete::Lacks,
    index::index_bump,
    receive::Placement,
    record::{
        event::{EventNo, Fate, LogPos, Mark, StoredEvent},
        state::{Change, Entry, StateId},
        tables::{
            Extremity, INVITED_MEMBERS, INVITED_ROOMS, JOINED_MEMBERS, JOINED_ROOMS, LOG, SERVERS, TIMES, WANTED,
        },
    },
    turn::Room,
};

/// How many refused events one append looks behind for extremities that it replaces.
pub(crate) const REFUSED_WALK: usize = 1000;

impl Room<'_> {
    pub(crate) fn append(
        &mut self,
        pdu: &Pdu,
        placement: Placement,
        txn: Option<(OwnedDeviceId, String)>,
    ) -> Result<EventNo> {
        self.append_as(pdu, placement, txn, false)
    }

    /// A `stray` may have come from inside a gap, and is logged without becoming an extremity.
    pub(crate) fn append_as(
        &mut self,
        pdu: &Pdu,
        placement: Placement,
        txn: Option<(OwnedDeviceId, String)>,
        stray: bool,
    ) -> Result<EventNo> {
        let (mut replaced, absent) = self.ancestry(&pdu.prev_events, placement.claimed)?;
        // A claimed state never takes the place of ours. The two are merged.
        let mut outgrown = self.behind_claims(&replaced)?;
        outgrown.extend(replaced.extract_if(.., |_| placement.claimed));
        let followed = self.is_followed(&pdu.id)?;
        if !followed {
            self.merge_ahead(pdu, placement.before, &replaced)?;
        }
        let earlier = self.head.mark;
        if !absent.is_empty() {
            self.head.mark.end = LogPos { segment: self.head.mark.end.segment + 1, offset: 0 };
        }
        let pos = self.head.mark.end;
        for parent in absent {
            self.want(&parent, pos.segment)?;
        }
        let (event, stored) = self.enter(pdu, placement, pos, txn)?;
        self.stick(&stored, self.now_ms)?;
        let states = stored.states.ok_or_else(|| Error::invariant("a placed event has no state"))?;
        self.head.mark.end = pos.next();
        tracing::debug!(room = %self.id, event = %pdu.id, kind = pdu.kind, sender = %pdu.sender, %pos, "appended");
        if pdu.state_key.is_none() && pdu.content.get() == "{}" && !self.is_local(&pdu.sender) {
            self.note_if_hidden(event, states.before)?;
        }
        if pdu.prev_events.len() > 1 && self.is_local(&pdu.sender) {
            self.note_own_merge();
        }

        self.follow_waiting(&replaced)?;
        self.follow_strays(&mut replaced);
        // An event that was wanted has children already, so it is no extremity.
        let is_named = self.stop_wanting(&pdu.id)? || followed;
        // Where IDs are no hashes, it may follow those very children, and nothing would take the place of what it replaces.
        let has_children =
            is_named && (self.ids_are_hashes() || !self.head.extremities.iter().any(|tip| replaced.contains(&tip.id)));
        let tip = Extremity { event, id: pdu.id.clone(), depth: pdu.depth, state: states.after };
        if stray && !has_children {
            outgrown.extend(replaced.iter().cloned());
            self.set_aside(tip, replaced)?;
        } else {
            self.head.extremities.extend((!has_children).then_some(tip));
            self.head.extremities.retain(|extremity| !replaced.contains(&extremity.id));
        }
        self.outgrow(outgrown)?;
        let current = self.merge(self.head.extremities.iter().map(Extremity::tip).collect())?;
        let current = if weft_store::plants::planted!("newest_branch_wins") { states.after } else { current };
        let follow_up = self.features().appending(self, pdu)?;
        self.move_state(current, event, earlier)?;
        follow_up(self, event)?;
        Ok(event)
    }

    /// Puts an accepted event in the log and its indexes, whether it is live or backfilled.
    pub(crate) fn enter(
        &mut self,
        pdu: &Pdu,
        placement: Placement,
        pos: LogPos,
        txn: Option<(OwnedDeviceId, String)>,
    ) -> Result<(EventNo, StoredEvent)> {
        let (event, mut stored) = self.place(pdu, placement, Fate::Logged(pos))?;
        if txn.is_some() || stored.redacts.is_some() {
            stored.txn = txn;
            stored.withheld = stored.is_husk(event) || !self.carry_out_redaction(event, &stored)?;
            self.screen(event, &mut stored, pdu)?;
            self.save(event, &stored);
        }
        LOG.of(self.id).put(self.txn, pos, &event);
        self.index(event, &stored)?;
        index_bump(self.txn, self.id, pos, &stored, self.now_ms);
        TIMES.of(self.id).put(self.txn, (stored.ts, pos), &event);
        Ok((event, stored))
    }

    /// The logged events that a child of `parents` follows, directly or through refused ones, and its parents across a gap. A
    /// refused event whose state is claimed counts as a gap, since that state need not hold what came before it.
    /// Unless the state before the child is `claimed`, it was judged past the events that wait.
    pub(crate) fn ancestry(
        &mut self,
        parents: &[OwnedEventId],
        claimed: bool,
    ) -> Result<(BTreeSet<OwnedEventId>, Vec<OwnedEventId>)> {
        let (mut seen, mut absent) = (BTreeSet::new(), Vec::new());
        let mut stack = parents.to_vec();
        while let Some(id) = stack.pop() {
            if !seen.insert(id.clone()) || self.head.extremities.iter().any(|extremity| extremity.id == id) {
                continue;
            }
            match self.data().find(&id)? {
                Some((_, stored)) if matches!(stored.fate, Fate::Logged(_)) => {}
                Some((event, stored))
                    if stored.states.is_some_and(|it| !it.claimed)
                        && (stored.fate != Fate::Outlier || self.is_waiting(&id)?) =>
                {
                    if seen.len() < REFUSED_WALK {
                        stack.extend_from_slice(&self.pdu(event)?.prev_events);
                    }
                }
                found
                    if !claimed
                        && found.as_ref().is_none_or(|(_, stored)| stored.states.is_none())
                        && let Some(parents) = self.data().passable(&id)? =>
                {
                    stack.extend(parents);
                }
                _ if WANTED.of(self.id).get(self.txn, &id)?.is_some() => {}
                _ => absent.push(id),
            }
        }
        Ok((seen, absent))
    }

    /// Makes the current state that of the extremities, which have changed with no new event.
    pub(crate) fn merge_extremities(&mut self) -> Result<()> {
        self.reshaped = true;
        let current = self.merge(self.head.extremities.iter().map(Extremity::tip).collect())?;
        self.move_state(current, self.head.next, self.head.mark)
    }

    /// Makes `state` current, and brings the counts and the local members' standings in line with it. `earlier` is the room
    /// before `cause` came.
    pub(crate) fn move_state(&mut self, state: StateId, cause: EventNo, earlier: Mark) -> Result<()> {
        let state = self.without_returns(state)?;
        let changes = self.data().diff(self.head.mark.state, state)?;
        let is_new_room = std::mem::replace(&mut self.head.mark.state, state) == StateId::default();
        // With no local member yet, nobody follows the devices of those who are already here.
        let watched = self.head.local > 0;
        self.pardon_sticky(&changes)?;
        for Change { slot: (kind, key), old, new } in changes {
            self.features().state_changed(self, &kind, &key, old.is_some())?;
            if let Some(new) = new.filter(|_| watched && kind != MEMBER) {
                self.note_if_blank(new.event)?;
            }
            let Some(user) = <&UserId>::try_from(key.as_str()).ok().filter(|_| kind == MEMBER) else { continue };
            assert!(!(weft_store::plants::planted!("panic_on_emptied_slot") && new.is_none()), "a member has no event");
            let step = |membership: Membership| {
                let is = |entry: Option<Entry>| i32::from(entry.and_then(|entry| entry.membership) == Some(membership));
                is(new) - is(old)
            };
            let (joined, invited) = (step(Membership::Join), step(Membership::Invite));
            let drifts = weft_store::plants::planted!("joined_count_drifts") && self.head.extremities.len() > 1;
            self.head.joined = self.head.joined.saturating_add_signed(if drifts { joined.max(0) } else { joined });
            self.head.invited = self.head.invited.saturating_add_signed(invited);
            if self.is_local(user) {
                self.head.local = self.head.local.saturating_add_signed(joined);
                // Whoever is put out by the merge that an event brings was never in the room with that event.
                let reach = if new.is_some_and(|new| new.event == cause) { self.head.mark } else { earlier };
                self.restate(user, old, new, reach, cause)?;
            }
            self.index_member(user, old, new)?;
            if invited != 0 {
                if invited > 0 {
                    INVITED_ROOMS.of(user).put(self.txn, self.id, &());
                    INVITED_MEMBERS.of(self.id).put(self.txn, user, &());
                } else {
                    INVITED_ROOMS.of(user).delete(self.txn, self.id);
                    INVITED_MEMBERS.of(self.id).delete(self.txn, user);
                }
                if watched && joined <= 0 {
                    self.features().invite_changed(self, user, invited > 0)?;
                }
            }
            if joined != 0 {
                let first_of_server = self.count_member(user, joined)?;
                let change = MemberChange {
                    user,
                    joined: joined > 0,
                    first_of_server,
                    was_resident: watched,
                    is_new_room,
                    cause,
                };
                self.features().member_changed(self, change)?;
            }
        }
        // The mender fetches no history while none of our users is in the room, and a merge can bring one back as a join does.
        if !watched && self.head.local > 0 && self.lacks != Lacks::default() {
            self.wake_mender();
        }
        Ok(())
    }

    /// Says whether the user's server had nobody in the room.
    fn count_member(&mut self, user: &UserId, step: i32) -> Result<bool> {
        let (servers, server) = (SERVERS.of(self.id), user.server_name());
        if step > 0 {
            JOINED_ROOMS.of(user).put(self.txn, self.id, &());
            JOINED_MEMBERS.of(self.id).put(self.txn, (server, user), &());
        } else {
            JOINED_ROOMS.of(user).delete(self.txn, self.id);
            JOINED_MEMBERS.of(self.id).delete(self.txn, (server, user));
        }
        let old = servers.get(self.txn, server)?;
        match old.unwrap_or(0).saturating_add_signed(step) {
            0 => servers.delete(self.txn, server),
            count => servers.put(self.txn, server, &count),
        }
        Ok(old.is_none())
    }
}
