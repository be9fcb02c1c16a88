//! Registration tokens. They are stored as they are, because an admin lists them.

use ruma::{OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    AdminOn, Error, Result, ServerWideWriter, StoreLayer,
    db::{Global, Snapshot, Table},
    duty::{Duty, Ticket},
};

use crate::{AccountLayer, records::account};

const TOKENS: Table<Global, String, RegistrationToken> = Table::new("registration_tokens");
/// Imported tokens that Synapse did not take, since its registration was closed. Each works once an admin has changed it.
const DORMANT: Table<Global, String, ()> = Table::new("dormant_registration_tokens");
/// Set once the first-run token has made its account.
const FOUNDED: Table<Global, (), ()> = Table::new("founded");
const WRITER: ServerWideWriter = ServerWideWriter("registration");
const MAX_TOKEN_BYTES: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub struct RegistrationToken {
    pub uses_allowed: Option<u64>,
    pub expires_ms: Option<u64>,
    pub completed: u64,
    /// The users whose accounts are being made with it. Each holds a use.
    pub pending: Vec<OwnedUserId>,
    /// Whether it makes an admin, as only the first-run token does.
    first_run: bool,
}

impl RegistrationToken {
    pub fn is_live(&self, now_ms: u64, held: usize) -> bool {
        self.expires_ms.is_none_or(|expiry| now_ms < expiry)
            && self.uses_allowed.is_none_or(|allowed| self.completed + (held as u64) < allowed)
    }
}

/// A new one-use token for the first account, which is an admin, unless that account exists.
pub async fn first_run_token(hs: &StoreLayer) -> Result<Option<String>> {
    let name = hs.rt.entropy.token(24);
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        if FOUNDED.of(&Global).get(txn, ())?.is_some() {
            return Ok(None);
        }
        for (old, _) in TOKENS.of(&Global).all(txn)?.into_iter().filter(|(_, token)| token.first_run) {
            TOKENS.of(&Global).delete(txn, old);
        }
        let token = RegistrationToken { uses_allowed: Some(1), first_run: true, ..Default::default() };
        TOKENS.of(&Global).put(txn, &name, &token);
        Ok(Some(name))
    });
    turn.await
}

pub fn import(
    txn: &mut weft_store::db::Txn,
    name: &str,
    uses_allowed: Option<u64>,
    expires_ms: Option<u64>,
    completed: u64,
) {
    TOKENS.of(&Global).put(txn, name, &RegistrationToken { uses_allowed, expires_ms, completed, ..Default::default() });
}

pub fn make_dormant(txn: &mut weft_store::db::Txn, name: &str) {
    DORMANT.of(&Global).put(txn, name, &());
}

fn unless_dormant(read: &dyn Snapshot, name: &str) -> Result<Option<RegistrationToken>> {
    if DORMANT.of(&Global).get(read, name)?.is_some() { Ok(None) } else { TOKENS.of(&Global).get(read, name) }
}

fn unknown() -> Error {
    Error::not_found("There is no such token.")
}

/// What an admin may do with registration tokens.
pub struct TokenAdmin(pub AdminOn<AccountLayer>);

impl TokenAdmin {
    pub fn tokens(&self) -> Result<Vec<(String, RegistrationToken)>> {
        TOKENS.of(&Global).all(&self.0.hs.reader())
    }

    pub fn token(&self, name: &str) -> Result<RegistrationToken> {
        TOKENS.of(&Global).get(&self.0.hs.reader(), name)?.ok_or_else(unknown)
    }

    /// Makes a token, which is `length` random characters unless it has a `name`.
    pub async fn create_token(
        &self,
        name: Option<String>,
        length: usize,
        uses_allowed: Option<u64>,
        expires_ms: Option<u64>,
    ) -> Result<String> {
        tracing::info!(admin = %self.0.user(), "an admin makes a registration token");
        let name = name.unwrap_or_else(|| self.0.hs.rt.entropy.token(length.min(MAX_TOKEN_BYTES + 1)));
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._~-".contains(&byte);
        // `new` is the path that makes a token, so a token of that name could not be looked up or deleted.
        if name.is_empty() || name.len() > MAX_TOKEN_BYTES || !name.bytes().all(allowed) || name == "new" {
            return Err(Error::invalid_param(format!(
                "A registration token has 1 to {MAX_TOKEN_BYTES} of A-Z, a-z, 0-9 and ._~-, and is not `new`."
            )));
        }
        let turn = self.0.hs.server_wide.turn(WRITER, move |txn, ()| {
            if TOKENS.of(&Global).get(txn, &name)?.is_some() {
                return Err(Error::invalid_param("That token exists already."));
            }
            TOKENS.of(&Global).put(txn, &name, &RegistrationToken { uses_allowed, expires_ms, ..Default::default() });
            Ok(name)
        });
        turn.await
    }

