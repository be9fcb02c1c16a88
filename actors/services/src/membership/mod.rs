//! Changes of membership, which are the events that may need another server's help.
//!
//! `local` is what our users ask for, `join` and `remote` are the handshakes that we start, and `resident` answers those
//! of others. `retraction` takes back a join that could not be finished.

mod join;
mod local;
mod preview;
mod remote;
mod resident;
mod restricted;
mod retraction;
mod third_party;

pub use self::{
    local::{Moderation, draft, invite, join, knock, leave, moderate, set_state},
    resident::{accept_invite, accept_join, accept_knock, accept_leave, incompatible, make_template},
    retraction::Retractions,
    third_party::{claim_third_party_invite, exchange_third_party_invite},
};

weft_store::catalog!(remote::TABLES, retraction::TABLES);
