//! Changes of membership, which are the events that may need another server's help.
//!
//! `local` is what our users ask for, `remote` is the handshakes that we start, and `resident` answers those of others.

mod local;
mod remote;
mod resident;

pub(crate) use self::resident::hear_from_outside;
pub use self::{
    local::{Moderation, draft, invite, join, leave, moderate, set_state},
    resident::{accept_invite, accept_join, accept_leave, make_template},
};
