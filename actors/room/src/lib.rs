//! Rooms: one actor each, over a synchronous core, and the views through which they are read.
//!
//! - [`Room`] is the core. It exists for one turn, and is the only writer of the room's rows and of its local members'
//!   [`Standing`]s. It never waits.
//! - [`RoomView`] and [`ServerView`] are the only readers. Each is made for one viewer, and skips the mailbox.
//! - Everything else that follows from an event is done by the [`Features`] that the top layer supplies.

mod inspect;
pub mod log;
pub mod view;

pub use self::{
    inspect::{
        Defeat, Inspector, Place,
        check::{check_event_index, check_room, check_rooms_of},
        offline::OfflineRoom,
    },
    log::{
        actor::RoomLayer,
        build::Draft,
        features::{Features, FollowUp, MemberChange, ServerChanges},
        forget::forget,
        hole::Ancestor,
        incomplete::{
            Errand, Hindrance, Keyless, Omission, PartialJoin, Queue, Review, Role, Verdict, incomplete_rooms,
            is_partial, is_vital,
        },
        leap::leap,
        ordering::charters,
        pass::Pass,
        policy::Policy,
        receive::Receipt,
        record::{
            event::{EventNo, LogPos, Mark, Shown},
            power::{Power, level},
            roster::Roster,
            standing::{Cause, Standing, standing, standings},
        },
        send::{Sending, Sent},
        turn::Room,
    },
    view::{
        AdminView, Ask, Asker, Chore, Dated, Hit, Lookup, NO_DEVICE, NotifiableEvent, Outline, RECURSION_DEPTH,
        RelationQuery, RequiredState, RoomView, SPACE_CHILD, ServerView, SlidingRequest, SlidingRoom, Survey, Timeline,
        Viewer, Walked, check_acl,
        dates::latest_time,
        find_people, picture, predecessor, show,
        whole::{await_members, await_members_briefly, whole_within},
    },
};

weft_store::catalog!(log::TABLES);
