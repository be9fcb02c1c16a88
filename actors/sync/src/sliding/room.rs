//! One room of a sliding sync response, and its part in the extensions.

use ruma::{
    OwnedUserId, RoomId, UserId,
    events::{
        StaticEventContent,
        room::{avatar::RoomAvatarEventContent, name::RoomNameEventContent},
    },
};
use weft_accounts::account_data;
use weft_event::{MEMBER, Membership};
use weft_room::{Mark, RoomView, SlidingRequest, SlidingRoom, Standing, is_partial, show, standing, valid_avatar};
use weft_services::ephemeral::typing;
use weft_store::{
    Result,
    db::{Position, Stamped},
};

use super::{
    ResponseBuilder,
    connection::Sent,
    rules::Pick,
    wire::{ExtensionsResponse, Hero, Response, Room},
};
use crate::{push::Unread, receipts::MAX_RECEIPTS};

const AVATAR: &str = RoomAvatarEventContent::TYPE;
const FIRST_RECEIPTS: usize = 100;

fn hero(view: &RoomView<'_>, user_id: OwnedUserId) -> Result<Hero> {
    let text = |name| view.state_text(MEMBER, user_id.as_str(), name);
    Ok(Hero { displayname: text("displayname")?, avatar_url: valid_avatar(text("avatar_url")?), user_id })
}

/// Fills in what a client shows of a room in its list.
fn describe(view: &RoomView<'_>, room: &mut Room) -> Result<()> {
    let (name, avatar) = (view.name()?, valid_avatar(view.state_text(AVATAR, "", "url")?));
    if name.is_none() {
        room.heroes = Some(view.heroes()?.into_iter().map(|user| hero(view, user)).collect::<Result<_>>()?);
    }
    [room.name, room.avatar] = [name, avatar].map(|text| (text.is_some() || !room.initial).then_some(text));
    (room.joined_count, room.invited_count) = view.counts().unzip();
    Ok(())
}

