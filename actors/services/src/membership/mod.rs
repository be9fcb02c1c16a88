//! Changes of membership, which are the events that may need another server's help.
//!
//! `local` is what our users ask for, `join` and `remote` are the handshakes that we start, and `resident` answers those
//! of others. `retraction` takes back a join that could not be finished.

mod doubt;
mod join;
mod local;
mod preview;
mod remote;
mod resident;
mod restricted;
mod retraction;
mod third_party;
mod third_party_keys;

use ruma::UserId;
use weft_event::{MEMBER, Membership};
use weft_room::Draft;
use weft_store::Result;

pub use self::{
    local::{Moderation, draft, invite, join, knock, leave, moderate, resume_decline, resume_knock, set_state},
    resident::{accept_invite, accept_join, accept_knock, accept_leave, make_template},
    retraction::Retractions,
    third_party::{claim_third_party_invite, exchange_third_party_invite},
};

/// A change of the user's own membership, with no other content.
fn bare_draft(user: &UserId, membership: Membership) -> Result<Draft> {
    #[derive(serde::Serialize)]
    struct Content {
        membership: Membership,
    }
    Draft::new(user, MEMBER, Some(user.as_str()), Content { membership })
}

weft_store::catalog!(remote::TABLES, retraction::TABLES);
