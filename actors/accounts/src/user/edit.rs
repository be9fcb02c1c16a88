//! An admin's changes to one account, which are one batch however many they are.

use std::sync::Arc;

use ruma::UserId;
use weft_store::{Result, db::Txn, duty::Ticket};

use super::{
    account::{ACCOUNT, Account, Kind, account, close, has_first_rooms, insert, no_such_user},
    browser,
    device::remove_devices_except,
    identities::{self, Name},
    password,
};
use crate::{AccountLayer, profile};

pub struct Edit {
    /// Whether the account is to be made first.
    pub create: bool,
    pub password: Option<String>,
    /// Whether a new password logs every device out.
    pub log_out: bool,
    /// Fields of the profile, and their new values.
    pub profile: Vec<(&'static str, String)>,
    pub deactivate: bool,
    /// All of the addresses, and all of the links, that it is to have.
    pub addresses: Option<Vec<Name>>,
    pub links: Option<Vec<Name>>,
}

/// Changes any account, and its flags through `change`. The caller has checked who asks.
pub async fn edit(
    hs: &Arc<AccountLayer>,
    user: &UserId,
    edit: Edit,
    change: impl FnOnce(&mut Account) + Send + 'static,
) -> Result<()> {
    let password_hash = match edit.password {
        Some(password) => Some(password::hash(hs, password).await?),
        None => None,
    };
    let (ticket, created_ms, greets) = (Ticket::new(hs).await, hs.now_ms(), has_first_rooms(hs));
    let held = ticket.clone();
    let claims = edit.addresses.is_some() || edit.links.is_some();
    let decide = move |txn: &mut Txn, user: &UserId| {
        if edit.create {
            insert(txn, user, (Kind::Full, greets), Account { created_ms, ..Account::default() })?;
        }
        let mut account = account(txn, user)?.ok_or_else(no_such_user)?;
        change(&mut account);
        let log_out = edit.log_out && password_hash.is_some() && !edit.create;
        if password_hash.is_some() {
            browser::forget_all(txn, user)?;
        }
        account.password_hash = password_hash.filter(|_| !account.deactivated).or(account.password_hash);
        ACCOUNT.of(user).put(txn, (), &account);
        if log_out {
            remove_devices_except(txn, user, None)?;
        }
        for (key, value) in edit.profile {
            profile::put(txn, &held, user, key.to_owned(), Some(value.into()))?;
        }
        edit.addresses.map(|names| identities::set_addresses(txn, user, &names, created_ms)).transpose()?;
        edit.links.map(|names| identities::set_links(txn, user, &names)).transpose()?;
        if !edit.deactivate {
            return Ok(());
        }
        super::departures::withdraw_invites(txn, user);
        close(txn, user, false, created_ms)
    };
    if claims { identities::claiming(hs, user, decide).await } else { hs.user(user, decide).await }?;
    profile::finish(hs, ticket, user).await
}
