//! The room versions that Weft speaks.

use ruma::{
    RoomVersionId::{self, V1, V2, V3, V4, V5, V6, V7, V8, V9, V10, V11, V12},
    api::error::ErrorCode,
    room_version_rules::RoomVersionRules,
};
use serde::{Deserialize, Deserializer};

use crate::error::{Error, Result};

pub const DEFAULT: RoomVersionId = V12;
pub const SUPPORTED: [RoomVersionId; 12] = [V1, V2, V3, V4, V5, V6, V7, V8, V9, V10, V11, V12];

pub fn rules(version: &RoomVersionId) -> Result<RoomVersionRules> {
    version.rules().filter(|_| SUPPORTED.contains(version)).ok_or_else(|| {
        Error::bad_request(ErrorCode::UnsupportedRoomVersion, format!("Room version {version} is not supported."))
    })
}

/// Reads a version from the config.
pub(crate) fn supported<'de, D: Deserializer<'de>>(from: D) -> Result<RoomVersionId, D::Error> {
    let version = RoomVersionId::deserialize(from)?;
    rules(&version).map(|_| version).map_err(serde::de::Error::custom)
}
