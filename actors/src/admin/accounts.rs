//! Accounts, as admins list and change them.

use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId, UserId};
use serde_json::Value;
use weft_accounts::{
    profile,
    user::{
        self, Account, Edit,
        identities::Name,
        own_rate::{self, OwnRate},
    },
};
use weft_room::Roster;
use weft_store::{Error, Result};

use super::Admin;

/// What to change in an account. `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub password: Option<String>,
    /// Whether a new password logs every device out.
    pub log_out: bool,
    pub displayname: Option<String>,
    pub avatar_url: Option<String>,
    pub admin: Option<bool>,
    pub deactivated: Option<bool>,
    pub locked: Option<bool>,
    pub suspended: Option<bool>,
    pub shadow_banned: Option<bool>,
    pub user_type: Option<Option<String>>,
    pub addresses: Option<Vec<Name>>,
    pub links: Option<Vec<Name>>,
}

impl Admin {
    pub fn accounts(&self) -> Result<Vec<(OwnedUserId, Account)>> {
        user::all_accounts(&self.hs.reader())
    }

    pub fn account(&self, user: &UserId) -> Result<Account> {
        user::local_account(&self.hs, user)
    }

    /// For a remote user, the rooms that they share with this server.
    pub fn rooms_of(&self, user: &UserId) -> Result<Vec<OwnedRoomId>> {
        Roster(&self.hs.reader()).rooms_of(user)
    }

    /// Makes the account if there is none, and says whether it did.
    pub async fn put_account(&self, user: &UserId, changes: Changes) -> Result<bool> {
        self.require_local(user)?;
        self.check_changes(user, &changes)?;
        let new = !user::exists(&self.hs.reader(), user)?;
        if !new {
            return self.change_account(user, changes).await.map(|()| false);
        }
        if user::available(&self.hs, user.localpart())? != user {
            return Err(Error::invalid_param("A user name may not hold capitals."));
        }
        self.apply(user, changes, true).await.map(|()| true)
    }

    /// Refuses a bad request before any of it is carried out.
    fn check_changes(&self, user: &UserId, changes: &Changes) -> Result<()> {
        let shut_out = [changes.admin.map(|admin| !admin), changes.locked, changes.suspended].contains(&Some(true));
        if shut_out && user == self.user() {
            return Err(Error::invalid_param("You can't demote, lock or suspend yourself."));
        }
        if changes.user_type.iter().flatten().any(|kind| !["bot", "support"].contains(&kind.as_str())) {
            return Err(Error::invalid_param("A user's type is `bot`, `support` or null."));
        }
        changes.password.as_deref().map(user::check_password_length).transpose()?;
        profile::check("displayname", changes.displayname.clone().map(Value::from).as_ref())?;
        profile::check("avatar_url", changes.avatar_url.clone().map(Value::from).as_ref())
    }

    pub async fn change_account(&self, user: &UserId, changes: Changes) -> Result<()> {
        let old = self.account(user)?;
        self.check_changes(user, &changes)?;
        if old.deactivated && changes.deactivated != Some(false) && changes.password.is_some() {
            return Err(Error::invalid_param("The account is deactivated. Activate it to give it a password."));
        }
        let is_linked = !user::identities::links(&self.hs.reader(), user)?.is_empty();
        if old.deactivated && changes.deactivated == Some(false) && changes.password.is_none() && !is_linked {
            return Err(Error::invalid_param("Give a password to activate an account: it lost its own."));
        }
        self.apply(user, changes, false).await
    }

    async fn apply(&self, user: &UserId, changes: Changes, create: bool) -> Result<()> {
        tracing::info!(admin = %self.user(), %user, "an admin changes an account");
        let Changes { password, log_out, displayname, avatar_url, deactivated, user_type, addresses, links, .. } =
            changes;
        let fields = [("displayname", displayname), ("avatar_url", avatar_url)];
        let profile = fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
        let edit = Edit { create, password, log_out, profile, deactivate: deactivated == Some(true), addresses, links };
        let edited = user::edit(&self.hs, user, edit, move |account| {
            account.admin = changes.admin.unwrap_or(account.admin);
            account.locked = changes.locked.unwrap_or(account.locked);
            account.suspended = changes.suspended.unwrap_or(account.suspended);
            account.shadow_banned = changes.shadow_banned.unwrap_or(account.shadow_banned);
            account.user_type = user_type.unwrap_or(account.user_type.take());
            account.deactivated &= deactivated != Some(false);
            account.erased &= account.deactivated;
        });
        edited.await
    }

    pub async fn deactivate(&self, user: &UserId, erase: bool) -> Result<()> {
        self.account(user)?;
        tracing::info!(admin = %self.user(), %user, erase, "an admin deactivates an account");
        user::expel(&self.hs, user, erase).await
    }

    pub async fn set_own_rate(&self, user: &UserId, rate: Option<OwnRate>) -> Result<()> {
        self.account(user)?;
        tracing::info!(admin = %self.user(), %user, "an admin sets a user's rate");
        let turn = self.hs.user(user, move |txn, user| {
            own_rate::set(txn, user, rate);
            Ok(())
        });
        turn.await
    }

    pub async fn allow_key_reset(&self, user: &UserId) -> Result<u64> {
        tracing::info!(admin = %self.user(), %user, "an admin lets a user replace their cross-signing keys");
        user::allow_reset(&self.hs, user).await
    }

    pub async fn remove_devices(&self, user: &UserId, ids: Vec<OwnedDeviceId>) -> Result<()> {
        tracing::info!(admin = %self.user(), %user, ?ids, "an admin removes devices");
        self.account(user)?;
        self.hs.user(user, move |txn, user| ids.iter().try_for_each(|id| user::remove_device(txn, user, id))).await
    }

    /// An access token for `user`. Its device is in their list, under the admin's name.
    pub async fn log_in_as(&self, user: &UserId, until_ms: Option<u64>) -> Result<String> {
        self.account(user)?;
        tracing::info!(admin = %self.user(), %user, "an admin logs in as a user");
        let name = format!("Admin {}", self.user().localpart().chars().take(50).collect::<String>());
        Ok(user::log_in_until(&self.hs, user, name, until_ms).await?.access_token)
    }
}
