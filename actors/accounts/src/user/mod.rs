//! Local users. Each has an actor, which is the only writer of their account, devices and tokens.

mod access;
pub mod account;
mod auth;
mod browser;
mod credentials;
pub mod dehydrated;
pub mod delegation;
pub mod departures;
mod device;
pub mod directory;
mod edit;
mod filters;
mod guesses;
pub mod identities;
pub mod import;
mod interactive;
pub mod login_token;
mod macaroon;
mod moderation;
pub mod newcomer;
pub mod own_rate;
mod password;
pub mod proof;
mod registration;
pub mod registration_token;
mod session;
mod sign_up;
mod tickets;

use ruma::UserId;
use weft_store::{Result, db::Txn, shell::KeyedLock};

pub(crate) use self::guesses::Guesses;
pub use self::{
    access::{Attempt, Callers, admit, authenticate, closed_to_guests, likely_owner, record_seen},
    account::keeps_password,
    account::{
        Account, Kind, NewAccount, account, active_account, available, change_password, create_account, deactivate,
        exists, set_password, suspended,
    },
    account::{all_accounts, erased_at, erased_users, expel, index_accounts, local_account},
    auth::Auth,
    browser::{Browser, FRESH},
    credentials::{Vouched, check_password},
    device::{
        Device, Seen, allow_reset, create_device, delete_device, delete_devices, device, list_devices, put_device,
        remove_device, rename_device, upload_signing_keys,
    },
    edit::{Edit, edit},
    filters::{load_filter, save_filter, sync_filter},
    guesses::Source,
    interactive::{Stage, answer_fallback, answer_sso, auth_session, confirm_viewer},
    moderation::{inspect, is_shadow_banned, moderate, require_admin},
    password::check_length as check_password_length,
    registration::{check_token, issue_nonce, needs as registration_needs, register_guest, register_with_secret},
    registration_token::{RegistrationToken, first_run_token},
    session::{Login, log_in, log_in_until, log_out, log_out_everywhere, refresh, refresher},
    sign_up::{FirstLogin, SignUp, register},
};
use self::{interactive::AuthSession, tickets::Tickets};
use crate::AccountLayer;
pub use crate::records::is_banned;

/// Secrets that are valid for a few minutes, and so are kept only in memory.
#[derive(Default)]
pub(crate) struct Secrets {
    nonces: Tickets<()>,
    sessions: Tickets<AuthSession>,
    /// By session.
    sign_ups: KeyedLock<String>,
    /// Held by a turn that may take an address or a link.
    claims: tokio::sync::Mutex<()>,
}

impl AccountLayer {
    /// Deletes the links and the tokens that have expired.
    pub async fn sweep_accounts(&self) -> Result<()> {
        crate::digest_records::UNSUBSCRIBE.sweep(self).await?;
        login_token::sweep(self).await?;
        proof::sweep(self).await
    }

    /// Runs `decide` as the user's next turn, and answers once its writes are durable.
    pub async fn user<T: Send + 'static>(
        &self,
        user: &UserId,
        decide: impl FnOnce(&mut Txn, &UserId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let user = user.to_owned();
        self.users.turn(user.clone(), move |txn, ()| decide(txn, &user)).await
    }
}

weft_store::catalog!(
    browser::TABLES,
    delegation::TABLES,
    departures::TABLES,
    login_token::TABLES,
    newcomer::TABLES,
    proof::TABLES,
    device::TABLES,
    filters::TABLES,
    identities::TABLES,
    macaroon::TABLES,
    own_rate::TABLES,
    password::TABLES,
    registration_token::TABLES,
    session::TABLES
);
