//! Hands each EDU from another server to the layer that owns its type.

use async_trait::async_trait;
use ruma::{RoomId, ServerName};
use serde_json::value::RawValue;
use weft_accounts::e2ee;
use weft_federation::{Dispatch, edu};
use weft_services::{
    ephemeral::{presence, receipts, typing},
    hub,
    membership::Retractions,
};
use weft_store::{Error, Result};

use crate::Homeserver;

#[async_trait]
impl Dispatch for Homeserver {
    async fn handle(&self, origin: &ServerName, edu_type: &str, content: &RawValue) -> Result<()> {
        match edu_type {
            edu::DEVICE_LIST_UPDATE => e2ee::receive_key_update(self, origin, content, false).await,
            edu::PRESENCE => presence::receive(self, origin, content).await,
            edu::RECEIPT => receipts::receive(self, origin, content).await,
            edu::SIGNING_KEY_UPDATE => e2ee::receive_key_update(self, origin, content, true).await,
            edu::TO_DEVICE => e2ee::receive_to_device(self, origin, content).await,
            edu::TYPING => typing::receive(self, origin, content).await,
            hub::HUB => hub::receive(self, origin, content).await,
            _ => Err(Error::bad_json(format!("{edu_type} is not a known kind of EDU"))),
        }
    }

    fn room_named(&self, room: &RoomId) -> Result<()> {
        Retractions::look_again(self, room)
    }
}
