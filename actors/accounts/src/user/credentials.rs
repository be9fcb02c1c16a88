//! Whose password this is: by a user name or an email address, against our own hashes and then the directory.
//!
//! A name that no account has costs as much time as one that does, and gets the same answer.

use std::sync::Arc;

use ruma::{OwnedUserId, UserId};
use weft_runtime::Sought;
use weft_store::{Error, Result, StoreLayer, db::Global, flow::hashed};

use super::{
    account::account,
    directory,
    guesses::Source,
    identities::{self, email},
    password,
};
use crate::{
    AccountLayer,
    records::{CAPITALIZED, in_lower_case},
};

/// The user that `name`, a local part or a whole ID in any case, stands for. Of accounts that differ only in case, one with
/// capitals must be named exactly.
pub(super) fn named_user(hs: &StoreLayer, name: &str) -> Result<Option<OwnedUserId>> {
    let Ok(user) = UserId::parse_with_server_name(name, hs.name()) else { return Ok(None) };
    let (Some(lower), reader) = (in_lower_case(&user), hs.reader()) else { return Ok(None) };
    Ok(Some(match &CAPITALIZED.of(&Global).within(&lower).all(&reader)?[..] {
        others if others.iter().any(|(other, ())| *other == user) => user,
        [(only, ())] if account(&reader, &lower)?.is_none() => only.clone(),
        _ => lower,
    }))
}

/// As [`named_user`], for a name that may also be an email address.
pub(super) fn identified_user(hs: &StoreLayer, name: &str) -> Result<Option<OwnedUserId>> {
    let owner = identities::address_owner(&hs.reader(), email(&name.to_lowercase()))?;
    owner.map_or_else(|| named_user(hs, name), |owner| Ok(Some(owner)))
}

/// The user that `name` stands for, if `password` is theirs.
pub async fn check_password(
    hs: &Arc<AccountLayer>,
    name: &str,
    password: String,
    source: Source,
) -> Result<OwnedUserId> {
    if !hs.config.takes_passwords() {
        return Err(password::switched_off());
    }
    let user = match identified_user(hs, name)? {
        Some(user) => user,
        // Tries are counted for any name, and one of the directory's need not fit a user ID.
        None => {
            let id = format!("@{}:directory", hex::encode(hashed(&name.to_lowercase())));
            UserId::parse(id).map_err(Error::invariant)?
        }
    };
    let _turn = hs.guesses.turn(hs, &user, &source).await;
    let hash = account(&hs.reader(), &user)?.and_then(|account| account.password_hash);
    let (hash, bill) = (hash.filter(|_| hs.config.passwords.enabled), hs.guesses.charge(hs, &user, &source)?);
    match hash.clone() {
        Some(hash) if password::matches(hs, password.clone(), hash.clone()).await? => {
            bill.refund();
            password::renew(hs, &user, password, hash).await;
            return Ok(user);
        }
        None if hs.config.passwords.enabled => drop(password::hash(hs, "nobody's".to_owned()).await?),
        _ => {}
    }
    let sought = match directory::id_of(&hs.reader(), &user)? {
        Some(id) => Sought::Id(id),
        None => {
            Sought::Name(if name.starts_with('@') && hs.is_local(&user) { user.localpart() } else { name }.to_owned())
        }
    };
    match directory::check(hs, sought, &password).await {
        Ok(Some(person)) => {
            // An account's own password was tried too, so the try is given back only if it is this person's account.
            let theirs = directory::account_of(hs, person).await?;
            if hash.is_none() || theirs == user {
                bill.refund();
            }
            return Ok(theirs);
        }
        Ok(None) => {}
        Err(error) if hash.is_none() => return bill.settle(Err(error)),
        Err(error) => return Err(error),
    }
    // A name that is no account's may be a password in the wrong field, and so stays out of the log.
    let account = if account(&hs.reader(), &user)?.is_some() { user.as_str() } else { "an unknown name" };
    match source {
        Source::Login(address) => tracing::warn!("failed login from {address} for {account:?}"),
        Source::Device(device) => tracing::warn!("wrong password on the device {device:?} of {account:?}"),
    }
    Err(Error::forbidden("The user name or the password is wrong."))
}
