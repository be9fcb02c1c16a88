//! Local users. Each has an actor, which is the only writer of their account, devices and tokens.

mod access;
mod account;
pub(crate) mod departures;
mod device;
mod filters;
mod interactive;
mod moderation;
mod password;
mod registration;
mod registration_token;
mod session;
mod tickets;

use ruma::UserId;

use self::tickets::Tickets;
pub use self::{
    access::{Attempt, authenticate},
    account::{
        Account, Kind, NewAccount, active_account, available, change_password, create_account, deactivate, exists,
        set_password,
    },
    device::{Device, Seen, delete_devices, list_devices, put_device, rename_device},
    filters::{load_filter, save_filter, sync_filter},
    interactive::{AuthSession, Stage, answer_fallback, auth_session, confirm, confirm_viewer},
    moderation::{inspect, moderate, require_admin},
    registration::{SharedSecretRequest, check_token, issue_nonce, register, register_guest, register_with_secret},
    registration_token::{RegistrationToken, first_run_token},
    session::{
        LOGIN_TOKEN_LIFETIME, Login, check_password, issue_login_token, log_in, log_out, log_out_everywhere,
        redeem_login_token, refresh,
    },
};
pub(crate) use self::{
    access::{admit, closed_to_guests},
    account::{account, suspended},
    device::{NO_DEVICE, device, devices, remove_device},
    moderation::{amend, is_shadow_banned},
    password::check_length as check_password_length,
    session::{has_token, log_in_until},
};
use crate::{Homeserver, Result, db::Txn, room::Viewer};

/// What has been handed out for a few minutes, and is not worth storing.
#[derive(Default)]
pub(crate) struct Secrets {
    nonces: Tickets<()>,
    sessions: Tickets<AuthSession>,
    login_tokens: Tickets<Viewer>,
}

impl Homeserver {
    /// Runs `decide` as the user's next turn, and answers once its writes are durable.
    pub(crate) async fn user<T: Send + 'static>(
        &self,
        user: &UserId,
        decide: impl FnOnce(&mut Txn, &UserId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let user = user.to_owned();
        self.users.turn(user.clone(), move |txn, ()| decide(txn, &user)).await
    }
}

crate::catalog!(
    account::TABLES,
    departures::TABLES,
    device::TABLES,
    filters::TABLES,
    registration_token::TABLES,
    session::TABLES
);
