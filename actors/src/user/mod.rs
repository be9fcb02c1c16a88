//! Local users. Each has an actor, which is the only writer of their account, devices and tokens.

mod account;
mod filters;
mod password;
mod registration;
mod session;

use ruma::UserId;

pub use self::{
    account::{NewAccount, available, create_account, exists},
    filters::{load_filter, save_filter, sync_filter},
    registration::{Nonces, SharedSecretRequest, first_run_token, issue_nonce, register, register_with_secret},
    session::{Login, authenticate, check_password, log_in, log_out, log_out_everywhere},
};
use crate::{Homeserver, Result, db::Txn};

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
