//! `/notifications`: the logs of a user's rooms, merged by order of arrival and walked backwards.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
    sync::Arc,
};

use ruma::{
    MilliSecondsSinceUnixEpoch, RoomId,
    api::client::push::get_notifications::v3::{Notification, Request, Response},
};
use weft_event::Membership;
use weft_room::{LogPos, RoomView, Shown, Viewer, Walked, show, standings};
use weft_store::{
    Error, Result,
    db::{Position, Stamped},
};

use super::{
    counter::tally,
    evaluator::{Actions, Evaluator, RoomContext, highlights},
};
use crate::SyncLayer;

const USUAL_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
/// How many log entries one request examines, however few of them notify.
const MAX_EXAMINED: usize = 5000;
const LOG_END: LogPos = LogPos { segment: u32::MAX, offset: 0 };

/// A batch, and the place in its room's log before which to go on.
type Cursor = (Position, LogPos);

enum Source<'a> {
    Log(Box<RoomView<'a>>, Range<LogPos>),
    Invite(Notification),
}

fn notification(room: &RoomId, event: Shown, actions: &Actions, read: bool) -> Notification {
    let ts = MilliSecondsSinceUnixEpoch(event.get_field("origin_server_ts").ok().flatten().unwrap_or_default());
    Notification::new(actions.to_vec(), event.cast_unchecked(), read, room.to_owned(), ts)
}

fn parse(token: &str) -> Result<Cursor> {
    let cursor = token.split_once('-').and_then(|(batch, pos)| batch.parse().ok().map(Position).zip(pos.parse().ok()));
    cursor.ok_or_else(|| Error::invalid_param("Unknown token."))
}

pub async fn notifications(hs: &Arc<SyncLayer>, viewer: Viewer, request: Request) -> Result<Response> {
    hs.read(|| page(hs, &viewer, &request)).await
}

fn page(hs: &Arc<SyncLayer>, viewer: &Viewer, request: &Request) -> Result<Response> {
    let reader = hs.reader();
    let from = request.from.as_deref().map_or(Ok((reader.position, LOG_END)), parse)?;
    let limit = request.limit.map_or(USUAL_LIMIT, |limit| limit.try_into().unwrap_or(MAX_LIMIT)).clamp(1, MAX_LIMIT);
    let wanted = |actions: &Actions| request.only.as_deref() != Some("highlight") || highlights(actions);
    let evaluator = Evaluator::of(hs, &reader, &viewer.user, None)?;

    // A batch is one room's turn, so no two sources share a position.
    let mut sources = BTreeMap::new();
    for (room, Stamped { at, value: standing }) in standings(&reader, &viewer.user)? {
        if standing.membership == Membership::Join
            && let Some(view) = RoomView::at(hs, reader.clone(), viewer, &room, Some(&standing))?
        {
            sources.extend(view.arrival(from.0)?.map(|(at, range)| (at, Source::Log(Box::new(view), range))));
        } else if at <= from.0
            && let Some((event, actions)) = evaluator.invite(hs, &reader, viewer, &room, &standing)?
            && wanted(&actions)
        {
            sources.insert(at, Source::Invite(notification(&room, show(&event)?, &actions, false)));
        }
    }

    let (mut response, mut allowance, mut rooms) = (Response::new(Vec::new()), MAX_EXAMINED, BTreeMap::new());
    let (found, mut next) = (&mut response.notifications, None);
    while next.is_none()
        && let Some((at, source)) = sources.pop_last()
    {
        let end = if at == from.0 { from.1 } else { LOG_END };
        match source {
            _ if found.len() >= limit => next = Some((at, end)),
            Source::Invite(invite) => found.push(invite),
            Source::Log(view, range) => {
                let (_, user, room) = view.parts();
                if !rooms.contains_key(room) {
                    rooms.insert(room.to_owned(), (RoomContext::of(&view), tally(hs, &view)?));
                }
                let (context, tally) = &rooms[room];
                let walked = view.notifiable_events(
                    &hs.push.gists,
                    range.start..range.end.min(end),
                    &mut allowance,
                    |notifiable| {
                        if notifiable.sender() != user
                            && let Some(verdict) = evaluator.event((&view, context), &notifiable)?
                            && let Some(actions) = Some(evaluator.actions(verdict)?).filter(wanted)
                        {
                            let read = tally.unread.verdict(notifiable.pos).is_none();
                            found.push(notification(room, notifiable.show()?, &actions, read));
                        }
                        Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
                    },
                )?;
                match walked {
                    Walked::Partly(pos) => next = Some((at, pos)),
                    Walked::ToTheJoin => {}
                    Walked::Whole => {
                        let earlier = at.0.checked_sub(1).map(|at| view.arrival(Position(at))).transpose()?.flatten();
                        sources.extend(earlier.map(|(at, range)| (at, Source::Log(view, range))));
                    }
                }
            }
        }
    }
    response.next_token = next.map(|(at, pos)| format!("{}-{pos}", at.0));
    Ok(response)
}
