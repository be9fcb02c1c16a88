//! Changes of membership, which are the events that may need another server's help.
//!
//! `local` is what our users ask for, `remote` is the handshakes that we start, and `resident` answers those of others.

mod local;
mod preview;
mod remote;
mod resident;
mod restricted;
mod third_party;

pub use self::{
    local::{Moderation, draft, invite, join, knock, leave, moderate, set_state},
    resident::{accept_invite, accept_join, accept_knock, accept_leave, incompatible, make_template},
    third_party::{claim_third_party_invite, exchange_third_party_invite},
};
pub(crate) use self::{
    remote::await_join,
    resident::{hear_from_outside, require_invitable},
    restricted::AUTHORISER,
};

crate::catalog!(remote::TABLES);
