//! `/sync`.

use std::time::Duration;

use ruma::{
    OwnedRoomId, RoomId,
    api::client::{
        filter::FilterDefinition,
        sync::sync_events::v3::{
            self, Filter, InvitedRoom, JoinedRoom, KnockedRoom, LeftRoom, Request, Response, Rooms, State,
        },
    },
    serde::Raw,
};

use super::SyncToken;
use crate::{
    Error, Hs, Result,
    db::{Position, Reader, Stamped},
    room::{Membership, RoomView, Standing, Timeline, Viewer, standing, standings},
    user,
};

const LONGEST_POLL: Duration = Duration::from_secs(300);

/// Answers at once if anything is new, and otherwise when something is or the timeout passes.
pub async fn sync(hs: &Hs, viewer: &Viewer, request: Request) -> Result<Response> {
    let filter = match request.filter {
        Some(Filter::FilterDefinition(filter)) => filter,
        Some(Filter::FilterId(id)) => {
            user::load_filter(hs, &viewer.user, &id).map_err(|_| Error::invalid_param("Unknown filter."))?
        }
        _ => FilterDefinition::default(),
    };
    let since = request.since.as_deref().map(str::parse::<SyncToken>).transpose()?.map(|token| token.0);
    // A token from the future was given out before a restore from backup, so its holder starts over.
    let since = since.filter(|since| *since <= hs.reader().position);
    let deadline = hs.rt.clock.uptime() + request.timeout.unwrap_or_default().min(LONGEST_POLL);
    loop {
        let mut changes = hs.feeds.changes(&viewer.user, since.filter(|_| !request.full_state))?;
        let pass = Pass { hs, viewer, reader: &changes.reader, filter: &filter, since, full_state: request.full_state };
        let mut response = Response::new(SyncToken(changes.reader.position).to_string());
        response.rooms = pass.rooms(changes.rooms)?;
        let left = deadline.saturating_sub(hs.rt.clock.uptime());
        if since.is_none() || request.full_state || !response.rooms.is_empty() || left.is_zero() {
            return Ok(response);
        }
        // A long poll must not pin a snapshot.
        drop(changes.reader);
        if hs.rt.clock.timeout(left, changes.wake.changed()).await.is_err() {
            return Ok(response);
        }
    }
}

/// One look at one snapshot.
struct Pass<'a> {
    hs: &'a Hs,
    viewer: &'a Viewer,
    reader: &'a Reader,
    filter: &'a FilterDefinition,
    since: Option<Position>,
    full_state: bool,
}

fn split(timeline: Timeline) -> (v3::Timeline, State) {
    let mut events = v3::Timeline::new();
    (events.events, events.limited, events.prev_batch) =
        (timeline.events, timeline.limited, Some(timeline.prev_batch.to_string()));
    let mut state = v3::StateEvents::new();
    state.events = timeline.state;
    (events, State::Before(state))
}

fn preview<T>(standing: Standing) -> Result<Vec<Raw<T>>> {
    standing.preview.into_iter().map(|json| Raw::from_json_string(json).map_err(Error::invariant)).collect()
}

impl Pass<'_> {
    fn rooms(&self, changed: Option<Vec<OwnedRoomId>>) -> Result<Rooms> {
        let user = &self.viewer.user;
        let mut candidates = if changed.is_none() { standings(self.reader, user)? } else { Vec::new() };
        for room in changed.into_iter().flatten() {
            candidates.extend(standing(self.reader, user, &room)?.map(|standing| (room, standing)));
        }
        let filter = &self.filter.room;
        let mut rooms = Rooms::new();
        for (id, Stamped { at, value: standing }) in candidates {
            if filter.not_rooms.contains(&id) || filter.rooms.as_ref().is_some_and(|only| !only.contains(&id)) {
                continue;
            }
            let news = self.since.is_none_or(|since| at > since);
            match standing.membership {
                Membership::Join => rooms.join.extend(self.joined(&id, &standing)?.map(|room| (id, room))),
                Membership::Invite if news => {
                    let mut room = InvitedRoom::new();
                    room.invite_state.events = preview(standing)?;
                    rooms.invite.insert(id, room);
                }
                Membership::Knock if news => {
                    let mut room = KnockedRoom::new();
                    room.knock_state.events = preview(standing)?;
                    rooms.knock.insert(id, room);
                }
                Membership::Leave | Membership::Ban
                    if news && (self.since.is_some() || (filter.include_leave && !standing.forgotten)) =>
                {
                    let room = self.left(&id, &standing)?;
                    rooms.leave.insert(id, room);
                }
                _ => {}
            }
        }
        Ok(rooms)
    }

    fn view(&self, id: &RoomId, standing: &Standing) -> Result<Option<RoomView<'_>>> {
        RoomView::at(self.hs, self.reader.clone(), self.viewer, id, Some(standing))
    }

    /// `None` if nothing happened. A client that was not joined at its token gets the room afresh.
    fn timeline(&self, view: &RoomView<'_>) -> Result<Option<Timeline>> {
        let since = self.since.map(|since| view.mark_at(since)).transpose()?;
        if since == Some(view.reach()) && !self.full_state {
            return Ok(None);
        }
        let since = match since {
            Some(mark) if view.was_joined(mark)? => Some(mark),
            _ => None,
        };
        let timeline = view.timeline(since, since.filter(|_| !self.full_state), &self.filter.room)?;
        let quiet = timeline.events.is_empty() && timeline.state.is_empty() && !timeline.limited;
        Ok((since.is_none() || !quiet).then_some(timeline))
    }

    fn joined(&self, id: &RoomId, standing: &Standing) -> Result<Option<JoinedRoom>> {
        let Some(view) = self.view(id, standing)? else { return Ok(None) };
        let Some(timeline) = self.timeline(&view)? else { return Ok(None) };
        let mut room = JoinedRoom::new();
        (room.timeline, room.state) = split(timeline);
        if let Some((joined, invited)) = view.counts() {
            (room.summary.joined_member_count, room.summary.invited_member_count) =
                (Some(joined.into()), Some(invited.into()));
        }
        Ok(Some(room))
    }

    fn left(&self, id: &RoomId, standing: &Standing) -> Result<LeftRoom> {
        let mut room = LeftRoom::new();
        if standing.departed.is_some()
            && let Some(view) = self.view(id, standing)?
            && let Some(timeline) = self.timeline(&view)?
        {
            (room.timeline, room.state) = split(timeline);
        } else {
            room.timeline.events.push(standing.event(self.hs, self.reader, self.viewer, id)?);
        }
        Ok(room)
    }
}
