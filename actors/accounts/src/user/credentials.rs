//! Whose password this is: by a user name or an email address, against our own hashes and then the directory.
//!
//! A name that no account has costs as much time as one that does, and gets the same answer.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedUserId, UserId};
use weft_runtime::Sought;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Global, Snapshot},
    flow::hashed,
    imported,
};

use super::{
    account::{ACCOUNT, account},
    directory,
    guesses::Source,
    identities::{self, email},
    password,
};
use crate::{
    AccountLayer,
    records::{CAPITALIZED, in_lower_case},
};

/// An imported account's hash takes longer than ours, so in a store that has any, every refusal takes this long.
const SLOWEST_HASH: Duration = Duration::from_millis(600);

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

/// Someone who has shown who they are.
pub struct Vouched {
    pub user: OwnedUserId,
    /// The hash that their password matched, if it was one of ours.
    hash: Option<String>,
}

impl From<OwnedUserId> for Vouched {
    fn from(user: OwnedUserId) -> Self {
        Self { user, hash: None }
    }
}

impl Vouched {
    /// For the turn that lets them in. Otherwise a password that was changed while it was being checked would still work.
    pub(super) fn check(&self, read: &dyn Snapshot) -> Result<()> {
        let account = ACCOUNT.of(&self.user).require(read, ())?;
        if self.hash.is_some() && self.hash != account.password_hash { Err(wrong()) } else { account.check_open() }
    }
}

fn wrong() -> Error {
    Error::forbidden("The user name or the password is wrong.")
}

/// `password` matches `hash`. If that is Synapse's, it is replaced now, by this request or by another.
async fn vouch(hs: &AccountLayer, user: OwnedUserId, password: String, hash: String) -> Result<Vouched> {
    password::renew(hs, &user, password.clone(), hash.clone()).await;
    let now = account(&hs.reader(), &user)?.and_then(|account| account.password_hash).ok_or_else(wrong)?;
    if now == hash || password::matches(hs, password, now.clone()).await? {
        Ok(Vouched { user, hash: Some(now) })
    } else {
        Err(wrong())
    }
}

/// The user that `name` stands for, if `password` is theirs.
pub async fn check_password(hs: &Arc<AccountLayer>, name: &str, password: String, source: Source) -> Result<Vouched> {
    if !hs.config.takes_passwords() {
        return Err(password::switched_off());
    }
    // Tries are counted for any name. Those for an address are counted apart from its owner's, or the limit would tell whose it is.
    let stand_in =
        UserId::parse(format!("@{}:nobody", hex::encode(hashed(&name.to_lowercase())))).map_err(Error::invariant)?;
    let user = identified_user(hs, name)?.unwrap_or_else(|| stand_in.clone());
    let counted = if name.contains('@') && !name.starts_with('@') { &stand_in } else { &user };
    let (_turn, began) = (hs.guesses.turn(hs, counted, &source).await, hs.rt.clock.uptime());
    let hash = account(&hs.reader(), &user)?.and_then(|account| account.password_hash);
    let (hash, bill) = (hash.filter(|_| hs.config.passwords.enabled), hs.guesses.charge(hs, counted, &source)?);
    match hash.clone() {
        Some(hash) if password::matches(hs, password.clone(), hash.clone()).await? => {
            bill.refund();
            return vouch(hs, user, password, hash).await;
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
            return Ok(theirs.into());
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
    if imported::boundary(&hs.reader())?.is_some() {
        hs.rt.clock.sleep((began + SLOWEST_HASH).saturating_sub(hs.rt.clock.uptime())).await;
    }
    Err(wrong())
}
