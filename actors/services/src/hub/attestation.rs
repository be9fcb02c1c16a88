//! An attestation, in which a hub signs which event has one position, and the proof that two attestations contradict
//! each other.

use std::collections::BTreeMap;

use ruma::{
    CanonicalJsonObject, OwnedEventId, OwnedRoomId, OwnedServerName, SigningKeyAlgorithm,
    serde::{Base64, base64::Standard},
    signatures::{KeyPair, verify_canonical_json_bytes},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use weft_event::Signer;
use weft_store::{Error, Result};

const MAX_BYTES: usize = 2048;

/// A period in which one hub orders the room without a break.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Epoch {
    /// The state event that named the hub.
    pub charter: OwnedEventId,
    pub hub: OwnedServerName,
    pub number: u64,
    pub nonce: String,
}

impl Epoch {
    /// A short name that no other epoch has.
    pub(super) fn key(&self) -> [u8; 32] {
        Sha256::digest(json!([self.charter, self.hub, self.number, self.nonce]).to_string()).into()
    }
}

/// Keeps anything else that a server signs from passing as an attestation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Tag {
    #[serde(rename = "org.weft.hub.attestation")]
    Attestation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attestation {
    #[serde(rename = "type")]
    tag: Tag,
    pub room_id: OwnedRoomId,
    pub epoch: Epoch,
    pub position: u64,
    pub event_id: OwnedEventId,
    /// The hash of the attestation before, which covers all before that.
    pub previous: String,
    signatures: BTreeMap<OwnedServerName, BTreeMap<String, String>>,
}

impl Attestation {
    /// The first of an epoch, not yet signed.
    pub fn first(room_id: OwnedRoomId, epoch: Epoch, event_id: OwnedEventId) -> Self {
        let (previous, signatures) = Default::default();
        Self { tag: Tag::Attestation, room_id, epoch, position: 0, event_id, previous, signatures }
    }

    /// The one after this, not yet signed.
    pub fn next(&self, event_id: OwnedEventId) -> Result<Self> {
        let first = Self::first(self.room_id.clone(), self.epoch.clone(), event_id);
        Ok(Self { position: self.position + 1, previous: self.hash()?, ..first })
    }

    pub fn signed(mut self, signer: &Signer) -> Result<Self> {
        let signature = signer.pair().sign(self.statement()?.as_bytes()).base64();
        self.signatures = [(signer.name().to_owned(), [(signer.key_id(), signature)].into())].into();
        Ok(self)
    }

    /// What is signed: the canonical JSON of all but the signatures.
    fn statement(&self) -> Result<String> {
        let mut object: CanonicalJsonObject = serde_json::from_value(json!(self)).map_err(Error::bad_json)?;
        object.remove("signatures");
        serde_json::to_string(&object).map_err(Error::bad_json)
    }

    fn hash(&self) -> Result<String> {
        Ok(Base64::<Standard, _>::new(Sha256::digest(self.statement()?)).encode())
    }

    /// The ID of the key that signed it, and the signature. There is only ever the hub's.
    pub(super) fn signature(&self) -> Result<(&String, &String)> {
        let own = self.signatures.get(&self.epoch.hub).filter(|own| own.len() == 1 && self.signatures.len() == 1);
        let own = own.filter(|_| json!(self).to_string().len() <= MAX_BYTES).and_then(BTreeMap::first_key_value);
        own.ok_or_else(|| Error::bad_json("An attestation is short, and has one signature, which is its hub's."))
    }

    /// Checks that one of the hub's public `keys` signed it.
    pub fn verify(&self, keys: &[Base64]) -> Result<()> {
        let signature = Base64::<Standard>::parse(self.signature()?.1).map_err(Error::bad_json)?;
        let (algorithm, statement) = (SigningKeyAlgorithm::Ed25519, self.statement()?);
        let signed = |key: &Base64| {
            verify_canonical_json_bytes(&algorithm, key.as_bytes(), signature.as_bytes(), statement.as_bytes()).is_ok()
        };
        if keys.iter().any(signed) {
            return Ok(());
        }
        Err(Error::forbidden(format!("The attestation of position {} was not signed by the hub's key.", self.position)))
    }

    /// Whether the two can't both be part of one order of events.
    pub(super) fn contradicts(&self, other: &Self) -> Result<bool> {
        if (&self.room_id, &self.epoch) != (&other.room_id, &other.epoch) {
            return Ok(false);
        }
        let (earlier, later) = if self.position <= other.position { (self, other) } else { (other, self) };
        Ok(match later.position - earlier.position {
            0 => earlier.hash()? != later.hash()?,
            1 => earlier.hash()? != later.previous,
            _ => false,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    pub attestations: [Attestation; 2],
}

impl Proof {
    /// Checks that the holder of `keys` signed both, and that they contradict each other.
    pub fn verify(&self, keys: &[Base64]) -> Result<()> {
        let [one, other] = &self.attestations;
        one.verify(keys)?;
        other.verify(keys)?;
        if one.contradicts(other)? {
            Ok(())
        } else {
            Err(Error::forbidden("The attestations don't contradict each other."))
        }
    }
}
