//! The `rooms` of a `/sync` response.

use std::{cell::LazyCell, collections::BTreeMap};

use ruma::{
    OwnedRoomId, OwnedUserId, RoomId, UserId,
    api::client::{filter::EventFormat, sync::sync_events::v3::RoomSummary},
};
use weft_accounts::account_data::InviteFilter;
use weft_event::Membership;
use weft_room::{
    Mark, RoomView, Shown, Standing, SyncRequest, Timeline, has_sticky, show, standing, standings,
    view::filter::{SectionFilter, covers},
};
use weft_services::ephemeral::{
    receipts::{self, RECEIPT},
    typing::{self, TYPING},
};
use weft_store::{
    Error, Result,
    db::{Position, Seq, Stamped},
};

use super::{
    ResponseBuilder,
    wire::{self, Events, JoinedRoom, Preview, RoomUpdate, Rooms},
};
use crate::{
    push::Unread,
    receipts::MAX_RECEIPTS,
    sticky::{Backlog, Share},
};

/// A client is not given the presence of all members of a larger room. That arrives only as it changes.
pub(crate) const PRESENCE_CROWD: u32 = 500;

impl<'a> ResponseBuilder<'a> {
    /// `changed` is `None` if any room may have.
    pub(super) fn rooms(&mut self, changed: Option<&[OwnedRoomId]>) -> Result<Rooms> {
        let (user, without_tracker) = (&self.viewer.user, changed.is_none());
        let mut candidates = if without_tracker { standings(self.reader, user)? } else { Vec::new() };
        for room in changed.into_iter().flatten() {
            candidates.extend(standing(self.reader, user, room)?.map(|standing| (room.clone(), standing)));
        }
        let filter = &self.filter.room;
        candidates.retain(|(id, _)| {
            !filter.not_rooms.contains(id) && filter.rooms.as_ref().is_none_or(|only| only.contains(id))
        });
        self.sticky = self.sticky_share(&candidates)?;
        let (mut rooms, hs, reader) = (Rooms::default(), self.hs, self.reader);
        let invites = LazyCell::new(|| InviteFilter::of(hs, reader, user));
        for (id, Stamped { at, value: standing }) in candidates {
            let news = self.since.is_some_and(|since| at > since);
            let all = self.since.is_none() || self.request.full_state;
            // As in Synapse, someone who was thrown out is told even by a first sync, since they may not know it yet.
            let listed = (filter.include_leave || standing.sender != *user) && !standing.forgotten;
            match standing.membership {
                Membership::Join => {
                    rooms.join.extend(self.joined(&id, &standing, without_tracker)?.map(|room| (id, room)))
                }
                Membership::Invite
                    if (news || all)
                        && !self.ignored.contains(&standing.sender)
                        && !invites.as_ref().map_err(Clone::clone)?.hides(&standing.sender)? =>
                {
                    rooms.invite.insert(id, Preview::Invite(Events { events: standing.shown_preview()? }));
                }
                Membership::Knock if news || all => {
                    rooms.knock.insert(id, Preview::Knock(Events { events: standing.shown_preview()? }));
                }
                Membership::Leave | Membership::Ban if news || (all && listed) => {
                    let room = self.left(&id, &standing, at)?;
                    rooms.leave.insert(id, room);
                }
                _ => {}
            }
        }
        Ok(rooms)
    }

    fn sticky_share(&self, candidates: &[(OwnedRoomId, Stamped<Standing>)]) -> Result<Share> {
        let (mut backlog, now_ms) = (Backlog::new(self.request.since.as_deref(), self.since, None), self.hs.now_ms());
        for (id, Stamped { value: standing, .. }) in candidates {
            if standing.membership == Membership::Join
                && has_sticky(self.reader, id, Seq::default(), now_ms)?
                && let Some((view, mark)) = self.open_joined(id, standing)?
            {
                backlog.add(&view, mark.is_none())?;
            }
        }
        Ok(backlog.share())
    }

    /// A joined room unless it is held back, and where the client has it up to.
    fn open_joined(&self, id: &RoomId, standing: &Standing) -> Result<Option<(RoomView<'a>, Option<Mark>)>> {
        let view = RoomView::at(self.hs, self.reader.clone(), self.viewer, id, Some(standing))?;
        // A room with partial state is held back from a client that wants all members. Only one that loads them lazily
        // can do without.
        let eager = self.filter.room.state.lazy_load_options.is_disabled();
        let Some(view) = view.filter(|view| !(eager && view.is_partial())) else { return Ok(None) };
        let mark = if eager && view.was_partial(self.since)? { None } else { self.resume_from(&view)? };
        Ok(Some((view, mark)))
    }

    /// The room at the client's token, unless the client was not joined then and so gets the room afresh.
    fn resume_from(&self, view: &RoomView<'_>) -> Result<Option<Mark>> {
        let Some(mark) = self.since.map(|since| view.mark_at(since)).transpose()? else { return Ok(None) };
        Ok((mark == view.reach() || view.was_joined(mark)?).then_some(mark))
    }

    fn wants_state_after(&self) -> bool {
        self.request.use_state_after || self.request.use_unstable_state_after
    }

    fn timeline(&self, view: &RoomView<'_>, since: Option<Mark>, heroes: &[OwnedUserId]) -> Result<Timeline> {
        view.timeline(&SyncRequest {
            since,
            token: since.and(self.since),
            known: since.filter(|_| !self.request.full_state),
            timeline: &self.filter.room.timeline,
            state: &self.filter.room.state,
            state_after: self.wants_state_after(),
            federation_format: self.filter.event_format == EventFormat::Federation,
            heroes,
        })
    }

