//! OpenID tokens, by which a user proves their ID to a third party. They grant nothing else.

use std::time::Duration;

use ruma::{OwnedUserId, UserId, api::error::ErrorCode};
use sha2::{Digest, Sha256};
use weft_store::{Error, Result, StoreLayer, db::Table};

use crate::AccountLayer;

pub const LIFETIME: Duration = Duration::from_secs(3600);
/// Past this many, a user's oldest token ends early.
const MAX_TOKENS: usize = 100;

/// When each token expires, by its hash.
const TOKENS: Table<UserId, [u8; 32], u64> = Table::new("openid");

fn hash(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

pub async fn issue(hs: &AccountLayer, user: &UserId) -> Result<String> {
    let token = format!("{}.{}", hex::encode(user.as_str()), hs.rt.entropy.token(32));
    let (key, now) = (hash(&token), hs.now_ms());
    let turn = hs.user(user, move |txn, user| {
        let tokens = TOKENS.of(user);
        let mut old = tokens.all(txn)?;
        old.sort_by_key(|(_, expiry)| std::cmp::Reverse(*expiry));
        for (newer, (key, expiry)) in old.into_iter().enumerate() {
            if expiry <= now || newer + 1 >= MAX_TOKENS {
                tokens.delete(txn, key);
            }
        }
        tokens.put(txn, key, &(now + LIFETIME.as_secs() * 1000));
        Ok(())
    });
    turn.await.map(|()| token)
}

pub fn holder(hs: &StoreLayer, token: &str) -> Result<OwnedUserId> {
    let name = token.split_once('.').and_then(|(name, _)| String::from_utf8(hex::decode(name).ok()?).ok());
    if let Some(user) = name.and_then(|name| UserId::parse(name).ok())
        && TOKENS.of(&user).get(&hs.reader(), hash(token))?.is_some_and(|expiry| expiry > hs.now_ms())
    {
        return Ok(user);
    }
    Err(Error::unauthorized(ErrorCode::UnknownToken, "The token is unknown or has expired."))
}

weft_store::catalog!(TOKENS);
