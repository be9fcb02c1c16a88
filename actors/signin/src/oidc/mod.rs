//! OpenID Connect providers, and which account belongs to someone whom one vouches for.
//!
//! A link is a name for the provider, as Synapse gives it, and a subject. Each name is tied for good to the issuer that first
//! used it, so a link is to one issuer whatever the config says later.

mod protocol;

use std::{sync::Arc, time::Duration};

use ruma::OwnedUserId;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::{
    AccountLayer,
    user::{
        Browser, FRESH, account, directory,
        identities::{self, Name},
        newcomer::{Traits, enrol, user_name_from},
        proof,
    },
};
use weft_store::{
    Error, Result, ServerWideWriter, StoreLayer,
    config::Provider,
    db::{Global, Table},
    flow::Flows,
};

pub use self::protocol::Attempt;
use self::protocol::Claims;
use crate::SignInLayer;

const ISSUERS: Table<Global, String, String> = Table::new("provider_issuers");
const WRITER: ServerWideWriter = ServerWideWriter("providers");
/// Those who have yet to choose a user name, or to accept the terms.
pub const NEWCOMERS: Flows<Identity> = Flows::new("newcomers", Duration::from_secs(1800));
const MAX_SUBJECT_BYTES: usize = 255;
const MAX_NAME_CHARS: usize = 256;

/// What a provider says of someone.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The links that stand for them. A new one is the first.
    links: Vec<Name>,
    pub user_name: String,
    /// They showed who they are just now, or the provider does not say when.
    pub is_fresh: bool,
    display_name: Option<String>,
    /// Only a verified one.
    address: Option<String>,
}

/// The provider's name in links.
pub fn link_name(id: &str) -> String {
    if id == "oidc" { id.to_owned() } else { format!("oidc-{id}") }
}

/// The names that stand for the provider's issuer. If its own is another issuer's, the issuer itself is its name.
async fn names_of(hs: &StoreLayer, id: &str, provider: &Provider) -> Result<Vec<String>> {
    let (own, issuer, former) = (link_name(id), provider.issuer.clone(), provider.former_issuer.clone());
    let turn = hs.server_wide.turn(WRITER, move |txn, ()| {
        let (rows, mut names) = (ISSUERS.of(&Global), Vec::new());
        let is_ours = |tied: &String| *tied == issuer || Some(tied) == former.as_ref();
        let first = if rows.get(txn, &own)?.is_none_or(|tied| is_ours(&tied)) { own } else { issuer.clone() };
        let others = rows.all(txn)?.into_iter().filter(|(name, tied)| is_ours(tied) && *name != first);
        for name in [first.clone()].into_iter().chain(others.map(|(name, _)| name)) {
            if rows.get(txn, &name)?.as_ref() != Some(&issuer) {
                rows.put(txn, &name, &issuer);
            }
            names.push(name);
        }
        Ok(names)
    });
    turn.await
}

fn meets(claims: &Claims, name: &str, wanted: &Value) -> bool {
    claims.get(name).is_some_and(|claim| claim == wanted || claim.as_array().is_some_and(|all| all.contains(wanted)))
}

