//! Waiting for the members of a room that was joined without them.

use std::time::Duration;

use http::StatusCode;
use ruma::{RoomId, api::error::ErrorCode};
use weft_core::log::{
    actor::RoomLayer,
    incomplete::{is_partial, lacks},
};
use weft_store::{Error, Result};

use super::{RoomView, Viewer};

/// How long a client's request waits.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long another server's does. It may be waiting for us as we wait for it, and it has others to ask.
const BRIEFLY: Duration = Duration::from_secs(2);
/// How long a server waits for the state before its join, which it has no other way to ask for.
const AFTER_JOIN: Duration = Duration::from_secs(20);
const REWORK_POLL: Duration = Duration::from_millis(20);

fn still_joining() -> Error {
    let message = "This server is still fetching the room's members.";
    Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, message)
}

/// Whether the room's members are in, or come in within `limit`.
pub async fn whole_within(hs: &RoomLayer, room: &RoomId, limit: Duration) -> Result<bool> {
    let mut completed = hs.completed.subscribe();
    if !is_partial(&hs.reader(), room)? {
        return Ok(true);
    }
    let wait = async {
        while is_partial(&hs.reader(), room)? {
            let _ = completed.changed().await;
        }
        Ok(true)
    };
    hs.rt.clock.timeout(limit, wait).await.unwrap_or(Ok(false))
}

/// For a client's request whose answer depends on who is in the room.
pub async fn await_members(hs: &RoomLayer, room: &RoomId) -> Result<()> {
    if whole_within(hs, room, PATIENCE).await? { Ok(()) } else { Err(still_joining()) }
}

impl Viewer {
    /// As [`await_members`], but one who may not see the room is refused at once.
    pub async fn await_members(&self, hs: &RoomLayer, room: &RoomId) -> Result<()> {
        if is_partial(&hs.reader(), room)? {
            RoomView::open(hs, self, room).map(drop)?;
        }
        await_members(hs, room).await
    }
}

/// For another server's, which also waits for a rework to end. Says whether the members are in.
pub async fn await_members_briefly(hs: &RoomLayer, room: &RoomId) -> Result<bool> {
    let deadline = hs.rt.clock.uptime() + BRIEFLY;
    let whole = whole_within(hs, room, BRIEFLY).await?;
    while hs.rt.clock.uptime() < deadline && lacks(&hs.reader(), room)?.is_reworking() {
        hs.rt.clock.sleep(REWORK_POLL).await;
    }
    Ok(whole)
}

/// Does `read`, and again for as long as it refuses a state that is being worked out again.
pub async fn after_rework<T>(hs: &RoomLayer, read: impl Fn() -> Result<T>) -> Result<T> {
    let deadline = hs.rt.clock.uptime() + AFTER_JOIN;
    loop {
        match hs.read(&read).await {
            Err(error) if error.is_incomplete_state() && hs.rt.clock.uptime() < deadline => {}
            outcome => return outcome,
        }
        hs.rt.clock.sleep(REWORK_POLL).await;
    }
}
