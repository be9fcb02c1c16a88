//! `/sync`.

mod encryption;
mod rooms;
mod wire;

use std::{collections::BTreeSet, sync::Arc};

use ruma::{
    OwnedRoomId, OwnedUserId, RoomId, UInt,
    api::client::filter::{Filter, FilterDefinition},
};
use weft_accounts::{
    account_data::{self, ignored_users},
    user,
};
use weft_room::{Shown, Viewer, show, view::filter::SectionFilter};
use weft_services::ephemeral::presence::{self, Latest, PRESENCE};
use weft_store::{
    Result,
    db::{Position, Reader},
    token::SyncToken,
};

pub(crate) use self::rooms::PRESENCE_CROWD;
pub use self::wire::Request;
use self::wire::{Events, Response};
use crate::{
    SyncLayer,
    fields::Fields,
    poll::{self, Attempt, poll},
    sticky::{self, Share},
};

/// Answers at once if anything is new, and otherwise when something is or the timeout passes.
pub async fn sync(hs: &Arc<SyncLayer>, viewer: &Viewer, request: Request) -> Result<Response> {
    let filter = user::sync_filter(&hs.reader(), &viewer.user, request.filter.as_deref())?;
    let fields = Fields::new(filter.event_fields.as_deref());
    let since = SyncToken::since(&hs.reader(), request.since.as_deref())?;
    let timeout = poll::timeout(request.timeout);
    presence::syncing(hs, viewer, request.set_presence, timeout).await?;
    let device = encryption::DeviceSync::resume(hs, viewer, request.since.as_deref(), since).await?;
    // A client that is behind with sticky events may be owed some of any room.
    let tracked = since.filter(|_| !request.full_state && sticky::left_off(request.since.as_deref()).is_none());
    let answer = poll(hs, timeout, |is_last| {
        let may_rest = tracked.filter(|_| !is_last && !device.is_behind());
        if let Some(wake) = may_rest.and_then(|since| hs.trackers().rest(&viewer.user, since)) {
            return Ok(Attempt::Wait(wake));
        }
        let mut changes = hs.changes(&viewer.user, tracked)?;
        let reader = &changes.reader;
        let mut builder = ResponseBuilder {
            hs,
            viewer,
            reader,
            request: &request,
            filter: &filter,
            fields: &fields,
            since,
            ignored: ignored_users(reader, &viewer.user)?,
            own: changes.own,
            met: Vec::new(),
            sticky: Share::default(),
            near: changes.near.drain(..).map(|room| (room, false)).collect(),
        };
        let mut response = Response {
            next_batch: SyncToken(reader.position).to_string(),
            rooms: builder.rooms(changes.rooms.as_deref())?,
            presence: builder.presence()?,
            account_data: builder.account_data(None, (&filter.account_data).into(), since)?,
            ..Response::default()
        };
        response.next_batch += &builder.sticky.suffix();
        device.fill(&mut response, &changes)?;
        let is_due = is_last || tracked.is_none() || response.has_news() || builder.sticky.left_off.is_some();
        Ok(if is_due { Attempt::Answer(response) } else { Attempt::Wait(changes.wake) })
    });
    answer.await
}

/// Builds one response from one snapshot.
struct ResponseBuilder<'a> {
    hs: &'a Arc<SyncLayer>,
    viewer: &'a Viewer,
    reader: &'a Reader,
    request: &'a Request,
    filter: &'a FilterDefinition,
    fields: &'a Fields,
    since: Option<Position>,
    ignored: BTreeSet<OwnedUserId>,
    /// Whether anything of the user's own may have changed.
    own: bool,
    /// Users whom the client has just come to share a room with, and so needs the presence of.
    met: Vec<OwnedUserId>,
    /// Rooms in which someone's presence may have changed, and whether the client needs that of all their members.
    near: Vec<(OwnedRoomId, bool)>,
    sticky: Share,
}

impl ResponseBuilder<'_> {
    /// The last `limit` of `events`, with the fields that were asked for.
    fn section(&self, mut events: Vec<Shown>, limit: Option<UInt>) -> Result<Events> {
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        events.drain(..events.len().saturating_sub(limit));
        self.fields.trim(&mut events)?;
        Ok(Events { events })
    }

    fn account_data(&self, room: Option<&RoomId>, sieve: SectionFilter<'_>, since: Option<Position>) -> Result<Events> {
        if since.is_some() && !self.own {
            return Ok(Events::default());
        }
        let is_new = self.request.since.as_ref().is_none_or(String::is_empty);
        let items = account_data::changed(self.reader, &self.viewer.user, room, since, is_new)?;
        let wanted = items.iter().filter(|item| sieve.admits_type(&item.kind));
        self.section(wanted.map(show).collect::<Result<_>>()?, sieve.limit)
    }

    fn wants_presence(&self) -> bool {
        self.hs.config.presence.enabled && SectionFilter::from(&self.filter.presence).admits_type(PRESENCE)
    }

    fn presence(&self) -> Result<Events> {
        if !self.wants_presence() {
            return Ok(Events::default());
        }
        let (filter, user): (&Filter, _) = (&self.filter.presence, &self.viewer.user);
        let is_news = |latest: &Latest| self.since.is_some_and(|since| latest.at > since);
        // Only a new client takes everyone for offline. Another may remember someone as online from an earlier meeting.
        let is_needed = |latest: &Arc<Latest>| self.since.is_some() || latest.says_anything();
        let own = if self.own { Latest::of(self.reader, user)? } else { None };
        let mut all = Vec::from_iter(own.filter(|own| is_news(own) || (self.since.is_none() && is_needed(own))));
        for member in &self.met {
            all.extend(Latest::of(self.reader, member)?.filter(is_needed));
        }
        for (room, whole) in self.near.iter().filter(|(_, whole)| *whole || self.since.is_some()) {
            let members = self.hs.trackers.presence(self.reader, user, room, self.since.filter(|_| !whole))?;
            all.extend(members.into_iter().filter(is_needed));
        }
        all.retain(|latest| {
            SectionFilter::from(filter).admits_sender(&latest.user) && !self.ignored.contains(&latest.user)
        });
        all.sort_unstable_by(|a, b| (&a.user, b.at).cmp(&(&b.user, a.at)));
        all.dedup_by(|a, b| a.user == b.user);
        let now_ms = self.hs.now_ms();
        self.section(all.iter().map(|latest| latest.show(now_ms)).collect::<Result<_>>()?, filter.limit)
    }
}
