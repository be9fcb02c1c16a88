//! The extension for sticky events. It covers each joined room that a list's filter admits, in the window or not.

use std::collections::{BTreeMap, BTreeSet};

use ruma::OwnedRoomId;
use weft_event::Membership;
use weft_room::{RoomView, has_sticky, standing};
use weft_store::{
    Result,
    db::{Position, Seq},
    token::SyncToken,
};

use super::{
    ResponseBuilder,
    room_order::RoomOrder,
    wire::{Filters, Response, StickyEvents, StickyRoom},
};
use crate::sticky::Backlog;

/// The rooms that may have sticky events for the client, and whether a list admits each.
pub(super) type Candidates = Vec<(OwnedRoomId, bool)>;

impl ResponseBuilder<'_> {
    /// The extension has a token of its own. One that is not ours starts over.
    fn sticky_backlog(&self) -> Result<(Option<Position>, Backlog)> {
        let asked = &self.request.extensions.sticky_events;
        let token = asked.since.as_deref().filter(|token| token.parse::<SyncToken>().is_ok());
        let since = SyncToken::since(self.reader, token)?;
        Ok((since, Backlog::new(token, since, asked.limit)))
    }

    /// Also gives the rooms that have some and are out of scope.
    pub(super) fn sticky_candidates(&self, room_order: &RoomOrder) -> Result<(Candidates, BTreeSet<OwnedRoomId>)> {
        if self.request.extensions.sticky_events.enabled != Some(true) {
            return Ok((Vec::new(), self.known.passed_over.clone()));
        }
        let (after, now_ms) = (self.sticky_backlog()?.1.after, self.hs.now_ms());
        let is_subscribed = |room: &OwnedRoomId| self.request.room_subscriptions.contains_key(room);
        let mut live = Vec::new();
        for (room, entry) in room_order.entries.iter().filter(|(_, entry)| entry.membership == Membership::Join) {
            let may_be_new =
                is_subscribed(room) && !self.known.rooms.contains_key(room) || self.known.passed_over.contains(room);
            let has_changed = Seq::after(entry.touched) > after;
            if (has_changed || may_be_new) && has_sticky(self.reader, room, Seq::default(), now_ms)? {
                live.push((room, entry, false));
            }
        }
        let (none, has_any) = (Filters::default(), !live.is_empty());
        for list in self.request.lists.values().filter(|_| has_any) {
            let filters = list.filters.as_ref().unwrap_or(&none);
            let children = filters.spaces.as_deref().map(|spaces| self.children(spaces)).transpose()?;
            for (room, entry, is_listed) in live.iter_mut().filter(|(.., is_listed)| !is_listed) {
                *is_listed = children.as_ref().is_none_or(|all| all.contains(room.as_str()))
                    && self.admits(filters, room, entry)?;
            }
        }
        let passed_over = live.extract_if(.., |(room, _, is_listed)| !*is_listed && !is_subscribed(room));
        let passed_over = passed_over.map(|(room, ..)| room.clone()).collect();
        Ok((live.into_iter().map(|(room, _, is_listed)| (room.clone(), is_listed)).collect(), passed_over))
    }

    /// For a `response` that has its rooms.
    pub(super) fn sticky_events(&self, candidates: Candidates, response: &Response) -> Result<Option<StickyEvents>> {
        if self.request.extensions.sticky_events.enabled != Some(true) {
            return Ok(None);
        }
        let ((since, mut backlog), mut views) = (self.sticky_backlog()?, Vec::new());
        for (room, is_listed) in candidates {
            let standing = standing(self.reader, &self.viewer.user, &room)?.map(|standing| standing.value);
            let Some(view) = RoomView::at(self.hs, self.reader.clone(), self.viewer, &room, standing.as_ref())? else {
                continue;
            };
            let was_joined = since.map_or(Ok(false), |since| view.was_joined(view.mark_at(since)?))?;
            let is_newly_subscribed = !is_listed && response.rooms.get(&room).is_some_and(|sent| sent.initial);
            backlog.add(&view, !was_joined || is_newly_subscribed || self.known.passed_over.contains(&room))?;
            views.push(view);
        }
        let (share, mut rooms) = (backlog.share(), BTreeMap::new());
        for view in views {
            let timeline = response.rooms.get(view.room_id()).map_or(&[][..], |sent| &sent.timeline);
            let events = view.show_sticky(share.of(view.room_id()), timeline, &self.ignored)?;
            rooms.extend((!events.is_empty()).then(|| (view.room_id().to_owned(), StickyRoom { events })));
        }
        let next_batch = format!("{}{}", SyncToken(self.reader.position), share.suffix());
        Ok(Some(StickyEvents { next_batch, rooms, has_more: share.left_off.is_some() }))
    }
}
