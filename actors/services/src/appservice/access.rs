//! What a service may do through the client API, and what its namespaces keep others from doing.

use std::sync::Arc;

use ruma::{OwnedDeviceId, OwnedUserId, RoomAliasId, RoomId, UserId, api::error::ErrorCode};
use serde::Deserialize;
use weft_accounts::{
    AccountLayer,
    user::{self, Attempt, Kind, NewAccount},
};
use weft_room::{Roster, Viewer};
use weft_store::{
    Error, Result, StoreLayer,
    config::{Config, services::Service},
};

use super::Bridges;
use crate::ServiceLayer;

/// The query parameters by which a service says whom it acts as.
#[derive(Deserialize)]
pub struct Assertion {
    user_id: Option<OwnedUserId>,
    device_id: Option<OwnedDeviceId>,
    #[serde(rename = "org.matrix.msc3202.device_id")]
    unstable_device_id: Option<OwnedDeviceId>,
}

fn exclusive(message: String) -> Error {
    Error::bad_request(ErrorCode::Exclusive, message)
}

fn outside(name: &str) -> Error {
    exclusive(format!("{name} is outside this application service's namespaces."))
}

fn reserved(name: &str) -> Error {
    exclusive(format!("{name} is reserved by an application service."))
}

fn unregistered(user: &UserId) -> Error {
    Error::forbidden(format!("The application service has not registered {user}."))
}

#[expect(clippy::disallowed_methods, reason = "the token was just checked")]
pub fn act_as(
    hs: &ServiceLayer,
    service: &Arc<Service>,
    assertion: Assertion,
    attempt: &Attempt<'_>,
) -> Result<Viewer> {
    Bridges::heard_from(hs, service);
    let user = assertion.user_id.unwrap_or_else(|| service.sender.clone());
    if !service.has_user(&user) {
        return Err(Error::forbidden(format!("The application service may not act as {user}.")));
    }
    user::admit(&user::active_account(&hs.reader(), &user)?.ok_or_else(|| unregistered(&user))?, attempt.callers)?;
    let device = match assertion.device_id.or(assertion.unstable_device_id) {
        Some(id) if user::device(&hs.reader(), &user, &id)?.is_some() => id,
        Some(id) => return Err(Error::bad_request(ErrorCode::UnknownDevice, format!("{user} has no device {id}."))),
        // Transaction IDs are kept by device, so each service gets a scope of its own.
        None => format!("{}{}", weft_room::NO_DEVICE, service.id).into(),
    };
    Ok(Viewer::new(user, device).through(service))
}

/// A service's view of a room that the user it acts as is not in, through another of its users who is.
#[expect(clippy::disallowed_methods, reason = "the token was just checked")]
pub fn stand_in(hs: &StoreLayer, viewer: Viewer, room: &RoomId) -> Result<Viewer> {
    let Some(service) = &viewer.service else { return Ok(viewer) };
    let member = Roster(&hs.reader()).members_on(room, hs.name())?.into_iter().find(|user| service.has_user(user));
    Ok(Viewer::new(member.unwrap_or_else(|| viewer.user.clone()), viewer.device.clone()).through(service))
}

/// Makes an account with no password.
pub async fn register(hs: &AccountLayer, service: &Service, name: Option<&str>) -> Result<OwnedUserId> {
    let name = name.ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, "Give a `username`."))?;
    // Bridges carry other networks' names over as they are, capitals included.
    let user = UserId::parse(format!("@{name}:{}", hs.name())).ok();
    let user = user.filter(|user| user.validate_historical().is_ok() && user.localpart() == name);
    let user = user.ok_or_else(|| Error::bad_request(ErrorCode::InvalidUsername, "That is not a valid user name."))?;
    if !service.has_user(&user) {
        return Err(outside(user.as_str()));
    }
    if user != service.sender
        && hs.config.services.iter().any(|other| other.id != service.id && other.reserves_user(&user))
    {
        return Err(reserved(user.as_str()));
    }
    user::create_account(hs, NewAccount { user: user.clone(), password: None, admin: false, kind: Kind::Service })
        .await?;
    Ok(user)
}

/// The user that `name`, a local part or a whole ID, stands for, if the service may log in as them.
pub fn user_to_log_in(hs: &StoreLayer, service: &Service, name: &str) -> Result<OwnedUserId> {
    let user = UserId::parse_with_server_name(name, hs.name()).map_err(Error::invalid_param)?;
    if !service.has_user(&user) {
        return Err(outside(user.as_str()));
    }
    if user::exists(&hs.reader(), &user)? { Ok(user) } else { Err(unregistered(&user)) }
}

/// Refuses to let `viewer` make or delete an alias that the namespaces put out of their reach. Says whether the alias
/// belongs to their service.
pub(crate) fn check_alias(config: &Config, viewer: &Viewer, alias: &RoomAliasId) -> Result<bool> {
    let own = viewer.service.as_ref().map(|service| &service.id);
    if config.services.iter().any(|other| Some(&other.id) != own && other.reserves_alias(alias)) {
        return Err(reserved(alias.as_str()));
    }
    match &viewer.service {
        Some(service) if !service.has_alias(alias) => Err(outside(alias.as_str())),
        service => Ok(service.is_some()),
    }
}
