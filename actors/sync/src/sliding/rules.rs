//! Which rooms a request's lists and subscriptions pick, and what it needs of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ruma::{OwnedRoomId, RoomId, UserId};
use sha2::{Digest, Sha256};
use weft_accounts::account_data;
use weft_event::Membership;
use weft_room::{RequiredState, RoomView, standing};
use weft_store::{Error, Result};

use super::{
    ResponseBuilder,
    room_order::{Entry, RoomOrder},
    wire::{Filters, Request, Scope, Subscription},
};

const MAX_LISTS: usize = 100;
const MAX_SUBSCRIPTIONS: usize = 1000;
/// For the required state of all lists together, for that of each subscription, and for any other array.
const MAX_ITEMS: usize = 500;

/// A bit for each list of a request.
type Lists = u128;
type Lengths = BTreeMap<String, usize>;

pub(super) fn check(request: &Request) -> Result<()> {
    let (lists, subscriptions) = (request.lists.values(), request.room_subscriptions.values());
    if lists.len() > MAX_LISTS || subscriptions.len() > MAX_SUBSCRIPTIONS {
        return Err(Error::invalid_param(format!(
            "There may be {MAX_LISTS} lists and {MAX_SUBSCRIPTIONS} subscriptions."
        )));
    }
    let ranges = || lists.clone().flat_map(|list| list.ranges.iter().flatten());
    if ranges().any(|(first, last)| first > last) {
        return Err(Error::invalid_param("A range ends before it starts."));
    }
    let filters = lists.clone().flat_map(|list| &list.filters).map(|filters| {
        let Filters { spaces, room_types, not_room_types, tags, not_tags, .. } = filters;
        let optional = [spaces.as_ref().map(Vec::len), room_types.as_ref().map(Vec::len), tags.as_ref().map(Vec::len)];
        optional.into_iter().flatten().sum::<usize>() + not_room_types.len() + not_tags.len()
    });
    let totals = [ranges().count(), filters.sum(), lists.clone().map(|list| list.rooms.required_state.len()).sum()];
    if totals.into_iter().chain(subscriptions.map(|room| room.required_state.len())).any(|count| count > MAX_ITEMS) {
        return Err(Error::invalid_param(format!(
            "Ranges, filters and required state may have {MAX_ITEMS} items each."
        )));
    }
    Ok(())
}

/// All that the rules which pick a room ask of it.
pub(super) struct Needs {
    pub limit: usize,
    pub state: RequiredState,
    /// A hash of `limit` and `state`, which makes comparing them cheap.
    pub digest: [u8; 32],
}

impl Needs {
    fn of<'a>(user: &UserId, rules: impl Iterator<Item = &'a Subscription>) -> Arc<Self> {
        let (mut limit, mut state) = (0, RequiredState::default());
        for rule in rules {
            limit = rule.timeline_limit.max(limit);
            for (kind, key) in &rule.required_state {
                state.0.insert((kind.clone(), if key == "$ME" { user.as_str() } else { key }.to_owned()));
            }
        }
        let digest = Sha256::digest(serde_json::json!([limit, state]).to_string()).into();
        Arc::new(Self { limit, state, digest })
    }
}

/// A room that the client may lack something of.
pub(super) struct Pick {
    pub room: OwnedRoomId,
    pub needs: Arc<Needs>,
    /// Whether account data, receipts and typing are wanted for it.
    pub extras: [bool; 3],
}

fn names(asked: Option<&Vec<String>>, name: &str) -> bool {
    asked.is_none_or(|asked| asked.iter().any(|asked| asked == name || asked == "*"))
}

