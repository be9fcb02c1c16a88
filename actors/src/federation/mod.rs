//! Talking to other servers: keys, signed requests, and taking in what they send.
//!
//! All waiting on the network happens here, outside any room's turn.

mod client;
mod discovery;
mod edu;
mod fetch;
mod intake;
mod keyring;
mod signer;
mod x_matrix;

pub(crate) use self::{
    client::request,
    intake::take_in,
    keyring::{verify_all, verify_pdu},
};
pub use self::{intake::receive_transaction, keyring::Keyring, signer::Signer, x_matrix::authenticate};