    fn update(
        &self,
        id: &RoomId,
        mut timeline: wire::Timeline,
        state: Vec<Shown>,
        since: Option<Position>,
    ) -> Result<RoomUpdate> {
        self.fields.trim(&mut timeline.events)?;
        let name = match (self.request.use_state_after, self.request.use_unstable_state_after) {
            (true, _) => "state_after",
            (false, true) => "org.matrix.msc4222.state_after",
            (false, false) => "state",
        };
        let filter = &self.filter.room.account_data;
        let account_data =
            if covers(filter, id) { self.account_data(Some(id), filter.into(), since)? } else { Events::default() };
        Ok(RoomUpdate { timeline, state: BTreeMap::from([(name, self.section(state, None)?)]), account_data })
    }

    fn ephemeral(&self, id: &RoomId, since: Option<Position>) -> Result<Events> {
        let filter = &self.filter.room.ephemeral;
        let sieve = SectionFilter::from(filter);
        let shown = |user: &UserId| sieve.admits_sender(user) && !self.ignored.contains(user);
        let mut events = Vec::new();
        if covers(filter, id) && sieve.admits_type(RECEIPT) {
            events = self.hs.receipts.changed(self.reader, (id, &self.viewer.user), since, MAX_RECEIPTS, shown)?;
        }
        if covers(filter, id) && sieve.admits_type(TYPING) {
            events.extend(typing::changed(self.reader, id, since, shown)?.as_ref().map(show).transpose()?);
        }
        self.section(events, filter.limit)
    }

    /// A joined room's part of the response, if it has news. `without_tracker` says that no tracker tells whose presence
    /// changed.
    fn joined(&mut self, id: &RoomId, standing: &Standing, without_tracker: bool) -> Result<Option<JoinedRoom>> {
        let Some((view, mark)) = self.open_joined(id, standing)? else { return Ok(None) };
        let (afresh, since) = (mark.is_none(), mark.and(self.since));

        let mut summary = RoomSummary::new();
        let (joined, invited) = view.counts().unzip();
        (summary.joined_member_count, summary.invited_member_count) = (joined.map(Into::into), invited.map(Into::into));
        if (self.request.full_state || view.needs_naming(mark)?) && !view.is_named()? {
            summary.heroes = view.heroes()?;
        }
        let Timeline { events, limited, prev_batch, state, joiners } = self.timeline(&view, mark, &summary.heroes)?;
        self.met.extend(joiners);
        let needs_all = afresh && joined.is_some_and(|joined| joined <= PRESENCE_CROWD);
        self.near.extend((needs_all || without_tracker).then(|| (id.to_owned(), needs_all)));

        // A client may have kept a timeline from an earlier stay in the room. That does not lead up to this one, so the
        // gap is flagged.
        let limited = limited || (afresh && self.request.since.as_ref().is_some_and(|token| !token.is_empty()));
        let sticky = view.show_sticky(self.sticky.of(id), &events, &self.ignored)?;
        let quiet = events.is_empty() && state.is_empty() && sticky.is_empty() && !limited;
        let timeline = wire::Timeline { events, limited, prev_batch: Some(prev_batch.to_string()) };
        let mut room = JoinedRoom {
            update: self.update(id, timeline, state, since)?,
            ephemeral: self.ephemeral(id, since)?,
            sticky: (!sticky.is_empty()).then(|| self.section(sticky, None)).transpose()?,
            summary,
            unread_notifications: Default::default(),
            unread_thread_notifications: BTreeMap::new(),
        };
        let quiet = quiet && room.update.account_data.events.is_empty() && room.ephemeral.events.is_empty();
        let quiet = quiet && !view.was_completed(since)?;
        let (reader, user) = (self.reader, &self.viewer.user);
        let counts_moved =
            || Ok::<_, Error>(receipts::moved(reader, id, user, since)? || Unread::recounted(reader, user, id, since)?);
        if quiet && !(afresh || self.request.full_state || self.own && counts_moved()?) {
            return Ok(None);
        }
        let by_thread = self.filter.room.timeline.unread_thread_notifications;
        let Unread { all, main, threads } = Unread::of(self.hs, &view, by_thread)?;
        (room.unread_notifications, room.unread_thread_notifications) =
            if by_thread { (main, threads) } else { (all, BTreeMap::new()) };
        Ok(Some(room))
    }

    fn left(&self, id: &RoomId, standing: &Standing, at: Position) -> Result<RoomUpdate> {
        let (mut timeline, mut state, mut told) = (wire::Timeline::default(), Vec::new(), false);
        if standing.departed.is_some()
            && !standing.forgotten
            && let Some(view) = RoomView::at(self.hs, self.reader.clone(), self.viewer, id, Some(standing))?
        {
            let mark = self.resume_from(&view)?;
            let Timeline { events, limited, prev_batch, state: changes, .. } = self.timeline(&view, mark, &[])?;
            (timeline, state) = (wire::Timeline { events, limited, prev_batch: Some(prev_batch.to_string()) }, changes);
            told = mark != Some(view.reach()) && view.ends_with(standing)?;
        }
        if !told {
            // A client that joins later may keep this timeline, and page back from it.
            timeline
                .prev_batch
                .get_or_insert_with(|| weft_store::token::SyncToken(Position(at.0.saturating_sub(1))).to_string());
            let state = self.wants_state_after().then_some(&mut state);
            weft_room::add_own_event(standing, self.hs, self.reader, self.viewer, id, &mut timeline.events, state)?;
        }
        self.update(id, timeline, state, self.since)
    }
}
