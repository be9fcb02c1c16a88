//! How one event names another: by its ID, or in room versions 1 and 2 by a pair of its ID and its hashes.

use std::collections::BTreeMap;

use ruma::{
    OwnedEventId,
    room_version_rules::{EventsReferenceFormatVersion, RoomVersionRules},
    serde::{Base64, base64::Standard},
};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use weft_store::Result;

use super::Pdu;

/// The fields that hold citations.
pub(crate) const LISTS: [&str; 2] = ["prev_events", "auth_events"];

/// Either form is read, whatever the room's version. As in Synapse, nothing is held against the hashes.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Citation {
    Id(OwnedEventId),
    Pair(OwnedEventId, BTreeMap<String, String>),
}

impl<'de> Deserialize<'de> for Citation {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> serde::de::Visitor<'de> for Either {
            type Value = Citation;

            fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str("an event ID, or a pair of one and its hashes")
            }

            fn visit_str<E: serde::de::Error>(self, id: &str) -> Result<Citation, E> {
                id.try_into().map(Citation::Id).map_err(E::custom)
            }

            fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut pair: A) -> Result<Citation, A::Error> {
                let short = || A::Error::custom("a citation lacks its ID or its hashes");
                Ok(Citation::Pair(pair.next_element()?.ok_or_else(short)?, pair.next_element()?.ok_or_else(short)?))
            }
        }
        from.deserialize_any(Either)
    }
}

pub fn is_by_pairs(rules: &RoomVersionRules) -> bool {
    rules.events_reference_format == EventsReferenceFormatVersion::V1
}

impl Citation {
    pub fn of(pdu: &Pdu, rules: &RoomVersionRules) -> Result<Self> {
        if !is_by_pairs(rules) {
            return Ok(Self::Id(pdu.id.clone()));
        }
        let hash = Base64::<Standard, _>::new(Sha256::digest(pdu.signed_bytes(rules)?)).encode();
        Ok(Self::Pair(pdu.id.clone(), BTreeMap::from([("sha256".to_owned(), hash)])))
    }

    /// For an event that is not at hand.
    pub fn unhashed(id: OwnedEventId, rules: &RoomVersionRules) -> Self {
        if is_by_pairs(rules) { Self::Pair(id, BTreeMap::new()) } else { Self::Id(id) }
    }

    pub fn into_id(self) -> OwnedEventId {
        let (Self::Id(id) | Self::Pair(id, _)) = self;
        id
    }
}

/// Reads a list of citations as their IDs, for `deserialize_with`.
pub fn ids<'de, D: Deserializer<'de>, C: FromIterator<OwnedEventId>>(from: D) -> Result<C, D::Error> {
    Ok(Vec::<Citation>::deserialize(from)?.into_iter().map(Citation::into_id).collect())
}

/// The IDs in the list `name` of an event's JSON, or none if that is malformed.
pub fn ids_in(event: &str, name: &str) -> Vec<OwnedEventId> {
    let list =
        serde_json::from_str::<&RawValue>(event).ok().and_then(|event| super::field::<Vec<Citation>>(event, name));
    list.into_iter().flatten().map(Citation::into_id).collect()
}
