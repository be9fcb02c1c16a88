//! What a room sends to all of its servers, written once however many they are.
//!
//! A room's feed is in the order of the store, as each server's outbox is. So one cursor for each server says how much
//! of all its rooms' feeds it has taken.

use std::ops::{Bound, ControlFlow};

use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, ServerName, UserId};
use serde::{Deserialize, Serialize};
use weft_room::EventNo;
use weft_store::{
    Result,
    db::{Direction, Notice, Position, Rows, Seq, Snapshot, Stamped, Table, Txn},
};

use super::outbox::{Owed, edu};

const FEED: Table<RoomId, Seq, Post> = Table::new("feed");
/// The servers that get what is posted from now on. The room's actor writes these.
const FOLLOWERS: Table<RoomId, OwnedServerName, ()> = Table::new("followers");
/// Where a server began or ceased to follow a room. Its link deletes what it has left behind.
pub(super) const EDGES: Table<ServerName, (OwnedRoomId, Seq), bool> = Table::new("follows");
/// The last post that the server has taken.
pub(super) const CURSOR: Table<ServerName, (), Seq> = Table::new("cursor");
/// The last EDU on each topic, stamped with the position of its posts.
const STATUSES: Table<RoomId, String, Stamped<String>> = Table::new("feed_statuses");
const USER_EDUS: Table<UserId, String, Stamped<String>> = Table::new("feed_words");

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Post {
    /// It does not go back to the server that it came from.
    Event { event: EventNo, origin: Option<OwnedServerName> },
    /// The EDU on one of the room's topics.
    Status(String),
    /// The EDU on one of a user's topics, which each of their rooms posts.
    UserEdu { user: OwnedUserId, topic: String, weight: Weight },
    /// All of a user's devices, for the servers that don't have them as they are.
    Introduction(OwnedUserId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Weight {
    /// It may be dropped if a server refuses it.
    Passing,
    Lasting,
    /// It lasts, and whoever has taken it has the user's devices up to this `stream_id`.
    Devices(u64),
}

impl Post {
    /// `None` if a later post on its topic has replaced it.
    pub fn owed(self, read: &dyn Snapshot, room: &RoomId, at: Position) -> Result<Option<Owed>> {
        let current = |rows: Rows<String, Stamped<String>>, topic: &String| -> Result<Option<String>> {
            Ok(rows.get(read, topic)?.filter(|said| said.at == at).map(|said| said.value))
        };
        Ok(match self {
            Self::Event { event, .. } => Some(Owed::Pdu(room.to_owned(), event)),
            Self::Status(topic) => current(STATUSES.of(room), &topic)?.map(|json| Owed::Status { topic, json }),
            Self::UserEdu { user, topic, weight: Weight::Passing } => {
                current(USER_EDUS.of(&user), &topic)?.map(|json| Owed::Status { topic, json })
            }
            Self::UserEdu { user, topic, .. } => current(USER_EDUS.of(&user), &topic)?.map(Owed::Edu),
            Self::Introduction(user) => Some(Owed::Introduction(user)),
        })
    }

    fn topic(&self) -> Option<(Option<&UserId>, &str)> {
        match self {
            Self::Status(topic) => Some((None, topic)),
            Self::UserEdu { user, topic, .. } => Some((Some(user), topic)),
            Self::Event { .. } | Self::Introduction(_) => None,
        }
    }
}

pub fn followers(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<OwnedServerName>> {
    Ok(FOLLOWERS.of(room).all(read)?.into_iter().map(|(server, ())| server).collect())
}

pub fn has_followers(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(FOLLOWERS.of(room).first(read, ..)?.is_some())
}

pub fn is_follower(read: &dyn Snapshot, room: &RoomId, server: &ServerName) -> Result<bool> {
    Ok(FOLLOWERS.of(room).get(read, server)?.is_some())
}

/// Makes `server` get, or no longer get, what is posted after this call.
pub fn set_following(txn: &mut Txn, room: &RoomId, server: &ServerName, follows: bool) {
    if follows {
        FOLLOWERS.of(room).put(txn, server, &());
    } else {
        FOLLOWERS.of(room).delete(txn, server);
    }
    EDGES.of(server).within(room).append(txn, &follows);
    txn.notify(Notice::Following(room.to_owned(), server.to_owned()));
}

fn append(txn: &mut Txn, room: &RoomId, post: &Post) {
    FEED.of(room).append(txn, post);
    txn.notify(Notice::Posted(room.to_owned()));
}

pub fn post_event(txn: &mut Txn, room: &RoomId, event: EventNo, origin: Option<OwnedServerName>) {
    append(txn, room, &Post::Event { event, origin });
}

pub fn post_introduction(txn: &mut Txn, room: &RoomId, user: &UserId) -> Result<()> {
    if has_followers(txn, room)? {
        append(txn, room, &Post::Introduction(user.to_owned()));
    }
    Ok(())
}

/// Posts an EDU that replaces the room's earlier ones of its `kind` about `subject`. For the room's actor.
pub fn post_status(txn: &mut Txn, room: &RoomId, kind: &str, subject: &str, content: impl Serialize) -> Result<()> {
    let topic = format!("{kind} {subject}");
    replace(txn, &STATUSES.of(room), &topic, edu(kind, content), vec![(room, Post::Status(topic.clone()))])
}

/// Posts an EDU in several rooms, in the place of the earlier ones of its `kind` about `user` and `subject`. A server
/// that is in several of them gets it once. Each topic must have one writer.
pub fn post_user_edu(
    txn: &mut Txn,
    rooms: &[(OwnedRoomId, Weight)],
    user: &UserId,
    kind: &str,
    subject: &str,
    content: impl Serialize,
) -> Result<()> {
    let topic = format!("{kind} {subject}");
    let post = |weight| Post::UserEdu { user: user.to_owned(), topic: topic.clone(), weight };
    let posts = rooms.iter().map(|(room, weight)| (&**room, post(*weight))).collect();
    replace(txn, &USER_EDUS.of(user), &topic, edu(kind, content), posts)
}

fn replace(
    txn: &mut Txn,
    said: &Rows<String, Stamped<String>>,
    topic: &str,
    json: String,
    posts: Vec<(&RoomId, Post)>,
) -> Result<()> {
    let (old, mut heard) = (said.get(txn, topic)?.map(|old| old.at), false);
    for (room, post) in posts {
        if !has_followers(txn, room)? {
            continue;
        }
        heard = true;
        match old {
            // This turn has posted on the topic already.
            Some(Position(u64::MAX)) => continue,
            Some(position) => {
                let batch = Seq { position, index: 0 }..Seq::after(position);
                for (row, earlier) in FEED.of(room).range(txn, batch, Direction::Forward, usize::MAX)? {
                    if earlier.topic() == post.topic() {
                        FEED.of(room).delete(txn, row);
                    }
                }
            }
            None => {}
        }
        append(txn, room, &post);
    }
    if heard {
        said.stamp(txn, topic, &json);
    }
    Ok(())
}

/// The rooms that `server` follows, or may still be owed something of.
pub(super) fn rooms_of(read: &dyn Snapshot, server: &ServerName) -> Result<Vec<OwnedRoomId>> {
    let mut rooms: Vec<_> = EDGES.of(server).all(read)?.into_iter().map(|((room, _), _)| room).collect();
    rooms.dedup();
    Ok(rooms)
}

pub(super) fn cursor(read: &dyn Snapshot, server: &ServerName) -> Result<Seq> {
    Ok(CURSOR.of(server).get(read, ())?.unwrap_or_default())
}

/// Visits, in `direction`, the posts for `server` that lie strictly between `after` and `before`.
pub(super) fn scan(
    read: &dyn Snapshot,
    server: &ServerName,
    room: &RoomId,
    (after, before): (Seq, Seq),
    direction: Direction,
    mut visit: impl FnMut(Seq, Post) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let (edges, mut flow) = (EDGES.of(server).within(room).all(read)?, ControlFlow::Continue(()));
    let mut spans = Vec::from_iter(edges.iter().enumerate());
    if direction == Direction::Backward {
        spans.reverse();
    }
    for (place, (from, follows)) in spans {
        let (from, to) = (after.max(*from), edges.get(place + 1).map_or(before, |(to, _)| before.min(*to)));
        if *follows && from < to && flow.is_continue() {
            FEED.of(room).scan(read, (Bound::Excluded(from), Bound::Excluded(to)), direction, |row, post| {
                if !matches!(&post, Post::Event { origin: Some(origin), .. } if origin == server) {
                    flow = visit(row, post)?;
                }
                Ok(flow)
            })?;
        }
    }
    Ok(())
}

weft_store::catalog!(FEED, FOLLOWERS, EDGES, CURSOR, STATUSES, USER_EDUS);
