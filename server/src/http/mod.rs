//! HTTP plumbing: connections, routing, authentication, and the one place where an error becomes a response.

mod admission;
mod answer;
mod call;
mod caller;
mod compression;
mod custom;
mod exposure;
mod gate;
mod http2;
mod identity;
mod listener;
mod reply;
mod router;
mod screen;
mod unread;
mod unset;

pub use self::{
    admission::{Admission, Class},
    answer::streamed,
    call::Call,
    caller::{Anyone, Caller, Signed},
    custom::{Custom, Json},
    exposure::Exposure,
    gate::{Gate, fit_connections, seat},
    identity::ServiceToken,
    listener::{Door, serve},
    reply::{
        Body, allow_cross_origin, bad_json, drop_body, failure, full, json, redirect, refusal, respond, unparsable,
    },
    router::{Route, Router},
    unread::Unread,
};
