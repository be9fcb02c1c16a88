//! Password hashes, off the actors' threads: argon2id, and Synapse's bcrypt until its owner next gives the password.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use icu_normalizer::ComposingNormalizerBorrowed;
use ruma::UserId;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Global, Table},
};

use crate::{
    AccountLayer,
    records::{ACCOUNT, Account, account},
};

/// What Synapse added to each password before it hashed it.
pub(super) const PEPPER: Table<Global, (), String> = Table::new("password_pepper");
const MAX_PASSWORD_BYTES: usize = 512;

pub fn check_length(password: &str) -> Result<()> {
    if password.is_empty() || password.len() > MAX_PASSWORD_BYTES {
        return Err(Error::invalid_param(format!("A password has 1 to {MAX_PASSWORD_BYTES} bytes.")));
    }
    Ok(())
}

pub(super) fn switched_off() -> Error {
    Error::forbidden("This server keeps no password for you. Sign in through your organisation.")
}

pub(super) async fn hash(hs: &StoreLayer, password: String) -> Result<String> {
    check_length(&password)?;
    let argon2 = Argon2::from(&hs.config.passwords.cost);
    let salt = hs.rt.entropy.bytes::<16>();
    let hash = hs.rt.tasks.blocking(move || argon2.hash_password_with_salt(password.as_bytes(), &salt)).await;
    Ok(hash.ok_or_else(|| Error::invariant("hashing panicked"))?.map_err(Error::invariant)?.to_string())
}

fn is_bcrypt(hash: &str) -> bool {
    hash.starts_with("$2")
}

pub(super) async fn matches(hs: &StoreLayer, password: String, hash: String) -> Result<bool> {
    let pepper =
        if is_bcrypt(&hash) { Some(PEPPER.of(&Global).get(&hs.reader(), ())?.unwrap_or_default()) } else { None };
    let check = move || match pepper {
        Some(pepper) => {
            let peppered = ComposingNormalizerBorrowed::new_nfkc().normalize(&password).into_owned() + &pepper;
            bcrypt::verify(peppered, &hash).unwrap_or(false)
        }
        None => Argon2::default().verify_password(password.as_bytes(), hash.as_str()).is_ok(),
    };
    Ok(hs.rt.tasks.blocking(check).await == Some(true))
}

/// Replaces `old`, which `password` matches, if it is Synapse's. A failure leaves it for the next time.
pub(super) async fn renew(hs: &AccountLayer, user: &UserId, password: String, old: String) {
    if !is_bcrypt(&old) {
        return;
    }
    let renewed = async {
        let password_hash = Some(hash(hs, password).await?);
        let turn = hs.user(user, move |txn, user| {
            if let Some(account) = account(txn, user)?.filter(|account| account.password_hash == Some(old)) {
                ACCOUNT.of(user).put(txn, (), &Account { password_hash, ..account });
            }
            Ok(())
        });
        turn.await
    };
    renewed.await.unwrap_or_else(|error| hs.metrics.note(&error));
}

weft_store::catalog!(PEPPER);
