//! `/sync`.

mod encryption;
mod rooms;
mod wire;

use std::{collections::BTreeSet, sync::Arc};

use ruma::{
    OwnedUserId, RoomId, UInt,
    api::client::filter::{Filter, FilterDefinition},
};
use weft_accounts::{
    account_data::{self, ignored_users},
    user,
};
use weft_room::{Shown, Viewer, show, view::filter::SectionFilter};
use weft_services::ephemeral::presence::{self, PRESENCE};
use weft_store::{
    Result,
    db::{Position, Reader},
    token::SyncToken,
};

pub use self::wire::Request;
use self::wire::{Events, Response};
use crate::{
    SyncLayer,
    fields::Fields,
    poll::{self, Attempt, poll},
};

/// Answers at once if anything is new, and otherwise when something is or the timeout passes.
pub async fn sync(hs: &Arc<SyncLayer>, viewer: &Viewer, request: Request) -> Result<Response> {
    let filter = user::sync_filter(&hs.reader(), &viewer.user, request.filter.as_deref())?;
    let fields = Fields::new(filter.event_fields.as_deref());
    let since = SyncToken::since(&hs.reader(), request.since.as_deref())?;
    let timeout = poll::timeout(request.timeout);
    presence::syncing(hs, viewer, request.set_presence, timeout).await?;
    let device = encryption::DeviceSync::resume(hs, viewer, request.since.as_deref(), since).await?;
    let answer = poll(hs, timeout, || {
        let changes = hs.trackers().changes(&viewer.user, since.filter(|_| !request.full_state))?;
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
            met: BTreeSet::from_iter(since.is_none().then(|| viewer.user.clone())),
            near: changes.presence.unwrap_or_else(|| vec![viewer.user.clone()]).into_iter().collect(),
        };
        let mut response = Response {
            next_batch: SyncToken(reader.position).to_string(),
            rooms: builder.rooms(changes.rooms.clone())?,
            presence: builder.presence()?,
            account_data: builder.account_data(None, (&filter.account_data).into(), since)?,
            ..Response::default()
        };
        device.fill(&mut response, reader, changes.rooms.as_deref())?;
        let news = since.is_none() || request.full_state || response.has_news();
        Ok(Attempt { answer: response, news, wake: changes.wake })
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
    /// Users whom the client has just come to share a room with, and so needs the presence of.
    met: BTreeSet<OwnedUserId>,
    /// Users whose presence may have changed.
    near: BTreeSet<OwnedUserId>,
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
        let items = account_data::changed(self.reader, &self.viewer.user, room, since)?;
        let wanted = items.iter().filter(|item| sieve.admits_type(&item.kind));
        self.section(wanted.map(show).collect::<Result<_>>()?, sieve.limit)
    }

    fn wants_presence(&self) -> bool {
        self.hs.config.presence.enabled && SectionFilter::from(&self.filter.presence).admits_type(PRESENCE)
    }

    fn presence(&self) -> Result<Events> {
        let filter: &Filter = &self.filter.presence;
        let mut events = Vec::new();
        let users = self.near.union(&self.met).take_while(|_| self.wants_presence());
        for user in
            users.filter(|user| SectionFilter::from(filter).admits_sender(user) && !self.ignored.contains(*user))
        {
            let changed = |since| presence::changed(self.reader, user, since, self.hs.now_ms());
            let event = match changed(self.since)? {
                None if self.since.is_some() && self.met.contains(user) => changed(None)?,
                event => event,
            };
            events.extend(event.as_ref().map(show).transpose()?);
        }
        self.section(events, filter.limit)
    }
}
