//! Accounts.

use ruma::{OwnedUserId, UserId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};

use super::password;
use crate::{Error, Hs, Result, db::Table};

pub(super) const ACCOUNT: Table<UserId, (), Account> = Table::new("account");

#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    pub password_hash: Option<String>,
    pub admin: bool,
    pub created_ms: u64,
}

pub struct NewAccount {
    pub user: OwnedUserId,
    pub password: Option<String>,
    pub admin: bool,
}

fn taken() -> Error {
    Error::bad_request(ErrorCode::UserInUse, "That user name is taken.")
}

pub fn exists(hs: &Hs, user: &UserId) -> Result<bool> {
    Ok(ACCOUNT.of(user).get(&hs.reader(), ())?.is_some())
}

/// The ID that `name` would get, if it is allowed and free.
pub fn available(hs: &Hs, name: &str) -> Result<OwnedUserId> {
    let name = name.to_ascii_lowercase();
    let user = UserId::parse(format!("@{name}:{}", hs.name())).ok();
    let user = user.filter(|user| user.validate_strict().is_ok() && user.localpart() == name).ok_or_else(|| {
        Error::bad_request(ErrorCode::InvalidUsername, "A user name may hold only a-z, 0-9 and the characters ._=-/+")
    })?;
    if exists(hs, &user)? { Err(taken()) } else { Ok(user) }
}

pub async fn create_account(hs: &Hs, new: NewAccount) -> Result<()> {
    let password_hash = match new.password {
        Some(password) => Some(password::hash(hs, password).await?),
        None => None,
    };
    let account = Account { password_hash, admin: new.admin, created_ms: hs.now_ms() };
    let turn = hs.user(&new.user, move |txn, user| {
        if ACCOUNT.of(user).get(txn, ())?.is_some() {
            return Err(taken());
        }
        ACCOUNT.of(user).put(txn, (), &account);
        Ok(())
    });
    turn.await
}
