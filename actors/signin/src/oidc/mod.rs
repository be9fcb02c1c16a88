//! OpenID Connect providers, and which account belongs to someone whom one vouches for.
//!
//! A link is a name for the provider, as Synapse gives it, and a subject. Each name is tied for good to the issuer that first
//! used it, so a link is to one issuer whatever the config says later.

mod protocol;

use std::{sync::Arc, time::Duration};

use ruma::{OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::{
    AccountLayer,
    user::{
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
        enrol(hs, name, Traits { link: links.into_iter().next(), display_name, address, accepts_terms: true }).await
    }

    /// Links them to an account that they have signed in to in another way.
    pub async fn link(self, hs: &Arc<AccountLayer>, user: &UserId) -> Result<()> {
        let turn = identities::claiming(hs, user, move |txn, user| {
            let known =
                self.links.iter().find(|link| matches!(identities::link_owner(txn, (*link).clone()), Ok(Some(_))));
            known.or(self.links.first()).map_or(Ok(()), |link| identities::take_link(txn, user, link))
        });
        turn.await
    }
}

weft_store::catalog!(ISSUERS, NEWCOMERS);
