//! HTTP plumbing: connections, routing, authentication, and the one place where an error becomes a response.

mod custom;
mod gate;
mod identity;
mod listener;
mod raw;
mod reply;
mod router;
mod screen;

pub use self::{
    custom::{Custom, Json},
    gate::{Admission, Gate, RateLimited},
    identity::{Scheme, ServiceToken},
    listener::serve,
    reply::{Body, bad_json, full, json, respond},
    router::{Call, Router},
};
