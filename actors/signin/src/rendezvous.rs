//! The rendezvous of MSC4108: a small value that two devices take turns to write, while one signs the other in. They encrypt it.

use std::time::Duration;

use http::StatusCode;
use ruma::api::error::ErrorCode;
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result, StoreLayer,
    db::Snapshot,
    flow::{self, Flows, Hashed, Running, hashed},
};

pub(crate) const SESSIONS: Flows<Session> = Flows::new("rendezvous", Duration::from_secs(300));
pub const MAX_BYTES: usize = 4096;
/// A sign-in takes about ten. Only a session's start is charged to a rate.
const MAX_WRITES: u32 = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Session {
    writes: u32,
    written_ms: u64,
    value: Vec<u8>,
}

pub struct State {
    pub etag: String,
    pub written_ms: u64,
    pub end_ms: u64,
    pub value: Vec<u8>,
}

fn etag(session: &Running<Session>) -> String {
    format!("\"{}\"", session.value.writes)
}

impl From<Running<Session>> for State {
    fn from(session: Running<Session>) -> Self {
        Self {
            etag: etag(&session),
            end_ms: SESSIONS.end_ms(&session),
            written_ms: session.value.written_ms,
            value: session.value.value,
        }
    }
}

fn find(read: &dyn Snapshot, now_ms: u64, key: Hashed) -> Result<Running<Session>> {
    SESSIONS.get(read, now_ms, key)?.ok_or_else(|| Error::not_found("The rendezvous has ended."))
}

/// Gives its ID too.
pub async fn open(hs: &StoreLayer, value: Vec<u8>) -> Result<(String, State)> {
    let id = SESSIONS.begin(hs, Session { writes: 0, written_ms: hs.now_ms(), value }).await?;
    read(hs, &id).map(|state| (id, state))
}

pub fn read(hs: &StoreLayer, id: &str) -> Result<State> {
    find(&hs.reader(), hs.now_ms(), hashed(id)).map(State::from)
}

/// `seen` is the tag of the value that is to be replaced.
pub async fn write(hs: &StoreLayer, id: &str, seen: String, value: Vec<u8>) -> Result<State> {
    let key = hashed(id);
    let turn = flow::turn(hs, move |txn, written_ms| {
        let mut session = find(txn, written_ms, key)?;
        if etag(&session) != seen {
            let refusal = Error::refuse(
                StatusCode::PRECONDITION_FAILED,
                ErrorCode::Unknown,
                "The other device has written since.",
            );
            return Err(refusal.with("org.matrix.msc4108.errcode", "M_CONCURRENT_WRITE"));
        }
        if session.value.writes >= MAX_WRITES {
            return Err(Error::forbidden(format!("A rendezvous may be written {MAX_WRITES} times.")));
        }
        session.value = Session { writes: session.value.writes + 1, written_ms, value };
        SESSIONS.put(txn, key, &session);
        Ok(session.into())
    });
    turn.await
}

pub async fn close(hs: &StoreLayer, id: &str) -> Result<()> {
    let key = hashed(id);
    flow::turn(hs, move |txn, now_ms| find(txn, now_ms, key).map(|session| SESSIONS.delete(txn, key, &session))).await
}

weft_store::catalog!(SESSIONS);