impl Attempt<'_> {
    fn failed(&self, cause: &str) -> Error {
        tracing::warn!(provider = self.id, cause, "can't sign someone in through a provider");
        let name = &self.provider.name;
        Error::unavailable(format!(
            "{name} can't be used just now. Try again in a few minutes. If it goes on, tell this server's admin, whose log says why."
        ))
    }

    /// Where the browser goes. With `afresh`, the provider is asked to make the person sign in again.
    pub async fn begin(&self, hs: &SignInLayer, afresh: bool) -> Result<String> {
        self.first_leg(hs, afresh).await.map_err(|cause| self.failed(&cause))
    }

    /// The caller has checked the state.
    pub async fn finish(&self, hs: &SignInLayer, code: String, issuer: Option<String>) -> Result<Identity> {
        if issuer.is_some_and(|issuer| issuer != self.provider.issuer) {
            return Err(self.failed("the answer names another issuer"));
        }
        let claims = self.second_leg(hs, code).await.map_err(|cause| self.failed(&cause))?;
        if !self.provider.require.iter().all(|(name, wanted)| meets(&claims, name, wanted)) {
            return Err(Error::forbidden(format!(
                "Your account at {} may not use this server. Ask its admin.",
                self.provider.name
            )));
        }
        let text = |name: &str| claims.get(name).and_then(Value::as_str);
        let subject = text("sub").filter(|it| (1..=MAX_SUBJECT_BYTES).contains(&it.len()));
        let subject = subject.ok_or_else(|| self.failed("the subject is empty or too long"))?;
        let is_verified = meets(&claims, "email_verified", &true.into()) || text("email_verified") == Some("true");
        Ok(Identity {
            links: names_of(hs, self.id, self.provider)
                .await?
                .into_iter()
                .map(|name| (name, subject.to_owned()))
                .collect(),
            user_name: user_name_from(text(&self.provider.user_name_claim).unwrap_or_default()),
            is_fresh: claims
                .get("auth_time")
                .and_then(Value::as_f64)
                .is_none_or(|at| (hs.now_ms() / 1000) as f64 - at < FRESH.as_secs_f64()),
            display_name: text("name").map(|name| name.chars().take(MAX_NAME_CHARS).collect()),
            address: text("email").filter(|_| is_verified).and_then(|address| proof::normalised(address).ok()),
        })
    }
}

impl Identity {
    pub fn account(&self, hs: &StoreLayer) -> Result<Option<OwnedUserId>> {
        self.links.iter().find_map(|link| identities::link_owner(&hs.reader(), link.clone()).transpose()).transpose()
    }

    /// Makes their account. The caller has seen to it that they accept any terms.
    pub async fn enrol(self, hs: &Arc<AccountLayer>, name: &str) -> Result<OwnedUserId> {
        let Self { links, display_name, address, .. } = self;
        enrol(
            hs,
            name,
            Traits { link: links.into_iter().next(), display_name, address, accepts_terms: true, proof: None },
        )
        .await
    }

    /// Links them to the account that a browser has signed in to in another way. It may have one link to each provider, so
    /// that none is hidden behind another.
    pub async fn link(self, hs: &Arc<AccountLayer>, browser: Browser) -> Result<()> {
        let user = browser.user.clone();
        let turn = identities::claiming(hs, &user, move |txn, user| {
            browser.require_signed_in(txn)?;
            for link in &self.links {
                if identities::link_owner(txn, link.clone())?.is_some() {
                    return identities::take_link(txn, user, link);
                }
            }
            if identities::links(txn, user)?.iter().any(|(own, _)| self.links.iter().any(|(name, _)| name == own)) {
                return Err(Error::forbidden("Another identity at that provider is connected. Disconnect it first."));
            }
            self.links.first().map_or(Ok(()), |link| identities::take_link(txn, user, link))
        });
        turn.await
    }
}

/// Removes the browser's user's links under a provider's `name`, unless they would have no way left to sign in.
pub async fn unlink(hs: &AccountLayer, browser: Browser, name: String) -> Result<()> {
    let (takes_passwords, has_directory) = (hs.config.passwords.enabled, hs.config.ldap.is_some());
    let mut usable = Vec::from_iter(hs.config.oidc.keys().map(|id| link_name(id)));
    usable.extend(has_directory.then(|| directory::PROVIDER.to_owned()));
    let user = browser.user.clone();
    let turn = hs.user(&user, move |txn, user| {
        browser.require_signed_in(txn)?;
        let (gone, kept): (Vec<_>, Vec<_>) =
            identities::links(txn, user)?.into_iter().partition(|(own, _)| *own == name && name != directory::PROVIDER);
        let has_password = takes_passwords && account(txn, user)?.is_some_and(|account| account.has_password());
        if !has_password && !kept.iter().any(|(own, _)| usable.contains(own)) {
            return Err(Error::forbidden("That is your only way to sign in. Connect another first."));
        }
        gone.iter().for_each(|link| identities::remove_link(txn, user, link));
        Ok(())
    });
    turn.await
}

weft_store::catalog!(ISSUERS, NEWCOMERS);