    pub async fn change_token(
        &self,
        name: String,
        change: impl FnOnce(&mut RegistrationToken) + Send + 'static,
    ) -> Result<()> {
        tracing::info!(admin = %self.0.user(), "an admin changes a registration token");
        let turn = self.0.hs.server_wide.turn(WRITER, move |txn, ()| {
            let mut token = TOKENS.of(&Global).get(txn, &name)?.ok_or_else(unknown)?;
            change(&mut token);
            DORMANT.of(&Global).delete(txn, &name);
            TOKENS.of(&Global).put(txn, &name, &token);
            Ok(())
        });
        turn.await
    }

    pub async fn delete_token(&self, name: String) -> Result<()> {
        tracing::info!(admin = %self.0.user(), "an admin deletes a registration token");
        let turn = self.0.hs.server_wide.turn(WRITER, move |txn, ()| {
            TOKENS.of(&Global).get(txn, &name)?.ok_or_else(unknown)?;
            TOKENS.of(&Global).delete(txn, &name);
            DORMANT.of(&Global).delete(txn, &name);
            Ok(())
        });
        turn.await
    }
}

/// Whether registration by token is on offer.
pub(super) fn any_token(read: &dyn Snapshot) -> Result<bool> {
    Ok(TOKENS.of(&Global).first(read, ..)?.is_some())
}

pub(super) fn is_valid_token(hs: &StoreLayer, name: &str) -> Result<bool> {
    Ok(unless_dormant(&hs.reader(), name)?.is_some_and(|token| token.is_live(hs.now_ms(), 0)))
}

/// Holds one use for `user`, and says whether it makes an admin. `None` if there is none left.
pub(super) async fn reserve(hs: &StoreLayer, ticket: &Ticket, name: String, user: &UserId) -> Result<Option<bool>> {
    let (user, now_ms, ticket) = (user.to_owned(), hs.now_ms(), ticket.clone());
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        let Some(mut token) = unless_dormant(txn, &name)? else { return Ok(None) };
        token.pending.retain(|other| *other != user);
        if !token.is_live(now_ms, token.pending.len()) {
            return Ok(None);
        }
        token.pending.push(user.clone());
        TOKENS.of(&Global).put(txn, &name, &token);
        ticket.owe(txn, Duty::SettleToken { token: name, user });
        Ok(Some(token.first_run))
    });
    turn.await
}

/// Spends the use that `user` holds if their account was `made`, and otherwise gives it back.
pub(super) async fn settle(hs: &StoreLayer, ticket: &Ticket, name: String, user: &UserId, made: bool) -> Result<()> {
    let (user, ticket) = (user.to_owned(), ticket.clone());
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        ticket.settle(txn);
        let Some(mut token) = TOKENS.of(&Global).get(txn, &name)? else { return Ok(()) };
        token.pending.retain(|other| *other != user);
        token.completed += u64::from(made);
        if made && token.first_run {
            TOKENS.of(&Global).delete(txn, &name);
            FOUNDED.of(&Global).put(txn, (), &());
        } else {
            TOKENS.of(&Global).put(txn, &name, &token);
        }
        Ok(())
    });
    turn.await
}

/// Settles the use that a registration held when it was cut short.
pub async fn resume(hs: &StoreLayer, ticket: &Ticket, name: String, user: &UserId) -> Result<()> {
    let made = account(&hs.reader(), user)?.is_some_and(|account| !account.guest);
    settle(hs, ticket, name, user, made).await
}

weft_store::catalog!(TOKENS, DORMANT, FOUNDED);