impl ResponseBuilder<'_> {
    /// Adds what the client lacks of a room to `response`, and gives what it will then have.
    pub(super) fn room(&self, pick: Pick, response: &mut Response) -> Result<Option<Sent>> {
        let id = &*pick.room;
        let Some(Stamped { at, value: standing }) = standing(self.reader, &self.viewer.user, id)? else {
            return Ok(None);
        };
        let membership = standing.membership;
        // A client that knows of the leave has dropped the room by the time that it is forgotten.
        if standing.forgotten && self.known.rooms.get(id).is_some_and(|had| had.membership == membership) {
            return Ok(None);
        }
        if membership == Membership::Join && pick.needs.state.has_all_members() && is_partial(self.reader, id)? {
            return Ok(None);
        }
        let outside = matches!(membership, Membership::Invite | Membership::Knock);
        // A room is sent as a difference only if the user has stayed in it since it was last sent. Otherwise it is sent
        // afresh.
        let had =
            self.known.rooms.get(id).filter(|had| at <= had.at || (had.membership == Membership::Join && !outside));
        let moved = had.is_none_or(|had| at > had.at);
        let mut sent = Sent {
            at: self.reader.position,
            membership,
            needs: pick.needs.clone(),
            depth: had.map_or(0, |had| had.depth),
            extras: had.map_or([None; 3], |had| had.extras),
            unread: Unread::default(),
        };
        let mut room = Room { initial: had.is_none(), membership: Some(membership), ..Room::default() };
        let inside = membership == Membership::Join || (!outside && standing.departed.is_some());
        let mut told = false;
        if inside && let Some(view) = RoomView::at(self.hs, self.reader.clone(), self.viewer, id, Some(&standing))? {
            self.follow(&view, had, &mut sent, &mut room)?;
            told = view.ends_with(&standing)?;
            if membership == Membership::Join {
                sent.unread = Unread::of(self.hs, &view, true)?;
            }
        }
        if moved && !told {
            self.own_membership(id, &standing, &mut room)?;
        }
        if moved && (membership != Membership::Join || (room.initial && room.bump_stamp.is_none())) {
            room.bump_stamp = Some(standing.ts.min(self.hs.now_ms()));
        }
        let quiet = room.timeline.is_empty() && room.required_state.is_empty() && !room.limited && room.name.is_none();
        if moved || !quiet || had.is_some_and(|had| had.unread != sent.unread) {
            (room.unread, room.unread_thread_notifications) = (sent.unread.all, sent.unread.threads.clone());
            room.is_dm = self.is_direct(id)?;
            response.rooms.insert(pick.room.clone(), room);
        }
        let [account_data, receipts, typing] = pick.extras;
        let joined = membership == Membership::Join;
        self.extras(id, [account_data, receipts && joined, typing && joined], sent.extras, &mut response.extensions)?;
        sent.extras.iter_mut().zip(pick.extras).filter(|(_, wanted)| *wanted).for_each(|(at, _)| *at = Some(sent.at));
        Ok(Some(sent))
    }

    fn follow(&self, view: &RoomView<'_>, had: Option<&Sent>, sent: &mut Sent, room: &mut Room) -> Result<()> {
        let mark_at = |at: Option<Position>| at.map(|at| view.mark_at(at)).transpose();
        let (mark, limit): (Option<Mark>, _) = (mark_at(had.map(|had| had.at))?, sent.needs.limit);
        room.unstable_expanded_timeline = had.is_some_and(|had| limit > had.depth);
        let since = mark.filter(|_| !room.unstable_expanded_timeline);
        let known = mark.zip(had.map(|had| &had.needs.state));
        let token = had.map(|had| had.at);
        let wanted =
            SlidingRequest { since, token, known, live: mark_at(self.known.at)?, limit, state: &sent.needs.state };
        let SlidingRoom { events, limited, prev_batch, live, state } = view.sliding_room(&wanted)?;
        if limited {
            sent.depth = limit;
        } else if since.is_none() {
            sent.depth = usize::MAX;
        }
        (room.timeline, room.limited, room.num_live, room.required_state) = (events, limited, live, state);
        room.prev_batch = Some(prev_batch.to_string());
        room.bump_stamp = view.last_bump(mark)?;
        if view.needs_naming(mark)? || view.was_completed(token)? { describe(view, room) } else { Ok(()) }
    }

    /// An invite, a knock, or a membership that lies beyond what the user may see of the room.
    fn own_membership(&self, id: &RoomId, standing: &Standing, room: &mut Room) -> Result<()> {
        if matches!(standing.membership, Membership::Invite | Membership::Knock) {
            room.invite_state = standing.shown_preview()?;
            room.name = standing.previewed(RoomNameEventContent::TYPE, "name").map(Some);
            room.avatar = valid_avatar(standing.previewed(AVATAR, "url")).map(Some);
        } else {
            weft_room::add_own_event(
                standing,
                self.hs,
                self.reader,
                self.viewer,
                id,
                &mut room.timeline,
                Some(&mut room.required_state),
            )?;
        }
        Ok(())
    }

    fn extras(
        &self,
        id: &RoomId,
        wanted: [bool; 3],
        since: [Option<Position>; 3],
        into: &mut ExtensionsResponse,
    ) -> Result<()> {
        let (user, shown) = (&self.viewer.user, |user: &UserId| !self.ignored.contains(user));
        if wanted[0] {
            let items = account_data::changed(self.reader, user, Some(id), since[0], false)?;
            into.account_data.rooms.extend((!items.is_empty()).then(|| (id.to_owned(), items)));
        }
        if wanted[1] {
            let limit = if since[1].is_some() { MAX_RECEIPTS } else { FIRST_RECEIPTS };
            let events = self.hs.receipts.changed(self.reader, (id, user), since[1], limit, shown)?;
            into.receipts.rooms.extend(events.into_iter().next().map(|event| (id.to_owned(), event)));
        }
        if wanted[2] {
            let event = typing::changed(self.reader, id, since[2], shown)?;
            into.typing.rooms.extend(event.as_ref().map(show).transpose()?.map(|event| (id.to_owned(), event)));
        }
        Ok(())
    }
}
