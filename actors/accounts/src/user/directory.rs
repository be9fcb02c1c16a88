//! People in an LDAP directory. Each is linked to an account by their entry's ID, when they first sign in.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedUserId, UserId};
use weft_runtime::{Person, Sought};
use weft_store::{Error, Result, StoreLayer, db::Snapshot};

use super::{
    account::{account, available},
    credentials::named_user,
    identities,
    newcomer::{Traits, enrol, user_name_from},
};
use crate::AccountLayer;

/// The provider in the links to a directory's entries.
pub const PROVIDER: &str = "ldap";
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn id_of(read: &dyn Snapshot, user: &UserId) -> Result<Option<String>> {
    Ok(identities::links(read, user)?.into_iter().find(|(provider, _)| provider == PROVIDER).map(|(_, id)| id))
}

pub(super) async fn check(hs: &StoreLayer, sought: Sought, password: &str) -> Result<Option<Person>> {
    let Some(settings) = &hs.config.ldap else { return Ok(None) };
    let answer = hs.rt.clock.timeout(PATIENCE, hs.rt.network.check_password(settings, &sought, password)).await;
    answer.map_err(std::io::Error::other).flatten().map_err(|cause| {
        tracing::warn!(url = %settings.url, %cause, "can't use the LDAP directory");
        Error::unavailable("The directory that checks passwords can't be asked just now. Try again in a few minutes.")
    })
}

pub(super) async fn account_of(hs: &Arc<AccountLayer>, person: Person) -> Result<OwnedUserId> {
    let (link, name) = ((PROVIDER.to_owned(), person.id), user_name_from(&person.user_name));
    if let Some(user) = identities::link_owner(&hs.reader(), link.clone())? {
        return Ok(user);
    }
    if available(hs, &name).is_ok() {
        let address = person.email.and_then(|address| super::proof::normalised(&address).ok());
        let traits = Traits { link: Some(link), address, display_name: person.display_name, ..Traits::default() };
        return enrol(hs, &name, traits).await;
    }
    let taken =
        move || Error::forbidden("Another account has your user name. Ask the server's admin to link you to one.");
    tracing::info!(name = person.user_name, id = link.1, "someone in the LDAP directory has the name of an account");
    let adopts = hs.config.ldap.as_ref().is_some_and(|settings| settings.adopt_accounts);
    let user = named_user(hs, &person.user_name)?.filter(|user| adopts && hs.is_local(user)).ok_or_else(taken)?;
    let turn = identities::claiming(hs, &user, move |txn, user| {
        let account = account(txn, user)?.filter(|it| it.password_hash.is_none() && !(it.bridged || it.guest));
        if account.is_none() || !identities::links(txn, user)?.is_empty() {
            return Err(taken());
        }
        identities::take_link(txn, user, &link)
    });
    turn.await.map(|()| user)
}
