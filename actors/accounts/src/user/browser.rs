//! Browsers that are signed in to the server's own pages. A browser is no device, and can't call the client API.

use std::time::Duration;

use ruma::{OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    Result, StoreLayer,
    db::{Snapshot, Table, Txn},
    flow::{Hashed, hashed},
};

use super::account::{ACCOUNT, active_account};
use crate::AccountLayer;

/// When each signed in, by the hash of its cookie.
const BROWSERS: Table<UserId, Hashed, u64> = Table::new("browsers");
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// For this long after signing in, a browser may change how the account is entered.
const FRESH: Duration = Duration::from_secs(600);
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
    /// Gives its cookie. The caller has checked that this is `user`.
    pub async fn sign_in(hs: &AccountLayer, user: &UserId) -> Result<String> {
        let cookie = format!("{}.{}", hex::encode(user.as_str()), hs.rt.entropy.token(32));
        let (key, now_ms) = (hashed(&cookie), hs.now_ms());
        let turn = hs.user(user, move |txn, user| {
            ACCOUNT.of(user).require(txn, ())?.check_open()?;
            let mut old = BROWSERS.of(user).all(txn)?;
            old.sort_by_key(|(_, since_ms)| std::cmp::Reverse(*since_ms));
            for (newer, (key, since_ms)) in old.into_iter().enumerate() {
                if age(since_ms, now_ms) >= LIFETIME || newer + 1 >= MAX_BROWSERS {
                    BROWSERS.of(user).delete(txn, key);
                }
            }
            BROWSERS.of(user).put(txn, key, &now_ms);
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