impl ResponseBuilder<'_> {
    /// The rooms in any of `spaces` that the user is joined to.
    pub(super) fn children(&self, spaces: &[OwnedRoomId]) -> Result<BTreeSet<String>> {
        let mut children = BTreeSet::new();
        for space in spaces {
            let standing = standing(self.reader, &self.viewer.user, space)?.map(|standing| standing.value);
            if let Some(standing) = standing.filter(|standing| standing.membership == Membership::Join)
                && let Some(view) = RoomView::at(self.hs, self.reader.clone(), self.viewer, space, Some(&standing))?
            {
                children.extend(view.listed_children()?);
            }
        }
        Ok(children)
    }

    fn hides(&self, entry: &Entry) -> Result<bool> {
        Ok(entry.membership == Membership::Invite
            && (self.invites.hides(&entry.sender)? || self.ignored.contains(&entry.sender)))
    }

    pub(super) fn admits(&self, filters: &Filters, room: &RoomId, entry: &Entry) -> Result<bool> {
        let tagged = || {
            let tags = account_data::tags(self.reader, &self.viewer.user, room)?;
            let any = |asked: &Vec<String>| asked.iter().any(|tag| tags.contains_key(tag));
            Ok::<_, Error>(filters.tags.as_ref().is_none_or(any) && !any(&filters.not_tags))
        };
        let encrypted = |asked| Ok::<_, Error>(entry.is_encrypted(self.hs, self.reader, self.viewer, room)? == asked);
        Ok(!self.hides(entry)?
            && filters.is_invite.is_none_or(|asked| asked == (entry.membership == Membership::Invite))
            && filters.room_types.as_ref().is_none_or(|asked| asked.contains(&entry.room_type))
            && !filters.not_room_types.contains(&entry.room_type)
            && filters.is_dm.map_or(Ok(true), |asked| self.is_direct(room).map(|direct| direct == asked))?
            && filters.is_encrypted.map_or(Ok(true), encrypted)?
            && ((filters.tags.is_none() && filters.not_tags.is_empty()) || tagged()?))
    }

    /// The lists whose window each room is in, and each list's length.
    fn windows<'s>(&self, room_order: &'s RoomOrder) -> Result<(BTreeMap<&'s RoomId, Lists>, Lengths)> {
        let (mut windows, mut counts, none) = (BTreeMap::new(), BTreeMap::new(), Filters::default());
        for (bit, (name, list)) in self.request.lists.iter().enumerate() {
            let (ranges, filters) = (list.ranges.as_deref().unwrap_or(&[(0, usize::MAX)]), list.filters.as_ref());
            let filters = filters.unwrap_or(&none);
            let children = filters.spaces.as_deref().map(|spaces| self.children(spaces)).transpose()?;
            // With nothing to filter by, the length is known and the walk ends with the window.
            let whole = *filters == none && self.ignored.is_empty() && self.invites.is_empty();
            let end = ranges.iter().map(|(_, last)| last.saturating_add(1)).max().unwrap_or(0);
            let mut count = 0;
            for (_, room, ()) in room_order.listed.newest_first().take(if whole { end } else { usize::MAX }) {
                let Some(entry) = room_order.entries.get(room) else { continue };
                if children.as_ref().is_none_or(|all| all.contains(room.as_str()))
                    && self.admits(filters, room, entry)?
                {
                    if ranges.iter().any(|(first, last)| (*first..=*last).contains(&count)) {
                        *windows.entry(&**room).or_default() |= 1 << bit;
                    }
                    count += 1;
                }
            }
            counts.insert(name.clone(), if whole { room_order.listed.newest_first().len() } else { count });
        }
        Ok((windows, counts))
    }

    /// The rooms to look at, and each list's length. For rooms that the client is up to date with, only memory is read.
    pub(super) fn pick(&self, room_order: &RoomOrder) -> Result<(Vec<Pick>, BTreeMap<String, usize>)> {
        let Request { lists, room_subscriptions, extensions, .. } = self.request;
        let (mut windows, counts) = self.windows(room_order)?;
        for room in room_subscriptions.keys() {
            if let Some(entry) = room_order.entries.get(room)
                && !entry.forgotten
                && !self.hides(entry)?
            {
                windows.entry(room).or_default();
            }
        }
        // A room that drops out of the lists is sent once more, so that the client learns why.
        let dropped = self.known.at.map(|at| room_order.dropped.keys_after(at)).unwrap_or_default();
        for room in dropped.iter().filter(|room| self.known.partial || self.known.rooms.contains_key(*room)) {
            windows.insert(room, Lists::MAX);
        }

        let scopes: [&Scope; 3] = [&extensions.account_data, &extensions.receipts, &extensions.typing];
        let scoped = scopes.map(|scope| {
            let named = lists.keys().enumerate().filter(|(_, name)| names(scope.lists.as_ref(), name));
            (scope, named.map(|(bit, _)| 1 << bit).sum::<Lists>())
        });
        let (mut picks, mut shared) = (Vec::new(), BTreeMap::new());
        for (room, within) in windows {
            let subscription = room_subscriptions.get(room);
            let rules =
                lists.values().enumerate().filter(|(bit, _)| within >> bit & 1 == 1).map(|(_, list)| &list.rooms);
            let needs = || Needs::of(&self.viewer.user, rules.chain(subscription));
            let needs =
                if subscription.is_some() { needs() } else { shared.entry(within).or_insert_with(needs).clone() };
            let extras = scoped.map(|(scope, lists)| {
                let subscribed = subscription.is_some() && names(scope.rooms.as_ref(), room.as_str());
                scope.is_on() && (within & lists != 0 || subscribed)
            });
            let touched = room_order.entries.get(room).map(|entry| entry.touched);
            let current = self.known.rooms.get(room).is_some_and(|sent| {
                (sent.needs.digest == needs.digest && Some(sent.at) >= touched)
                    && extras.iter().zip(sent.extras).all(|(wanted, at)| !wanted || at >= touched)
            });
            if !current {
                picks.push(Pick { room: room.to_owned(), needs, extras });
            }
        }
        Ok((picks, counts))
    }
}
