//! Identity servers: publishing whose an address is, taking that back, and inviting by address.

mod client;
mod invite;

use ruma::{OwnedServerName, UserId};
use serde::Deserialize;
use serde_json::json;
use weft_accounts::{
    AccountLayer,
    user::identities::{BINDINGS, Name},
};
use weft_store::{Error, Result, duty};

pub use self::invite::{Invitee, invite, look_up};

const MAX_BINDINGS: usize = 100;

/// An address that the user has proved to an identity server, and their token there.
#[derive(Deserialize)]
pub struct Binding {
    client_secret: String,
    id_access_token: String,
    id_server: String,
    sid: String,
}

pub async fn bind(hs: &AccountLayer, user: &UserId, binding: Binding) -> Result<()> {
    #[derive(Deserialize)]
    struct Bound {
        medium: String,
        address: String,
    }
    let server = client::trusted(hs, &binding.id_server)?;
    if BINDINGS.of(user).all(&hs.reader())?.len() >= MAX_BINDINGS {
        return Err(Error::forbidden(format!("An account may have {MAX_BINDINGS} addresses bound. Unbind one first.")));
    }
    let body = json!({"sid": binding.sid, "client_secret": binding.client_secret, "mxid": user});
    let Bound { medium, address } = client::as_user(hs, (&server, &binding.id_access_token), "3pid/bind", body).await?;
    let turn = hs.user(user, move |txn, user| {
        BINDINGS.of(user).put(txn, ((medium, address), server), &());
        Ok(())
    });
    turn.await
}

/// Gives false if the identity server can't unbind.
async fn unbind_at(hs: &AccountLayer, user: &UserId, name: Name, server: OwnedServerName) -> Result<bool> {
    let body = json!({"mxid": user, "threepid": {"medium": name.0, "address": name.1}});
    let is_unbound = match client::as_server(hs, &server, "3pid/unbind", body).await {
        Err(error) if error.peer_refusal().is_some_and(|it| matches!(it.status.as_u16(), 400 | 404 | 501)) => false,
        outcome => outcome.map(|()| true)?,
    };
    let turn = hs.user(user, move |txn, user| {
        BINDINGS.of(user).delete(txn, (name, server));
        Ok(is_unbound)
    });
    turn.await
}

/// Unbinds an address at `server`, or else wherever this server has bound it. Says whether it is surely unbound.
pub async fn unbind(hs: &AccountLayer, user: &UserId, name: &Name, server: Option<&str>) -> Result<bool> {
    let mut servers = Vec::from_iter(BINDINGS.of(user).within(name).all(&hs.reader())?.into_iter().map(|(it, ())| it));
    if let Some(server) = server {
        servers.retain(|known| known == server);
        servers.extend(client::trusted(hs, server).ok().filter(|_| servers.is_empty()));
    }
    let mut is_unbound = !servers.is_empty();
    for server in servers {
        is_unbound &= unbind_at(hs, user, name.clone(), server).await?;
    }
    Ok(is_unbound)
}

/// Unbinds all addresses of a closed account. Says whether they are surely unbound.
pub async fn unbind_all(hs: &AccountLayer, user: &UserId) -> Result<bool> {
    let mut outcomes = Vec::new();
    for ((name, server), ()) in BINDINGS.of(user).all(&hs.reader())? {
        outcomes.push(unbind_at(hs, user, name, server).await);
    }
    let is_unbound = outcomes.iter().all(|outcome| matches!(outcome, Ok(true)));
    duty::all_of(outcomes.into_iter().map(|outcome| outcome.map(drop))).map(|()| is_unbound)
}
