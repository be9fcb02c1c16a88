//! Rooms as the layers above know them: the views through which they are read, and the public part of `weft-core`.
//!
//! - [`Room`] is the core, for one turn of the room's actor.
//! - [`RoomView`] and [`ServerView`] are the only readers of events. Each is made for one viewer, and skips the mailbox.
//! - [`OwnView`] tells this server what it has of a room, and shows no event.

pub mod view;

pub use weft_core::{
    inspect::{
        Defeat, Inspector, Place,
        check::{check_event_index, check_room, check_rooms_of, events_in},
    },
    log::{
        actor::RoomLayer,
        build::{DagPosition, Draft, canonical_object},
        counter_jump::jump_log_end,
        expiry::{Cut, Expiry},
        features::{Features, FollowUp, MemberChange, ServerChanges},
        forget::forget,
        grant::EventGrant,
        hole::Ancestor,
        incomplete::{
            Blocker, DueEvent, KEY_EXPECTED_MS, Keyless, Moment, Omission, PartialJoin, Queue, Review, Role, Verdict,
            incomplete_rooms, is_partial, is_vital,
        },
        index::{RECURSION_DEPTH, check_stems, index_account, index_kin, index_profile, index_stems, reindex_logs},
        ordering::charters,
        orphans::Owner,
        policy::Policy,
        purge,
        receive::Receipt,
        record::{
            event::{EventNo, LogPos, Mark, Shown},
            power::{Power, level},
            roster::Roster,
            standing::{Cause, Standing, standing, standings},
        },
        send::{Sending, Sent},
        sticky::has_sticky,
        turn::Room,
    },
};

/// Rooms in a store that no homeserver runs on, for an import.
pub mod import {
    pub use weft_core::log::{
        import::{Imported, ImportedStanding, Judged, Logged, Order, Tally, place_after_stream},
        record::state::StateId,
        turn::{Env, RoomCache, Turn},
    };
}

pub use self::view::{
    AdminView, Asker, Chore, Dated, Edits, Gists, Hit, Lookup, NO_DEVICE, News, NotifiableEvent, Outline, OwnView,
    PolicyLists, RelationQuery, RequiredState, RoomView, Rules, SPACE_CHILD, ServerView, SlidingRequest, SlidingRoom,
    StickyEvent, Survey, SyncRequest, Timeline, Viewer, Walked, add_own_event, check_acl,
    dates::latest_time,
    find_people, own_event, predecessor, show, show_grant, valid_avatar,
    whole::{after_rework, await_members, await_members_briefly, whole_within},
};

weft_store::catalog!(weft_core::log::TABLES);
