//! Putting off a local user's join while the state that would allow it is in doubt. A join that is rejected later has still
//! let its user read the room.

use std::time::Duration;

use http::StatusCode;
use ruma::{UserId, api::error::ErrorCode};
use weft_room::{Room, RoomLayer};
use weft_store::{Error, Result};

/// As long as a request waits for a room's members.
const PATIENCE: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const IN_DOUBT: &str = "This server is still verifying a part of the room's state.";

pub(super) fn require_sure(room: &Room<'_>, user: &UserId) -> Result<()> {
    if room.doubts_entry_of(user)? {
        return Err(Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, IN_DOUBT));
    }
    Ok(())
}

pub(super) fn is_doubt(error: &Error) -> bool {
    matches!(error, Error::Refused(refusal) if refusal.message == IN_DOUBT)
}

/// Repeats `attempt` for as long as [`require_sure`] refuses it.
pub(super) async fn patiently<T, F>(hs: &RoomLayer, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (deadline, mut pause) = (hs.rt.clock.uptime() + PATIENCE, SHORTEST_PAUSE);
    loop {
        match attempt().await {
            Err(error) if is_doubt(&error) && hs.rt.clock.uptime() < deadline => {}
            outcome => return outcome,
        }
        hs.rt.clock.sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
