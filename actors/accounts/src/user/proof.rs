//! Proving that an email address is one's own, by a link that is sent to it.
//!
//! Whoever asks gets the same answer after the same work, whether or not an account has the address. Only the letter says.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ruma::{OwnedUserId, UserId, api::error::ErrorCode};
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result, StoreLayer,
    db::{Snapshot, Txn},
    flow::{self, Flows, Hashed, Running, hashed},
    limits::{Bill, Limiter, address_block},
};

use super::{
    account::{account, store_password},
    browser::Browser,
    identities::{self, email},
    password,
};
use crate::{
    AccountLayer,
    letters::{Asker, Letter, Matter, Purpose, post},
};

const LIFETIME: Duration = Duration::from_secs(3600);
const LINKS: Flows<(Proof, Asker)> = Flows::new("mailed_links", LIFETIME);
/// The validation sessions of apps, by their ID and their client secret.
const SESSIONS: Flows<Session> = Flows::new("validation_sessions", LIFETIME);
/// The proofs that have been used, for as long as a link, a session or a sign-up could still hold one.
const SPENT: Flows<()> = Flows::new("spent_proofs", Duration::from_secs(3 * 3600));
const MAX_ADDRESS_BYTES: usize = 254;
/// In recipients' rates, what one client's address may ask for, and what all may together.
const OF_A_CLIENT: u32 = 4;
const OF_ALL: u32 = 400;

/// What whoever opened a link may do.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    id: Hashed,
    pub address: String,
    pub purpose: Purpose,
    /// For a reset, the account and a mark of its password. So a link ends with that password, and works once.
    pub reset: Option<(OwnedUserId, Hashed)>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    attempt: i64,
    proof: Option<Proof>,
}

pub(crate) struct Rates {
    recipient: Limiter,
    client: Limiter,
    all: Limiter,
}

impl Rates {
    pub fn new(hs: &StoreLayer) -> Self {
        Self {
            recipient: Limiter::new(hs, |rates| rates.emails, "That address has been sent too much mail. "),
            client: Limiter::new(hs, |rates| rates.emails.times(OF_A_CLIENT), "You have asked for too much mail."),
            all: Limiter::new(hs, |rates| rates.emails.times(OF_ALL), "This server is sending too much mail."),
        }
    }

    /// Addresses that differ only after a `+` usually share a mailbox. Resets from our page count apart, and by the exact
    /// address: any of their links serves the owner, so nobody can keep an owner from getting one.
    fn charge(&self, letter: &Letter, from: IpAddr) -> Result<()> {
        let (name, domain) = letter.to.rsplit_once('@').unwrap_or_default();
        let mailbox = match letter.matter {
            Matter::Proof(Purpose::Reset, Asker::Page { .. }) => format!("reset {}", letter.to),
            _ => format!("{}@{domain}", name.split('+').next().unwrap_or_default()),
        };
        Bill::default()
            .and(&self.client, address_block(from))?
            .and(&self.recipient, mailbox)?
            .and(&self.all, "")
            .map(drop)
    }
}

/// An address as it is stored.
pub fn normalised(address: &str) -> Result<String> {
    let address = address.trim().to_lowercase();
    if address.len() > MAX_ADDRESS_BYTES || address.parse::<lettre::Address>().is_err() {
        return Err(Error::invalid_param("That is not an email address. Write one like name@example.org."));
    }
    Ok(address)
}

fn letter(hs: &StoreLayer, address: &str, purpose: Purpose, asker: Asker) -> Result<Letter> {
    if hs.config.email.is_none() {
        return Err(Error::bad_request(
            ErrorCode::ThreepidMediumNotSupported,
            "This server sends no email. Ask its admin.",
        ));
    }
    let (to, domains) = (normalised(address)?, &hs.config.registration.email_domains);
    let is_at = |domain: &String| to.rsplit('@').next().is_some_and(|own| own.eq_ignore_ascii_case(domain));
    match purpose {
        Purpose::SignUp => drop(super::registration::needs(hs)?),
        Purpose::Reset if !hs.config.passwords.enabled => return Err(password::switched_off()),
        _ => {}
    }
    if purpose == Purpose::SignUp && !domains.is_empty() && !domains.iter().any(is_at) {
        let message = format!("Sign up with an address at {}.", domains.join(" or "));
        return Err(Error::refuse(http::StatusCode::FORBIDDEN, ErrorCode::ThreepidDenied, message));
    }
    Ok(Letter { to, since_ms: hs.now_ms(), matter: Matter::Proof(purpose, asker) })
}

/// Has a link sent, for one of our pages.
pub async fn ask(hs: &AccountLayer, address: &str, purpose: Purpose, asker: Asker, from: IpAddr) -> Result<()> {
    let letter = letter(hs, address, purpose, asker)?;
    hs.mail_rates.charge(&letter, from)?;
    let posted = hs.db.write(|txn| {
        post(txn, &letter);
        Ok(())
    });
    posted.await
}

fn session_key(sid: &str, client_secret: &str) -> Hashed {
    hashed(&format!("{sid} {client_secret}"))
}

