//! The one gate for clients' requests: whose token this is, and whether their account may make this request.

use std::net::IpAddr;

use http::{Method, StatusCode};
use ruma::api::error::ErrorCode;

use super::{
    account::{ACCOUNT, Account, suspended},
    device::{Seen, device, note_seen},
    session::{ACCESS, Access, note_first_use, token_hash, unknown_token},
};
use crate::{Error, Hs, Result, db::Global, room::Viewer};

const MAX_AGENT_CHARS: usize = 255;

/// What the gate needs to know of a request.
pub struct Attempt<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub ip: Option<IpAddr>,
    pub agent: Option<&'a str>,
}

pub async fn authenticate(hs: &Hs, token: &str, attempt: Attempt<'_>) -> Result<Viewer> {
    let (token, reader, now_ms) = (token_hash(token), hs.reader(), hs.now_ms());
    let access = ACCESS.of(&Global).get(&reader, token)?;
    let Access { user, device: id, expires_ms, unused } =
        access.ok_or_else(|| unknown_token("The access token is not known.", false))?;
    if expires_ms.is_some_and(|expiry| expiry <= now_ms) {
        return Err(unknown_token("The access token has expired.", true));
    }
    admit(&ACCOUNT.of(&user).require(&reader, ())?, &attempt)?;
    if device(&reader, &user, &id)?.is_some_and(|device| device.is_unseen(now_ms)) {
        let agent = attempt.agent.map(|agent| agent.chars().take(MAX_AGENT_CHARS).collect());
        let seen = Seen { at_ms: now_ms, ip: attempt.ip.map(|ip| ip.to_string()), agent };
        let (this, user, id) = (hs.clone(), user.clone(), id.clone());
        // The request neither waits for this nor fails with it.
        hs.rt.tasks.spawn(async move {
            if let Err(error) = this.user(&user, move |txn, user| note_seen(txn, user, &id, seen)).await {
                this.metrics.note(&error);
            }
        });
    }
    if unused {
        hs.user(&user, move |txn, _| note_first_use(txn, token)).await?;
    }
    Ok(Viewer::new(user, id))
}

/// The path after its API and version, and after the namespace of an unstable one.
fn endpoint(path: &str) -> Vec<&str> {
    match path.split('/').skip(3).collect::<Vec<_>>().as_slice() {
        ["unstable", namespace, rest @ ..] if namespace.contains('.') => rest.to_vec(),
        only @ ["versions"] => only.to_vec(),
        [_, rest @ ..] => rest.to_vec(),
        [] => Vec::new(),
    }
}

pub(crate) fn admit(account: &Account, attempt: &Attempt<'_>) -> Result<()> {
    if !(account.locked || account.guest || account.suspended) {
        return Ok(());
    }
    let (reads, endpoint) = (matches!(*attempt.method, Method::GET | Method::HEAD), endpoint(attempt.path));
    if matches!(endpoint[..], ["logout", ..]) {
        return Ok(());
    }
    account.check_unlocked()?;
    if account.guest && !open_to_guests(reads, &endpoint) {
        return Err(closed_to_guests("Guests may not do that."));
    }
    if account.suspended && !reads && closed_to_suspended(&endpoint) {
        return Err(suspended());
    }
    Ok(())
}

pub(crate) fn closed_to_guests(message: &str) -> Error {
    Error::refuse(StatusCode::FORBIDDEN, ErrorCode::GuestAccessForbidden, message)
}

/// The spec's list, and what any client needs in order to start.
fn open_to_guests(reads: bool, endpoint: &[&str]) -> bool {
    match endpoint {
        ["rooms", _, "join" | "leave" | "send" | "state", ..] | ["join", _] | ["sendToDevice", ..] => true,
        ["sync"] | ["user", _, "filter", ..] | ["publicRooms"] | ["profile", _, "displayname"] => true,
        ["delayed_events", ..] | ["rooms", _, "delayed_event", ..] | ["rtc", "transports"] => true,
        ["keys", "upload" | "query" | "claim" | "changes"] | ["devices", ..] => true,
        ["rooms", _, "context" | "event" | "messages" | "members" | "initialSync" | "hierarchy" | "relations", ..]
        | ["media", "download" | "thumbnail", ..]
        | ["events" | "versions" | "capabilities" | "profile" | "room_summary", ..]
        | ["account", "whoami"] => reads,
        _ => false,
    }
}

/// Events are judged by their room, which also sees what they redact. These reach others without one of ours.
fn closed_to_suspended(endpoint: &[&str]) -> bool {
    matches!(
        endpoint,
        ["createRoom" | "join" | "knock" | "profile" | "directory" | "upload" | "create" | "admin", ..]
            | ["rooms", _, "join" | "invite" | "upgrade" | "typing", ..]
    )
}
