//! The one gate for clients' requests: whose token this is, and whether their account may make this request.

use std::{net::IpAddr, sync::Arc};

use http::StatusCode;
use ruma::{OwnedUserId, api::error::ErrorCode};
use weft_room::Viewer;
use weft_store::{
    Error, Result,
    cluster::{Errand, SeenDevice},
    db::Global,
};

use super::{
    account::{ACCOUNT, Account, suspended},
    device::{Seen, device, note_seen},
    session::{ACCESS, Access, note_first_use, token_hash, unknown_token},
};
use crate::AccountLayer;

const MAX_AGENT_CHARS: usize = 255;

/// The restricted accounts that may call a route, beside ordinary ones. By default, none may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Callers {
    pub guests: bool,
    pub suspended: bool,
    pub locked: bool,
    /// Ordinary accounts are refused too.
    pub only_admins: bool,
}

impl Callers {
    /// Opens a route to suspended users. It suits routes that reach nobody else, and those that send events: there the
    /// room decides, because a suspended user may still redact their own events.
    pub const SUSPENDED: Self = Self { guests: false, suspended: true, locked: false, only_admins: false };
    /// For the routes that the spec opens to guests, and those that any client needs in order to start.
    pub const GUESTS: Self = Self { guests: true, suspended: false, locked: false, only_admins: false };
    pub const GUESTS_AND_SUSPENDED: Self = Self { guests: true, suspended: true, locked: false, only_admins: false };
    pub const ADMINS: Self = Self { guests: false, suspended: false, locked: false, only_admins: true };
    /// For logging out.
    pub const ALL: Self = Self { guests: true, suspended: true, locked: true, only_admins: false };
}

/// What the gate needs to know of a request.
pub struct Attempt<'a> {
    pub callers: Callers,
    pub ip: Option<IpAddr>,
    pub agent: Option<&'a str>,
}

#[expect(clippy::disallowed_methods, reason = "the token was just checked")]
pub async fn authenticate(hs: &Arc<AccountLayer>, token: &str, attempt: Attempt<'_>) -> Result<Viewer> {
    let (text, token, reader, now_ms) = (token, token_hash(token), hs.reader(), hs.now_ms());
    let access = ACCESS.of(&Global).get(&reader, token)?;
    let access = if access.is_some() { access } else { super::macaroon::guest(&reader, text)? };
    let Access { user, device: id, expires_ms, unused } =
        access.ok_or_else(|| unknown_token("The access token is not known.", false))?;
    if expires_ms.is_some_and(|expiry| expiry <= now_ms) {
        return Err(unknown_token("The access token has expired.", true));
    }
    admit(&ACCOUNT.of(&user).require(&reader, ())?, attempt.callers)?;
    if attempt.callers.only_admins {
        super::delegation::Delegation::require_admin_scope(&reader, &user, &id)?;
    }
    if let Some(leader) = hs.leader.get().filter(|_| unused) {
        let agent = attempt.agent.map(str::to_owned);
        leader.run(Errand::Authenticate { token: text.to_owned(), ip: attempt.ip, agent }).await?;
        return Ok(Viewer::new(user, id));
    }
    if device(&reader, &user, &id)?.is_some_and(|device| device.is_unseen(now_ms)) {
        let agent = attempt.agent.map(|agent| agent.chars().take(MAX_AGENT_CHARS).collect());
        record_seen(hs, SeenDevice { user: user.clone(), device: id.clone(), ip: attempt.ip, agent });
    }
    if unused {
        hs.user(&user, move |txn, _| note_first_use(txn, token)).await?;
    }
    Ok(Viewer::new(user, id))
}

/// Writes a device's "last seen" in the background, so that its request neither waits for that write nor fails with it.
pub fn record_seen(hs: &Arc<AccountLayer>, seen: SeenDevice) {
    if let Some(leader) = hs.leader.get() {
        return leader.seen(seen);
    }
    let (SeenDevice { user, device, ip, agent }, this) = (seen, hs.clone());
    let seen = Seen { at_ms: hs.now_ms(), ip: ip.map(|ip| ip.to_string()), agent };
    hs.rt.tasks.spawn(async move {
        if let Err(error) = this.user(&user, move |txn, user| note_seen(txn, user, &device, seen)).await {
            this.metrics.note(&error);
        }
    });
}

/// Whose token this is. It does not look at the account, so it must decide nothing about what a request may see or do.
pub fn likely_owner(hs: &AccountLayer, token: &str) -> Option<OwnedUserId> {
    let Access { user, expires_ms, .. } = ACCESS.of(&Global).get(&hs.reader(), token_hash(token)).ok()??;
    expires_ms.is_none_or(|expiry| expiry > hs.now_ms()).then_some(user)
}

pub fn admit(account: &Account, callers: Callers) -> Result<()> {
    if !callers.locked {
        account.check_unlocked()?;
    }
    if account.guest && !callers.guests {
        return Err(closed_to_guests("Guests may not do that."));
    }
    if account.suspended && !callers.suspended {
        return Err(suspended());
    }
    if callers.only_admins && !account.admin {
        return Err(Error::forbidden("Only an admin of this server may do that."));
    }
    Ok(())
}

pub fn closed_to_guests(message: &str) -> Error {
    Error::refuse(StatusCode::FORBIDDEN, ErrorCode::GuestAccessForbidden, message)
}
