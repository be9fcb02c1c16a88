//! The types of the spec's EDUs, and the contents that ruma's types would spell differently.

use ruma::{
    OwnedDeviceId, OwnedUserId, api::federation::transactions::edu::SigningKeyUpdateContent, encryption::DeviceKeys,
    serde::Raw,
};
use serde::Serialize;

pub const DEVICE_LIST_UPDATE: &str = "m.device_list_update";
pub const PRESENCE: &str = "m.presence";
pub const RECEIPT: &str = "m.receipt";
pub const SIGNING_KEY_UPDATE: &str = "m.signing_key_update";
pub const TO_DEVICE: &str = "m.direct_to_device";
pub const TYPING: &str = "m.typing";

/// ruma would leave out an empty `prev_id`, which is what tells the receiver to fetch the whole list.
#[derive(Serialize)]
pub struct DeviceUpdate {
    pub user_id: OwnedUserId,
    pub device_id: OwnedDeviceId,
    pub stream_id: u64,
    pub prev_id: Vec<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_display_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Raw<DeviceKeys>>,
}

/// The content of an EDU about a user's keys.
#[derive(Serialize)]
#[serde(untagged)]
pub enum KeyUpdate {
    Device(DeviceUpdate),
    Signing(SigningKeyUpdateContent),
}

impl KeyUpdate {
    pub fn edu_type(&self) -> &'static str {
        match self {
            Self::Device(_) => DEVICE_LIST_UPDATE,
            Self::Signing(_) => SIGNING_KEY_UPDATE,
        }
    }
}
