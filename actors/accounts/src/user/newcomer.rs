//! Making a person's account in one batch, with all that they have proved and accepted.

use std::sync::Arc;

use ruma::{OwnedUserId, UserId};
use weft_store::{
    Error, Result,
    db::{Snapshot, Table, Txn},
    duty::Ticket,
};

use super::{
    account::{Account, Kind, available, has_first_rooms, insert},
    identities::{self, Name, email},
    interactive::Stage,
    password,
    proof::Proof,
    registration,
    registration_token::{is_valid_token, reserve, settle},
};
use crate::{AccountLayer, profile};

/// The documents that a user accepted when they signed up: each one's version, by its URL.
const ACCEPTED: Table<UserId, String, String> = Table::new("accepted_terms");

#[derive(Default)]
pub struct Traits {
    pub proof: Option<Proof>,
    /// An email address that a provider or the directory says is theirs.
    pub address: Option<String>,
    pub link: Option<Name>,
    pub display_name: Option<String>,
    pub accepts_terms: bool,
}

impl Traits {
    fn store(self, txn: &mut Txn, user: &UserId, terms: Vec<(String, String)>, now_ms: u64) -> Result<()> {
        self.link.iter().try_for_each(|link| identities::take_link(txn, user, link))?;
        self.proof.iter().try_for_each(|proof| proof.spend(txn, user, now_ms))?;
        // A provider's word for an address that another account has must not keep its owner out.
        if let Some(name) = self.address.as_deref().map(email)
            && identities::address_owner(txn, name.clone())?.is_none()
        {
            identities::take_address(txn, user, &name, now_ms)?;
        }
        if let Some(name) =
            self.display_name.map(Into::into).filter(|name| profile::check("displayname", Some(name)).is_ok())
        {
            profile::import(txn, user, [("displayname".to_owned(), name)].into_iter().collect());
        }
        terms.iter().filter(|_| self.accepts_terms).for_each(|(url, version)| ACCEPTED.of(user).put(txn, url, version));
        Ok(())
    }
}

pub fn accepted_terms(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(String, String)>> {
    ACCEPTED.of(user).all(read)
}

/// The nearest thing to a name from elsewhere that a user name may be. Of an address, it keeps what comes before the `@`.
pub fn user_name_from(name: &str) -> String {
    let fit =
        |it: char| if it.is_ascii_alphanumeric() || "._=-/+".contains(it) { it.to_ascii_lowercase() } else { '_' };
    name.trim().chars().take_while(|it| *it != '@').map(fit).take(100).collect()
}

/// Stores the account, and spends a use of `token` on it. Gives false if the token has none left.
pub(super) async fn create(
    hs: &Arc<AccountLayer>,
    (user, kind): (&OwnedUserId, Kind),
    password_hash: Option<String>,
    token: Option<String>,
    traits: Traits,
) -> Result<bool> {
    let (created_ms, kind) = (hs.now_ms(), (kind, has_first_rooms(hs)));
    let terms = Vec::from_iter(hs.config.registration.terms.iter().map(|it| (it.url.to_string(), it.version.clone())));
    let claims = traits.proof.is_some() || traits.link.is_some();
    let store = async move |admin| {
        let decide = move |txn: &mut Txn, user: &UserId| {
            insert(txn, user, kind, Account { password_hash, admin, created_ms, ..Account::default() })?;
            traits.store(txn, user, terms, created_ms)
        };
        if claims { identities::claiming(hs, user, decide).await } else { hs.user(user, decide).await }
    };
    let Some(token) = token else { return store(false).await.map(|()| true) };
    let ticket = Ticket::new(hs).await;
    let Some(admin) = reserve(hs, &ticket, token.clone(), user).await? else { return Ok(false) };
    let outcome = store(admin).await;
    settle(hs, &ticket, token, user, outcome.is_ok()).await?;
    outcome.map(|()| true)
}

/// Makes the account of someone whom a provider or the directory vouches for. It has no password.
pub async fn enrol(hs: &Arc<AccountLayer>, name: &str, traits: Traits) -> Result<OwnedUserId> {
    let user = available(hs, name)?;
    create(hs, (&user, Kind::Full), None, None, traits).await.map(|_| user)
}

/// Makes an account from one form, which must meet all that registration asks for.
pub async fn sign_up(
    hs: &Arc<AccountLayer>,
    name: &str,
    password: String,
    token: &str,
    traits: Traits,
) -> Result<OwnedUserId> {
    let (needs, no_token) = (registration::needs(hs)?, || {
        Error::forbidden("The registration token is not valid. Ask the server's admin for one.")
    });
    let token = needs.contains(&Stage::RegistrationToken).then(|| token.trim().to_owned());
    if token.as_ref().map(|token| is_valid_token(hs, token)).transpose()? == Some(false) {
        return Err(no_token());
    }
    if needs.contains(&Stage::Terms) && !traits.accepts_terms {
        return Err(Error::forbidden("To make an account, accept the terms."));
    }
    if hs.config.registration.require_email && traits.proof.is_none() {
        return Err(Error::forbidden("Sign up through the link that is sent to your email address."));
    }
    let user = available(hs, name)?;
    let (this, hash) = (hs.clone(), password::hash(hs, password).await?);
    let made = hs.rt.tasks.detached(async move {
        create(&this, (&user, Kind::Full), Some(hash), token, traits).await?.then_some(user).ok_or_else(no_token)
    });
    made.await.ok_or_else(|| Error::invariant("a registration panicked"))?
}

weft_store::catalog!(ACCEPTED);
