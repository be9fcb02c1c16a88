//! Talking to other servers: keys, signed requests, and taking in what they send.
//!
//! All waiting on the network happens here, outside any room's turn.

pub mod audit;
mod backfill;
mod blanks;
mod bundle;
mod client;
pub mod delegation;
mod discovery;
mod download;
mod edu;
mod fetch;
mod intake;
mod key_search;
mod keyring;
mod lenient;
pub(crate) mod memo;
mod mend;
mod notary;
mod outcome;
mod policy;
mod signer;
mod verify;
mod x_matrix;

pub use self::{
    backfill::{Backfills, event_at, fill_page},
    discovery::Routes,
    intake::receive_transaction,
    key_search::Keyring,
    lenient::Fields,
    notary::{KeyQuery, vouch},
    signer::Signer,
    x_matrix::authenticate,
};
pub(crate) use self::{
    bundle::{Bundle, is_unverifiable},
    client::{deliver, post, request, request_now, request_raw},
    fetch::fetch_parents,
    intake::{MAX_EDUS, MAX_PDUS, take_in},
    key_search::key_of,
    keyring::stored_keys,
    lenient::request_fields,
    mend::Menders,
    policy::{admit_endorsed, endorse},
    verify::{verify_all, verify_pdu},
};
pub(crate) use download::download;

crate::catalog!(keyring::TABLES);