/// Has a link sent for an app, unless this `attempt` is not new. Gives the ID of its validation session.
pub async fn ask_for_app(
    hs: &Arc<AccountLayer>,
    (address, purpose): (&str, Purpose),
    (client_secret, attempt): (&str, i64),
    from: IpAddr,
) -> Result<String> {
    let sid = hex::encode(&hashed(&format!("{purpose:?} {client_secret} {}", address.trim().to_lowercase()))[..16]);
    let (key, this) = (session_key(&sid, client_secret), hs.clone());
    let letter = letter(hs, address, purpose, Asker::App(key, from.to_string()))?;
    let turn = flow::turn(hs, move |txn, now_ms| {
        let known = SESSIONS.get(txn, now_ms, key)?;
        if known.as_ref().is_none_or(|known| known.value.attempt < attempt) {
            this.mail_rates.charge(&letter, from)?;
            let (since_ms, proof) = known.map_or((now_ms, None), |known| (known.since_ms, known.value.proof));
            SESSIONS.put(txn, key, &Running { since_ms, value: Session { attempt, proof } });
            post(txn, &letter);
        }
        Ok(())
    });
    turn.await.map(|()| sid)
}

/// What a letter tells its reader.
pub(crate) enum Offer {
    Link(String),
    Taken(OwnedUserId),
    NoAccount,
    NoPassword(OwnedUserId),
}

fn password_mark(read: &dyn Snapshot, user: &UserId) -> Result<Option<Hashed>> {
    Ok(account(read, user)?.and_then(|account| account.password_hash).as_deref().map(hashed))
}

pub(crate) async fn offer(hs: &StoreLayer, address: &str, purpose: Purpose, asker: Asker) -> Result<Offer> {
    let owner = identities::address_owner(&hs.reader(), email(address))?;
    let reset = match (purpose, owner) {
        (Purpose::Reset, None) => return Ok(Offer::NoAccount),
        // A password would let someone in whom their organisation has since shut out.
        (Purpose::Reset, Some(user)) => match password_mark(&hs.reader(), &user)? {
            Some(mark) => Some((user, mark)),
            None => return Ok(Offer::NoPassword(user)),
        },
        (_, Some(user)) => return Ok(Offer::Taken(user)),
        (_, None) => None,
    };
    LINKS
        .begin(hs, (Proof { id: hs.rt.entropy.bytes(), address: address.to_owned(), purpose, reset }, asker))
        .await
        .map(Offer::Link)
}

fn spent() -> Error {
    Error::forbidden("This link has expired or has been used. Ask for a new one.")
}

impl Proof {
    fn holds(&self, read: &dyn Snapshot) -> Result<bool> {
        let owner = identities::address_owner(read, email(&self.address))?;
        let Some((user, mark)) = &self.reset else { return Ok(owner.is_none()) };
        Ok(owner.as_ref() == Some(user) && password_mark(read, user)? == Some(*mark))
    }

    /// With `log_out`, every device is removed in the same batch.
    pub async fn reset_password(self, hs: &AccountLayer, new: String, log_out: bool) -> Result<OwnedUserId> {
        let (user, _) = self.reset.clone().ok_or_else(spent)?;
        let hash = password::hash(hs, new).await?;
        let turn = hs.user(&user, move |txn, user| match self.holds(txn)? {
            true => store_password(txn, user, hash, log_out, None),
            false => Err(spent()),
        });
        turn.await.map(|()| user)
    }

    /// Gives `user` the address, once. For a [claiming](identities::claiming) turn.
    pub(super) fn spend(&self, txn: &mut Txn, user: &UserId, since_ms: u64) -> Result<()> {
        identities::take_address(txn, user, &email(&self.address), since_ms)?;
        if SPENT.get(txn, since_ms, self.id)?.is_some() {
            return Err(spent());
        }
        SPENT.put(txn, self.id, &Running { since_ms, value: () });
        Ok(())
    }

    /// `by` is the browser that asks, if one does.
    pub async fn add_address(self, hs: &Arc<AccountLayer>, user: &UserId, by: Option<Browser>) -> Result<()> {
        let now_ms = hs.now_ms();
        let turn = identities::claiming(hs, user, move |txn, user| {
            by.iter().try_for_each(|browser| browser.require_signed_in(txn))?;
            self.spend(txn, user, now_ms)
        });
        turn.await
    }
}

/// What a link stands for, if it still does.
pub fn opened(hs: &StoreLayer, token: &str) -> Result<(Proof, Asker)> {
    let (proof, asker) = LINKS.find(hs, token)?.ok_or_else(spent)?;
    if proof.holds(&hs.reader())? && SPENT.get(&hs.reader(), hs.now_ms(), proof.id)?.is_none() {
        Ok((proof, asker))
    } else {
        Err(spent())
    }
}

/// Gives an app the proof that it waits for.
pub async fn pass_to_app(hs: &StoreLayer, key: Hashed, proof: Proof) -> Result<()> {
    let turn = flow::turn(hs, move |txn, since_ms| {
        let attempt = SESSIONS.get(txn, since_ms, key)?.map_or(0, |known| known.value.attempt);
        SESSIONS.put(txn, key, &Running { since_ms, value: Session { attempt, proof: Some(proof) } });
        Ok(())
    });
    turn.await
}

/// How an app names its validation session.
#[derive(Deserialize)]
pub struct Credentials {
    sid: String,
    client_secret: String,
}

impl Credentials {
    /// `None` until the link has been opened.
    pub fn proof(&self, hs: &StoreLayer, purpose: Purpose) -> Result<Option<Proof>> {
        let session = SESSIONS.get(&hs.reader(), hs.now_ms(), session_key(&self.sid, &self.client_secret))?;
        Ok(session.and_then(|session| session.value.proof).filter(|proof| proof.purpose == purpose))
    }
}

pub(super) async fn sweep(hs: &StoreLayer) -> Result<()> {
    LINKS.sweep(hs).await?;
    SPENT.sweep(hs).await?;
    SESSIONS.sweep(hs).await
}

weft_store::catalog!(LINKS, SESSIONS, SPENT);
