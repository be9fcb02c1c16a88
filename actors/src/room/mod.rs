//! Rooms: one actor each, over a synchronous core, and the views through which they are read.
//!
//! - [`Room`] is the core. It exists for one turn, and is the only writer of the room's rows and of its local members'
//!   [`Standing`]s. It never waits.
//! - [`RoomView`] and [`ServerView`] are the only readers. Each is made for one viewer, and skips the mailbox.

mod actor;
mod append;
mod audience;
mod auth;
mod build;
mod check;
mod core;
mod create;
mod data;
mod event;
mod forget;
mod format;
mod gap;
mod hole;
mod hub;
mod incomplete;
mod index;
mod inspect;
mod leap;
mod merge;
mod offline;
mod order;
mod pdu;
mod policy;
mod power;
pub(crate) mod purge;
mod receive;
mod redact;
mod restore;
mod restrictions;
mod retold;
mod roster;
mod rules;
mod seal;
mod send;
mod services;
mod standing;
mod state;
mod strict;
mod tables;
mod unverified;
mod upgrade;
pub mod version;
mod view;
mod whole;

pub(crate) use self::{
    audience::enrol_followers,
    check::{check_event_index, check_room, check_rooms_of},
    hole::Ancestor,
    hub::charters,
    incomplete::{
        Errand, Hindrance, Keyless, Omission, PartialJoin, Queue, Review, Role, Verdict, incomplete_rooms, is_vital,
    },
    leap::leap,
    pdu::MAX_EVENT_BYTES,
    policy::Policy,
    seal::{bytes_without, is_signature, unbase64},
    send::send_decided,
    services::Pass,
    upgrade::predecessor,
    view::{Asker, Chore, Hit, Lookup, Outline, SPACE_CHILD, Survey, Tiding, Walked, dates::latest_time, picture},
    whole::{still_joining, whole_within},
};
pub use self::{
    build::Draft,
    core::{Env, Room, RoomCache},
    create::create_room,
    event::{EventNo, LogPos, Mark, Membership},
    forget::forget,
    incomplete::is_partial,
    inspect::{Defeat, Explanation, Exported, Inspector, Merge, Origin, Place},
    merge::MergeCase,
    offline::OfflineRoom,
    order::sort_topologically,
    pdu::Pdu,
    receive::Receipt,
    roster::Roster,
    send::{Sending, Sent, send_event},
    standing::{Standing, standing, standings},
    unverified::Unverified,
    view::{
        Ask, Dated, Glimpse, Page, RequiredState, RoomView, ServerView, Shown, Timeline, Viewer, Wish, check_acl,
        filter, show,
    },
};
pub use self::{
    upgrade::upgrade,
    view::{AdminView, RECURSION_DEPTH, RelationQuery, find_people},
    whole::{await_members, await_members_briefly},
};

pub const CANONICAL_ALIAS: &str = "m.room.canonical_alias";
pub const CREATE: &str = "m.room.create";
pub const HISTORY_VISIBILITY: &str = "m.room.history_visibility";
pub const JOIN_RULES: &str = "m.room.join_rules";
pub const MEMBER: &str = "m.room.member";
pub const POWER_LEVELS: &str = "m.room.power_levels";
pub const REDACTION: &str = "m.room.redaction";
/// The kinds of state that the authorization rules read.
const AUTHORIZING: [&str; 5] = [CREATE, JOIN_RULES, MEMBER, POWER_LEVELS, "m.room.third_party_invite"];

crate::catalog!(
    gap::TABLES,
    hole::TABLES,
    incomplete::TABLES,
    retold::TABLES,
    index::TABLES,
    standing::TABLES,
    tables::TABLES,
    view::TABLES
);
