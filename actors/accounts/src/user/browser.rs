//! Browsers that are signed in to the server's own pages. A browser is no device, and can't call the client API.

use std::time::Duration;

use ruma::{OwnedDeviceId, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result, StoreLayer,
    db::{Snapshot, Table, Txn},
    flow::{Hashed, hashed},
};

use super::{
    account::{active_account, store_password},
    credentials::Vouched,
    device::remove_device,
    password,
};
use crate::AccountLayer;

/// When each signed in, by the hash of its cookie.
const BROWSERS: Table<UserId, Hashed, u64> = Table::new("browsers");
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// For this long after signing in, a browser may change how the account is entered.
pub const FRESH: Duration = Duration::from_secs(600);
/// Past this many, a user's oldest is signed out.
const MAX_BROWSERS: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Browser {
    pub user: OwnedUserId,
    pub(super) key: Hashed,
    since_ms: u64,
}

fn age(since_ms: u64, now_ms: u64) -> Duration {
    Duration::from_millis(now_ms.abs_diff(since_ms))
}

impl Browser {
    /// Gives its cookie. It is not `fresh` if a provider has only remembered the user.
    pub async fn sign_in(hs: &AccountLayer, who: Vouched, fresh: bool) -> Result<String> {
        let user = &who.user.clone();
        let cookie = format!("{}.{}", hex::encode(user.as_str()), hs.rt.entropy.token(32));
        let (key, now_ms) = (hashed(&cookie), hs.now_ms());
        let turn = hs.user(user, move |txn, user| {
            who.check(txn)?;
            let mut old = BROWSERS.of(user).all(txn)?;
            old.sort_by_key(|(_, since_ms)| std::cmp::Reverse(*since_ms));
            for (newer, (key, since_ms)) in old.into_iter().enumerate() {
                if age(since_ms, now_ms) >= LIFETIME || newer + 1 >= MAX_BROWSERS {
                    BROWSERS.of(user).delete(txn, key);
                }
            }
            BROWSERS.of(user).put(txn, key, &now_ms.saturating_sub(if fresh { 0 } else { FRESH.as_secs() * 1000 }));
            Ok(())
        });
        turn.await.map(|()| cookie)
    }

    pub fn with_cookie(hs: &StoreLayer, cookie: &str) -> Result<Option<Self>> {
        let name = cookie.split_once('.').and_then(|(name, _)| String::from_utf8(hex::decode(name).ok()?).ok());
        let Some(user) = name.and_then(|name| UserId::parse(name).ok()) else { return Ok(None) };
        let (key, reader) = (hashed(cookie), hs.reader());
        let since_ms = BROWSERS.of(&user).get(&reader, key)?.filter(|since_ms| age(*since_ms, hs.now_ms()) < LIFETIME);
        let is_open = active_account(&reader, &user)?.is_some_and(|account| !account.locked);
        Ok(since_ms.filter(|_| is_open).map(|since_ms| Self { user, key, since_ms }))
    }

    pub fn is_fresh(&self, now_ms: u64) -> bool {
        age(self.since_ms, now_ms) < FRESH
    }

    /// What a browser has allowed can be redeemed only while this holds. So a new password ends that too.
    pub fn is_signed_in(&self, read: &dyn Snapshot) -> Result<bool> {
        Ok(BROWSERS.of(&self.user).get(read, self.key)?.is_some())
    }

    /// For the turn of a change, since the browser may have been signed out while its request was on the way.
    pub fn require_signed_in(&self, read: &dyn Snapshot) -> Result<()> {
        if self.is_signed_in(read)? {
            Ok(())
        } else {
            Err(Error::forbidden("You have been signed out. Sign in again."))
        }
    }

    /// Makes a `change` that signs all browsers out, but for this one.
    async fn alone(
        &self,
        hs: &AccountLayer,
        change: impl FnOnce(&mut Txn, &UserId) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        let turn = hs.user(&self.user, move |txn, user| {
            this.require_signed_in(txn)?;
            change(txn, user)?;
            forget_all(txn, user)?;
            BROWSERS.of(user).put(txn, this.key, &this.since_ms);
            Ok(())
        });
        turn.await
    }

    pub async fn set_password(&self, hs: &AccountLayer, new: String, log_out: bool) -> Result<()> {
        let hash = password::hash(hs, new).await?;
        self.alone(hs, move |txn, user| store_password(txn, user, hash, log_out, None)).await
    }

    /// Whoever has the device may have a browser too, with which they could let it in again.
    pub async fn remove_device(&self, hs: &AccountLayer, id: OwnedDeviceId) -> Result<()> {
        self.alone(hs, move |txn, user| remove_device(txn, user, &id)).await
    }

    pub async fn sign_out(&self, hs: &AccountLayer) -> Result<()> {
        let key = self.key;
        let turn = hs.user(&self.user, move |txn, user| {
            forget(txn, user, key);
            Ok(())
        });
        turn.await
    }
}

pub(super) fn forget(txn: &mut Txn, user: &UserId, key: Hashed) {
    BROWSERS.of(user).delete(txn, key);
}

pub(super) fn forget_all(txn: &mut Txn, user: &UserId) -> Result<()> {
    BROWSERS.of(user).clear(txn)
}

weft_store::catalog!(BROWSERS);
