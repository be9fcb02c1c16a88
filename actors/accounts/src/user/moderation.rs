//! What admins may do to accounts.

use ruma::UserId;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Reader, Snapshot},
};

use super::account::{ACCOUNT, Account, account, active_account, no_such_user};
use crate::AccountLayer;

pub fn require_admin(reader: &Reader, user: &UserId) -> Result<()> {
    match active_account(reader, user)? {
        Some(account) if account.admin => Ok(()),
        _ => Err(Error::forbidden("Only an admin of this server may do that.")),
    }
}

fn check_reach(hs: &StoreLayer, admin: &UserId, target: &UserId) -> Result<()> {
    require_admin(&hs.reader(), admin)?;
    if hs.is_local(target) { Ok(()) } else { Err(Error::invalid_param("That user is not of this server.")) }
}

fn subject(read: &dyn Snapshot, target: &UserId, may_be_admin: bool) -> Result<Account> {
    let account = account(read, target)?.filter(|account| !account.deactivated).ok_or_else(no_such_user)?;
    if account.admin && !may_be_admin { Err(Error::forbidden("That user is an admin.")) } else { Ok(account) }
}

/// The account of `target`, who is `admin` or is no admin.
pub fn inspect(hs: &StoreLayer, admin: &UserId, target: &UserId) -> Result<Account> {
    check_reach(hs, admin, target)?;
    subject(&hs.reader(), target, admin == target)
}

/// Changes the account of `target`, who is no admin.
pub async fn moderate(
    hs: &AccountLayer,
    admin: &UserId,
    target: &UserId,
    change: impl FnOnce(&mut Account) + Send + 'static,
) -> Result<()> {
    check_reach(hs, admin, target)?;
    tracing::info!(%admin, user = %target, "an admin sets a user's restrictions");
    let turn = hs.user(target, |txn, target| {
        let mut account = subject(txn, target, false)?;
        change(&mut account);
        ACCOUNT.of(target).put(txn, (), &account);
        Ok(())
    });
    turn.await
}

pub fn is_shadow_banned(read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    Ok(account(read, user)?.is_some_and(|account| account.shadow_banned))
}
