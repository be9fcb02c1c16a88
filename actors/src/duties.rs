//! The workers that take over the [duties](weft_store::duty) which their requests did not finish.

use std::time::Duration;

use async_trait::async_trait;
use weft_accounts::{account_data, profile, user::registration_token};
use weft_services::{create, directory::alias, ephemeral::receipts, identity, membership, succession, upgrade};
use weft_store::{
    Error, Result,
    db::Notice,
    duty::{self, Duty, Owed, Ticket},
    plants::planted,
    shell::{Progress, Pumps, Work},
};

use crate::{Hs, admin::rooms};

/// How long a duty waits for another server that is down.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

async fn carry_out(hs: &Hs, ticket: &Ticket, duty: Duty) -> Result<()> {
    match duty {
        Duty::SpreadProfile { user, room: None, fields } => profile::spread(hs, &user, &fields).await,
        Duty::SpreadProfile { user, room: Some(room), fields } => profile::spread_to(hs, user, &room, fields).await,
        Duty::Inherit { user, room } => account_data::inherit(hs, &user, &room).await,
        Duty::SettleToken { token, user } => registration_token::resume(hs, ticket, token, &user).await,
        Duty::FreeAlias { alias, room } => create::resume_alias(hs, ticket, &alias, &room).await,
        Duty::WithdrawAlias { user, alias, room } => alias::stop_advertising(hs, user, alias, &room).await,
        Duty::FirstInvites { creator, room, invitees, is_direct } => {
            create::send_invites(hs, &creator, &room, invitees, is_direct).await
        }
        Duty::Replace { user, old, new, tombstone } => upgrade::resume(hs, &user, &old, &new, tombstone).await,
        Duty::FollowUpgrade { old } => succession::follow(hs, old).await,
        Duty::Knock { user, room, via, content, after } => {
            membership::resume_knock(hs, &user, &room, via, &content, after).await
        }
        Duty::Decline { user, room, content, after } => {
            membership::resume_decline(hs, &user, &room, &content, after).await
        }
        Duty::FullyRead { user, room, event } => receipts::move_marker(hs, ticket, &user, room, event).await,
        Duty::TakePushKey { user, key } => weft_sync::push::take_key(hs, &user, &key).await,
        Duty::RemoveBlobs(blobs) => weft_media::remove_blobs(hs, ticket, blobs).await,
        Duty::Invite { sender, user, room } => rooms::invite_if_needed(hs, &sender, &user, &room).await,
        Duty::Accept { user, room, via } => rooms::resume_join(hs, &user, &room, via).await,
        Duty::JoinFirstRooms { user } => rooms::join_first_rooms(hs, &user).await,
        Duty::Unbind { user } => identity::unbind_all(hs, &user).await.map(drop),
        Duty::Redact(redaction) => rooms::redact_all(hs, ticket, redaction).await,
    }
}

struct DutyWorker(String);

#[async_trait]
impl Work for DutyWorker {
    type Layer = crate::Homeserver;
    type Key = String;

    fn new(key: String) -> Self {
        Self(key)
    }

    async fn step(&mut self, hs: &Hs) -> Result<Progress> {
        let ticket = Ticket::take(hs, self.0.clone()).await;
        let Some(Owed { since_ms, duty }) = duty::owed(&hs.reader(), &self.0)? else { return Ok(Progress::Idle) };
        let outcome = carry_out(hs, &ticket, duty).await;
        let age = Duration::from_millis(hs.now_ms().saturating_sub(since_ms));
        match outcome {
            Err(error) if duty::is_setback(&error) => return Err(error),
            Err(error @ Error::Peer(_)) if error.is_transient() && age < PATIENCE => {
                tracing::info!(duty = self.0, %error, "will try again");
                return Ok(Progress::IdleFor((age / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)));
            }
            Err(error) => {
                hs.metrics.note(&error);
                tracing::warn!(duty = self.0, %error, "an act that was cut short can't be finished");
            }
            Ok(()) => {}
        }
        ticket.finish(hs, Ok(Progress::Idle)).await
    }
}

pub(crate) struct Duties(Pumps<DutyWorker>);

impl Duties {
    pub fn new() -> Self {
        // A key is seldom used twice, so its worker does not linger.
        Self(Pumps::new(Duration::ZERO))
    }

    pub fn resume(hs: &Hs) -> Result<()> {
        if !planted!("duties_not_resumed") {
            duty::keys(&hs.reader())?.iter().for_each(|key| hs.duties.0.wake(hs, key));
        }
        Ok(())
    }

    pub fn hear(hs: &Hs, notice: &Notice) {
        if let Notice::Duty(key) = notice {
            hs.duties.0.wake(hs, key);
        }
    }
}
