//! Walking a space's tree, depth first. An unfinished walk waits in memory for its next page.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use ruma::{
    OwnedRoomId, OwnedServerName, OwnedUserId, UserId,
    api::client::space::{
        SpaceHierarchyRoomsChunk,
        get_hierarchy::v1::{Request, Response},
    },
};
use weft_room::Asker;
use weft_store::{AdminOn, Error, Result};

use super::summary::{links, look_up};
use crate::ServiceLayer;

const MAX_PAGE: usize = 100;
const MAX_DEPTH: u64 = 50;
/// How many rooms one walk visits, over all of its pages.
const MAX_ROOMS: usize = 5000;
/// After this long a page ends early, so that slow servers do not time the client out.
const PAGE_TIME: Duration = Duration::from_secs(15);
const WALKS_KEPT: usize = 128;
/// Past this many of one user's, that user's oldest is forgotten, so that nobody else's is.
const WALKS_OF_ONE: usize = 16;

/// Each unfinished walk with its token, oldest first.
#[derive(Default)]
pub(crate) struct Walks(Mutex<Vec<(String, Arc<Walk>)>>);

impl Walks {
    fn get(&self, token: &str) -> Option<Arc<Walk>> {
        self.0.lock().iter().find(|(known, _)| known == token).map(|(_, walk)| walk.clone())
    }

    fn keep(&self, token: String, walk: Walk) {
        let mut walks = self.0.lock();
        let mut own = (0..walks.len()).rev().filter(|index| walks[*index].1.options.user == walk.options.user);
        if let Some(index) = own.nth(WALKS_OF_ONE - 1).or((walks.len() >= WALKS_KEPT).then_some(0)) {
            walks.remove(index);
        }
        walks.push((token, Arc::new(walk)));
    }
}

/// The parameters of a walk, which must stay the same from page to page.
#[derive(Clone, PartialEq)]
struct WalkOptions {
    user: OwnedUserId,
    root: OwnedRoomId,
    max_depth: u64,
    suggested_only: bool,
}

#[derive(Clone)]
struct Walk {
    options: WalkOptions,
    /// Each room with the servers to ask, and its depth. The next one is last.
    pending: Vec<(OwnedRoomId, Vec<OwnedServerName>, u64)>,
    seen: BTreeSet<OwnedRoomId>,
}

pub async fn hierarchy(hs: &ServiceLayer, user: &UserId, request: Request) -> Result<Response> {
    walk(hs, user, Asker::User(user), request).await
}

/// Every room of the tree that this server is in, and no other.
pub async fn for_admin(admin: &AdminOn<ServiceLayer>, request: Request) -> Result<Response> {
    walk(&admin.hs, admin.user(), Asker::Admin, request).await
}

async fn walk(hs: &ServiceLayer, user: &UserId, asker: Asker<'_>, request: Request) -> Result<Response> {
    let limit = request.limit.map_or(MAX_PAGE, |limit| usize::try_from(limit).unwrap_or(MAX_PAGE)).min(MAX_PAGE);
    if limit == 0 {
        return Err(Error::invalid_param("`limit` must be greater than zero."));
    }
    let max_depth = request.max_depth.map_or(MAX_DEPTH, u64::from).min(MAX_DEPTH);
    let options =
        WalkOptions { user: user.to_owned(), root: request.room_id, max_depth, suggested_only: request.suggested_only };
    let mut walk = match &request.from {
        None => Walk { pending: vec![(options.root.clone(), Vec::new(), 0)], options, seen: BTreeSet::new() },
        Some(token) => {
            let walk = hs.walks.get(token).filter(|walk| walk.options == options).map(Arc::unwrap_or_clone);
            walk.ok_or_else(|| Error::invalid_param("The token has expired, or belongs to another request."))?
        }
    };

    let (mut page, mut hints, deadline) = (Response::new(), BTreeMap::new(), hs.rt.clock.uptime() + PAGE_TIME);
    while page.rooms.len() < limit
        && hs.rt.clock.uptime() < deadline
        && let Some((room, via, depth)) = walk.pending.pop()
    {
        if !walk.seen.insert(room.clone()) {
            continue;
        }
        let hint = hints.remove(&room);
        let Some(mut found) = look_up(hs, asker, (&room, &via), hint, request.suggested_only).await? else {
            if depth == 0 {
                return Err(Error::forbidden("There is no such room, or you may not see it."));
            }
            continue;
        };
        let mut children = links(&mut found.room, request.suggested_only);
        children.retain(|link| depth < max_depth && !found.inaccessible_children.contains(&link.room));
        children.truncate(MAX_ROOMS.saturating_sub(walk.seen.len() + walk.pending.len()));
        let described = found.children.into_iter().take(MAX_PAGE);
        let described = described.filter(|child| children.iter().any(|link| link.room == child.room_id));
        hints.extend(described.map(|child| (child.room_id.clone(), child)));
        walk.pending.extend(children.into_iter().rev().map(|link| (link.room, link.via, depth + 1)));
        page.rooms.push(SpaceHierarchyRoomsChunk::new(found.room.summary, found.room.children_state));
    }
    walk.pending.retain(|(room, ..)| !walk.seen.contains(room));
    if !walk.pending.is_empty() {
        let token = hs.rt.entropy.token(24);
        hs.walks.keep(token.clone(), walk);
        page.next_batch = Some(token);
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_starts_many_walks_loses_only_their_own() {
        let walk = |user: &str| {
            let (user, root) = (user.try_into().unwrap(), "!r:a.test".try_into().unwrap());
            let options = WalkOptions { user, root, max_depth: 1, suggested_only: false };
            Walk { options, pending: Vec::new(), seen: BTreeSet::new() }
        };
        let walks = Walks::default();
        walks.keep("hers".to_owned(), walk("@alice:a.test"));
        (0..1000).for_each(|number| walks.keep(number.to_string(), walk("@pest:a.test")));
        assert_eq!(["hers", "983", "984"].map(|token| walks.get(token).is_some()), [true, false, true]);
    }
}
