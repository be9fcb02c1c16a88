//! The messages of hub mode.

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_federation::link::owe_edu;
use weft_store::db::Txn;

use super::{
    HUB,
    attestation::{Attestation, Proof},
};

/// The path of a submission, to which the room's ID is appended.
pub const SUBMIT_PATH: &str = "/_matrix/federation/unstable/org.weft.hub/submit/";
/// The most events in a submission.
pub(super) const MAX_CHAIN: usize = 20;
/// The most attestations in an EDU, and the most proofs.
pub(super) const MAX_NEWS: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Submission {
    pub(super) pdus: Vec<Box<RawValue>>,
    pub(super) attestation: Option<Attestation>,
    pub(super) after: Option<String>,
    /// A user of the server that is asked, who is about to be invited.
    pub(super) invitee: Option<OwnedUserId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Accepted,
    /// The submission will never be accepted. The same holds after `NotHub`.
    Stale,
    NotHub,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub(super) outcome: Outcome,
    pub(super) attestation: Option<Attestation>,
    pub(super) after: Option<String>,
    #[serde(default)]
    pub(super) pdus: Vec<Box<RawValue>>,
}

/// The content of the EDU.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct News {
    pub room_id: OwnedRoomId,
    #[serde(default)]
    pub attestations: Vec<Attestation>,
    #[serde(default)]
    pub proofs: Vec<Proof>,
    /// The sender has given up on the hub.
    #[serde(default)]
    pub complaint: bool,
}

impl News {
    pub fn of(room: &RoomId, attestations: impl IntoIterator<Item = Attestation>) -> Self {
        Self {
            room_id: room.to_owned(),
            attestations: Vec::from_iter(attestations),
            proofs: Vec::new(),
            complaint: false,
        }
    }

    pub fn owe(&self, txn: &mut Txn, server: &ServerName) {
        owe_edu(txn, server, HUB, self);
    }
}
