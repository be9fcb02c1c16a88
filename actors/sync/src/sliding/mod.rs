//! Simplified sliding sync (MSC4186): windows over a user's rooms in order of activity.
//!
//! Every request carries all of its lists and subscriptions. What each connection was sent is remembered, so an answer
//! holds only what the client lacks, and a request that is sent again gets the same again.

mod connection;
mod encryption;
mod room;
mod room_order;
mod rules;
mod sticky;
mod wire;

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ruma::{OwnedUserId, RoomId};
use serde_json::Value;
use weft_accounts::account_data::{self, InviteFilter, ignored_users};
use weft_room::Viewer;
use weft_services::ephemeral::presence;
use weft_store::{Result, db::Reader};

pub(crate) use self::connection::SlidingStates;
use self::{
    connection::Known,
    wire::{Count, Response},
};
pub use self::{
    connection::holder,
    wire::{Query, Request},
};
use crate::{
    SyncLayer,
    poll::{self, Attempt, poll},
    threads::Page,
};

pub async fn sync(hs: &Arc<SyncLayer>, viewer: &Viewer, query: Query, request: Request) -> Result<Response> {
    rules::check(&request)?;
    let (sliding_state, name) =
        (hs.sliding_states.of(&viewer.user), connection::name(viewer, request.conn_id.as_deref()));
    let pos = query.pos.as_deref().filter(|pos| !pos.is_empty());
    let known = sliding_state.resume(hs, &name, pos)?;
    request.extensions.to_device.acknowledge(hs, viewer).await?;
    let timeout = poll::timeout(query.timeout);
    // Apps also sync in the background, to decrypt a push, so a sync that names no status says nothing of its user.
    if let Some(status) = query.set_presence.or(request.set_presence) {
        presence::syncing(hs, viewer, status, timeout).await?;
    }
    let answer = poll(hs, timeout, |is_last| {
        // A connection for encryption alone never looks at a room.
        let mut room_order =
            (request.lists.len() + request.room_subscriptions.len() > 0).then(|| sliding_state.room_order.lock());
        let (reader, wake) = match &mut room_order {
            Some(room_order) => room_order.refresh(hs, viewer)?,
            None => hs.changes(&viewer.user, None).map(|changes| (changes.reader, changes.wake))?,
        };
        let ignored = ignored_users(&reader, &viewer.user)?;
        let invites = InviteFilter::of(hs, &reader, &viewer.user)?;
        let builder = ResponseBuilder {
            hs,
            viewer,
            reader: &reader,
            request: &request,
            known: &known,
            ignored,
            invites,
            direct: OnceCell::new(),
        };
        let sticky = room_order.as_ref().map(|room_order| builder.sticky_candidates(room_order)).transpose()?;
        let (sticky, passed_over) = sticky.unwrap_or_else(|| (Vec::new(), known.passed_over.clone()));
        let (picks, counts) = room_order.map(|room_order| builder.pick(&room_order)).transpose()?.unwrap_or_default();

        let (mut response, mut rooms) = (Response::default(), BTreeMap::new());
        for pick in picks {
            let id = pick.room.clone();
            rooms.extend(builder.room(pick, &mut response)?.map(|sent| (id, sent)));
        }
        (response.extensions.to_device, response.extensions.e2ee) = (builder.inbox()?, builder.keys()?);
        response.extensions.sticky_events = builder.sticky_events(sticky, &response)?;
        let asked = &request.extensions.thread_subscriptions;
        if asked.enabled == Some(true) {
            response.extensions.thread_subscriptions = Page::latest(&reader, &viewer.user, known.at, asked.limit)?;
        }
        let mut account_data = known.account_data;
        if request.extensions.account_data.is_on() {
            // An app keeps its store from one connection to the next, so even a new one is told what was deleted.
            response.extensions.account_data.global =
                account_data::changed(&reader, &viewer.user, None, account_data, false)?;
            account_data = Some(reader.position);
        }
        response.lists = counts.iter().map(|(name, count)| (name.clone(), Count { count: *count })).collect();
        let is_paced = || known.at.is_some_and(|at| hs.trackers.is_pacing(&viewer.user, at));
        let has_news = response.has_news() || (response.has_ephemera() && !is_paced());
        if !(is_last || pos.is_none() || has_news || counts != known.counts) {
            return Ok(Attempt::Wait(wake));
        }
        let offer =
            Known { at: Some(reader.position), account_data, counts, rooms: Arc::new(rooms), passed_over, ..known };
        Ok(Attempt::Answer((response, offer)))
    });
    let (mut response, offer) = answer.await?;
    response.pos = sliding_state.offer(hs, &name, pos, offer);
    Ok(response)
}

/// Builds one response from one snapshot.
struct ResponseBuilder<'a> {
    hs: &'a Arc<SyncLayer>,
    viewer: &'a Viewer,
    reader: &'a Reader,
    request: &'a Request,
    known: &'a Known,
    ignored: BTreeSet<OwnedUserId>,
    invites: InviteFilter,
    /// The rooms that `m.direct` names, once something has asked.
    direct: OnceCell<Result<BTreeSet<String>>>,
}

impl ResponseBuilder<'_> {
    fn is_direct(&self, room: &RoomId) -> Result<bool> {
        let direct = self.direct.get_or_init(|| {
            let by_user: Option<BTreeMap<String, Value>> =
                account_data::get(self.reader, &self.viewer.user, None, account_data::DIRECT)?;
            let rooms = by_user.iter().flat_map(BTreeMap::values).filter_map(Value::as_array).flatten();
            Ok(rooms.filter_map(Value::as_str).map(str::to_owned).collect())
        });
        direct.as_ref().map(|direct| direct.contains(room.as_str())).map_err(Clone::clone)
    }
}
