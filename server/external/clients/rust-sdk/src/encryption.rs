//! Devices, cross-signing, recovery and interactive verification.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use matrix_sdk::{
    deserialized_responses::TimelineEventKind,
    encryption::verification::{SasState, SasVerification, Verification, VerificationRequestState},
    ruma::{OwnedRoomId, OwnedUserId, UserId, serde::Raw},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Puppet;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Command {
    Devices([OwnedUserId; 1]),
    CanDecrypt(OwnedRoomId, Value),
    SetUpRecovery([(); 0]),
    Recover([String; 1]),
    RequestVerification([OwnedUserId; 1]),
    AdvanceVerification(OwnedUserId, String),
    ConfirmVerification(OwnedUserId, String),
    Trusts([OwnedUserId; 1]),
}

impl Puppet {
    async fn comparison(&self, user: &UserId, flow: &str) -> Option<SasVerification> {
        self.client.encryption().get_verification(user, flow).await.and_then(Verification::sas)
    }

    /// Marks the one joined room as the direct chat with `user`. Otherwise the SDK would verify them in a new room.
    async fn make_direct(&self, user: &UserId) -> Result<()> {
        self.client.joined_rooms().first().context("no room is shared")?.set_is_direct(true).await?;
        while self.client.get_dm_room(user).is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Takes the next step that is this side's, and gives the numbers to compare once there are any.
    async fn advance(&self, user: &UserId, flow: &str) -> Result<Option<(u16, u16, u16)>> {
        let Some(request) = self.client.encryption().get_verification_request(user, flow).await else {
            return Ok(None);
        };
        match request.state() {
            VerificationRequestState::Requested { .. } => request.accept().await?,
            VerificationRequestState::Ready { .. } if request.we_started() => drop(request.start_sas().await?),
            VerificationRequestState::Cancelled(why) => bail!("cancelled: {}", why.reason()),
            _ => {}
        }
        let Some(comparison) = self.comparison(user, flow).await else { return Ok(None) };
        if matches!(comparison.state(), SasState::Started { .. }) && !comparison.we_started() {
            comparison.accept().await?;
        }
        Ok(comparison.decimals())
    }

    pub async fn with_keys(&self, command: Command) -> Result<Value> {
        let encryption = self.client.encryption();
        Ok(match command {
            Command::Devices([user]) => {
                let devices = encryption.get_user_devices(&user).await?;
                let signed =
                    devices.devices().map(|device| (device.device_id().to_string(), device.is_cross_signed_by_owner()));
                signed.collect()
            }
            Command::CanDecrypt(room, event) => {
                let event = self.room(&room)?.decrypt_event(&Raw::from_json_string(event.to_string())?, None).await?;
                matches!(event.kind, TimelineEventKind::Decrypted(_)).into()
            }
            Command::SetUpRecovery([]) => {
                encryption.bootstrap_cross_signing(None).await?;
                encryption.recovery().enable().await?.into()
            }
            Command::Recover([key]) => json!(encryption.recovery().recover(&key).await?),
            Command::RequestVerification([user]) => {
                if self.client.user_id() != Some(&user) {
                    self.make_direct(&user).await?;
                }
                let identity = encryption.request_user_identity(&user).await?.context("the user has no identity")?;
                identity.request_verification().await?.flow_id().into()
            }
            Command::AdvanceVerification(user, flow) => json!(self.advance(&user, &flow).await?),
            Command::ConfirmVerification(user, flow) => {
                json!(self.comparison(&user, &flow).await.context("there is nothing to confirm")?.confirm().await?)
            }
            Command::Trusts([user]) => {
                encryption.get_user_identity(&user).await?.is_some_and(|identity| identity.is_verified()).into()
            }
        })
    }
}
