//! The kinds of failure, kept apart: bad input, a failed peer, a failed store, and a broken invariant.

use std::fmt::Display;

use http::StatusCode;
use ruma::{OwnedServerName, ServerName, api::error::ErrorCode};
use serde_json::{Map, Value};
use weft_runtime::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Synapse's code for a request that must wait until a room's state is whole.
const INCOMPLETE_STATE: &str = "ORG.MATRIX.MSC3895_UNABLE_DUE_TO_PARTIAL_STATE";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Refusal>),
    #[error(transparent)]
    Peer(Box<PeerError>),
    #[error("the store failed: {0}")]
    Store(#[from] StoreError),
    /// A bug, or a damaged store. A simulation that meets one fails.
    #[error("broken invariant: {0}")]
    Invariant(String),
}

/// A request that was turned down, and changed nothing.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: ErrorCode,
    pub message: String,
    /// Further fields of the error's body.
    pub details: Map<String, Value>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{server} {fault}")]
pub struct PeerError {
    pub server: OwnedServerName,
    pub fault: PeerFault,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PeerFault {
    #[error("can't be reached: {0}")]
    Unreachable(String),
    #[error("answered {} {}: {}", .0.status.as_u16(), .0.code, .0.message)]
    Refused(Refusal),
    #[error("sent a bad answer: {0}")]
    BadAnswer(String),
}

impl PeerFault {
    pub fn of(self, server: &ServerName) -> Error {
        Error::Peer(Box::new(PeerError { server: server.to_owned(), fault: self }))
    }
}

impl Error {
    pub fn refuse(status: StatusCode, code: ErrorCode, message: impl Display) -> Self {
        Self::Refused(Box::new(Refusal { status, code, message: message.to_string(), details: Map::new() }))
    }

    pub fn bad_request(code: ErrorCode, message: impl Display) -> Self {
        Self::refuse(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn bad_json(message: impl Display) -> Self {
        Self::bad_request(ErrorCode::BadJson, message)
    }

    pub fn invalid_param(message: impl Display) -> Self {
        Self::bad_request(ErrorCode::InvalidParam, message)
    }

    pub fn unauthorized(code: ErrorCode, message: impl Display) -> Self {
        Self::refuse(StatusCode::UNAUTHORIZED, code, message)
    }

    /// For another server, which may ask again later. After a 5xx, Synapse would send us nothing for ten minutes.
    pub fn incomplete_state() -> Self {
        Self::refuse(
            StatusCode::FORBIDDEN,
            INCOMPLETE_STATE.into(),
            "This server is still completing the room's state.",
        )
    }

    pub fn is_incomplete_state(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code.as_str() == INCOMPLETE_STATE)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::refuse(StatusCode::FORBIDDEN, ErrorCode::Forbidden, message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::refuse(StatusCode::NOT_FOUND, ErrorCode::NotFound, message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::refuse(StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::TooLarge, message)
    }

    /// Something that the server needs for this is down.
    pub fn unavailable(message: impl Display) -> Self {
        Self::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, message)
    }

    /// A bounded queue is full.
    pub fn busy(message: impl Display) -> Self {
        Self::refuse(StatusCode::TOO_MANY_REQUESTS, ErrorCode::LimitExceeded, message).with("retry_after_ms", 1000)
    }

    pub fn invariant(message: impl Display) -> Self {
        Self::Invariant(message.to_string())
    }

    pub fn bad_answer(server: &ServerName, message: impl Display) -> Self {
        PeerFault::BadAnswer(message.to_string()).of(server)
    }

    /// Adds a field to a refusal's body.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        if let Self::Refused(refusal) = &mut self {
            refusal.details.insert(field.to_owned(), value.into());
        }
        self
    }

    /// The refusal that a peer answered with, if that is what this is.
    pub fn peer_refusal(&self) -> Option<&Refusal> {
        let Self::Peer(error) = self else { return None };
        if let PeerFault::Refused(refusal) = &error.fault { Some(refusal) } else { None }
    }

    /// Whether the same attempt could succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.status == StatusCode::TOO_MANY_REQUESTS,
            Self::Peer(error) => match &error.fault {
                PeerFault::Unreachable(_) => true,
                // A peer answers 401 while it can't fetch our key.
                PeerFault::Refused(refusal) => {
                    matches!(refusal.status.as_u16(), 401 | 429 | 500..) || refusal.code.as_str() == INCOMPLETE_STATE
                }
                PeerFault::BadAnswer(_) => false,
            },
            Self::Store(_) => true,
            Self::Invariant(_) => false,
        }
    }
}
