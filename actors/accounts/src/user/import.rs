//! Synapse's accounts, devices and tokens, for a store that no homeserver runs on. Nobody is told of them.

use ruma::{DeviceId, UserId};
use weft_room::NO_DEVICE;
use weft_store::{
    Result,
    db::{Global, Txn},
};

pub use super::{filters::import as filter, macaroon::keep_secret as guest_secret};
use super::{
    password::PEPPER,
    session::{ACCESS, Access, REFRESH, token_hash},
};
use crate::records::{
    ACCOUNT, Account, CAPITALIZED, DEVICES, Device, ERASED_USERS, GRANTS, Grant, Pair, SPARES, in_lower_case,
};

/// An access token, a refresh token, or one of each that were given out together.
pub struct Tokens {
    pub access: Option<String>,
    pub expires_ms: Option<u64>,
    pub refresh: Option<String>,
}

pub fn pepper(txn: &mut Txn, pepper: &str) {
    PEPPER.of(&Global).put(txn, (), &pepper.to_owned());
}

/// An account with no flag set.
pub fn new_account(bcrypt_hash: Option<String>) -> Account {
    Account { password_hash: bcrypt_hash, ..Account::default() }
}

pub fn account(txn: &mut Txn, user: &UserId, account: &Account) {
    ACCOUNT.of(user).put(txn, (), account);
    weft_room::index_account(txn, user);
    if account.erased {
        ERASED_USERS.of(&Global).put(txn, user, &());
    }
    if let Some(lower) = in_lower_case(user).filter(|lower| lower != user) {
        CAPITALIZED.of(&Global).put(txn, (lower, user), &());
    }
}

pub fn device(txn: &mut Txn, user: &UserId, id: &DeviceId, device: &Device) {
    DEVICES.of(user).put(txn, id, device);
}

impl Tokens {
    fn store(self, txn: &mut Txn, (user, device): (&UserId, &DeviceId), unused: bool) -> Pair {
        let (owner, refresh) = ((user.to_owned(), device.to_owned()), self.refresh.as_deref().map(token_hash));
        refresh.iter().for_each(|refresh| REFRESH.of(&Global).put(txn, refresh, &owner));
        let Some(access) = self.access.as_deref().map(token_hash) else {
            // No access token has this hash in the table, so it only names the pair.
            return Pair { access: refresh.unwrap_or_default(), refresh };
        };
        ACCESS.of(&Global).put(
            txn,
            access,
            &Access { user: owner.0, device: owner.1, expires_ms: self.expires_ms, unused },
        );
        Pair { access, refresh }
    }
}

/// Gives a device `tokens`, beside any that it has. `replaced` are those that were refreshed to get them, and hold until these
/// are first used.
pub fn tokens(txn: &mut Txn, owner: (&UserId, &DeviceId), tokens: Tokens, replaced: Option<Tokens>) -> Result<()> {
    let (user, device) = owner;
    let is_grant =
        replaced.is_some() && !device.as_str().starts_with(NO_DEVICE) && GRANTS.of(user).get(txn, device)?.is_none();
    let previous = replaced.map(|replaced| replaced.store(txn, owner, false));
    let current = tokens.store(txn, owner, is_grant);
    if is_grant {
        GRANTS.of(user).put(txn, device, &Grant { current, previous });
    } else {
        let spares = SPARES.of(user).within(device);
        previous.into_iter().chain([current]).for_each(|pair| spares.put(txn, pair.access, &pair.refresh));
    }
    Ok(())
}
