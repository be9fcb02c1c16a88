//! Requests to other servers: finding the server, signing, sending, and reading the answer.

mod client;
pub mod delegation;
pub(crate) mod discovery;
mod download;
mod first_routes;
mod lenient;
mod outcome;
pub(crate) mod x_matrix;

pub(crate) use self::client::{deliver, request};
pub use self::{
    client::{post, request_now, request_raw},
    download::download,
    first_routes::{by_first_route, needs_first_route},
    lenient::{Fields, request_fields},
};
