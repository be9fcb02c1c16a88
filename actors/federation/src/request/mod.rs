//! Requests to other servers: finding the server, signing, sending, and reading the answer.

mod client;
pub mod delegation;
pub(crate) mod discovery;
mod download;
mod lenient;
mod outcome;
pub(crate) mod x_matrix;

pub(crate) use self::client::{deliver, request};
pub use self::{
    client::{post, request_now, request_raw},
    download::download,
    lenient::{Fields, request_fields},
};
