//! Password hashes: argon2id, off the actors' threads.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use weft_store::{Error, Result, StoreLayer};

const MAX_PASSWORD_BYTES: usize = 512;

pub fn check_length(password: &str) -> Result<()> {
    if password.is_empty() || password.len() > MAX_PASSWORD_BYTES {
        return Err(Error::invalid_param(format!("A password has 1 to {MAX_PASSWORD_BYTES} bytes.")));
    }
    Ok(())
}

pub(super) async fn hash(hs: &StoreLayer, password: String) -> Result<String> {
    check_length(&password)?;
    let argon2 = Argon2::from(&hs.config.passwords.0);
    let salt = hs.rt.entropy.bytes::<16>();
    let hash = hs.rt.tasks.blocking(move || argon2.hash_password_with_salt(password.as_bytes(), &salt)).await;
    Ok(hash.ok_or_else(|| Error::invariant("hashing panicked"))?.map_err(Error::invariant)?.to_string())
}

pub(super) async fn matches(hs: &StoreLayer, password: String, hash: String) -> bool {
    let check = move || Argon2::default().verify_password(password.as_bytes(), hash.as_str()).is_ok();
    hs.rt.tasks.blocking(check).await == Some(true)
}
