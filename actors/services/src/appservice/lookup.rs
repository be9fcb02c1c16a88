//! Questions to services: about users and aliases that don't exist yet, and about the networks that they bridge.

use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use ruma::{RoomAliasId, UserId, api::error::ErrorCode};
use serde_json::{Map, Value};
use weft_accounts::user;
use weft_store::{Error, Result, config::services::Service};

use super::client::{Call, accepted};
use crate::ServiceLayer;

const ALIAS_ATTEMPTS: usize = 3;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);
/// The deadline for a question whose client request can go on without the answer.
const SHORT_WAIT: Duration = Duration::from_secs(10);

/// `None` if the service says that there is no such thing.
async fn ask(hs: &ServiceLayer, service: &Service, call: Call<'_>) -> Result<Option<Value>> {
    let _permit = hs.bridges.questions.try_acquire().map_err(|_| Error::busy("Too many look-ups are waiting."))?;
    let response = call.send(hs, service).await?;
    if response.status() == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    Ok(Some(serde_json::from_slice(&accepted(response)?).unwrap_or_default()))
}

/// As [`ask`], but a service that fails or is slow has no answer.
async fn ask_briefly(hs: &ServiceLayer, service: &Service, call: Call<'_>) -> Option<Value> {
    let answer = hs.rt.clock.timeout(SHORT_WAIT, ask(hs, service, call)).await.map_err(|late| late.to_string());
    let answer = answer.and_then(|answer| answer.map_err(|error| error.to_string()));
    answer.inspect_err(|error| tracing::info!(service = service.id, error, "a look-up failed")).ok()?
}

/// Lets the services that have `user` in their namespaces make the account, if there is none.
pub(crate) async fn find_user(hs: &ServiceLayer, user: &UserId) -> Result<()> {
    for service in hs.config.services.listening().filter(|service| service.has_user(user)) {
        if !user::exists(&hs.reader(), user)? {
            ask_briefly(hs, &service, Call::get(&["users", user.as_str()], &[])).await;
        }
    }
    Ok(())
}

/// Lets the services that have `alias` in their namespaces make it.
pub(crate) async fn find_alias(hs: &ServiceLayer, alias: &RoomAliasId) -> Result<()> {
    let mut outcome = Ok(());
    for service in hs.config.services.listening().filter(|service| service.has_alias(alias)) {
        for attempt in 1..=ALIAS_ATTEMPTS {
            match ask(hs, &service, Call::get(&["rooms", alias.as_str()], &[])).await {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => break,
                Err(_) if attempt < ALIAS_ATTEMPTS => hs.rt.clock.sleep(BETWEEN_ATTEMPTS).await,
                Err(error) => {
                    tracing::info!(service = service.id, %error, "a look-up failed");
                    let message = format!("The application service for {alias} does not answer.");
                    outcome = Err(Error::refuse(StatusCode::REQUEST_TIMEOUT, ErrorCode::Unknown, message));
                }
            }
        }
    }
    outcome
}

/// The name of a service's network among those of all services.
pub(crate) fn instance_id(service: &str, network: &str) -> String {
    format!("{service}|{network}")
}

/// What the services say of each of their protocols, or of one. Where several have a protocol, their instances add up.
pub async fn protocols(hs: &ServiceLayer, only: Option<&str>) -> Map<String, Value> {
    let (services, mut asking) = (Vec::from_iter(hs.config.services.listening()), Vec::new());
    for service in &services {
        for name in service.protocols.iter().filter(|name| only.is_none_or(|only| only == *name)) {
            asking.push(async move {
                (service, name, ask_briefly(hs, service, Call::get(&["thirdparty", "protocol", name], &[])).await)
            });
        }
    }
    let mut all = Map::new();
    for (service, name, answer) in join_all(asking).await {
        let Some(Value::Object(mut protocol)) = answer else { continue };
        let Some(Value::Array(mut instances)) = protocol.insert("instances".to_owned(), Value::Array(Vec::new()))
        else {
            continue;
        };
        for instance in &mut instances {
            if let Some(id) = instance["network_id"].as_str().map(|network| instance_id(&service.id, network)) {
                instance["instance_id"] = id.into();
            }
        }
        if let Value::Array(known) = &mut all.entry(name).or_insert(protocol.into())["instances"] {
            known.extend(instances);
        }
    }
    all
}

#[derive(Clone, Copy)]
pub enum Entity {
    Location,
    User,
}

/// What the services of `protocol`, or of any, find for `query`.
pub async fn search(
    hs: &ServiceLayer,
    entity: Entity,
    protocol: Option<&str>,
    mut query: Vec<(String, String)>,
) -> Vec<Value> {
    let (segment, id) = match entity {
        Entity::Location => ("location", "alias"),
        Entity::User => ("user", "userid"),
    };
    query.retain(|(name, _)| name != "access_token");
    let path: Vec<&str> = ["thirdparty", segment].into_iter().chain(protocol).collect();
    let (services, mut asking) = (Vec::from_iter(hs.config.services.listening()), Vec::new());
    for service in &services {
        if service.protocols.iter().any(|name| protocol.is_none_or(|protocol| protocol == name)) {
            asking.push(ask_briefly(hs, service, Call::get(&path, &query)));
        }
    }
    let answers = join_all(asking).await;
    let found = answers.iter().flatten().filter_map(Value::as_array).flatten();
    found
        .filter(|one| one[id].is_string() && one["protocol"].is_string() && one["fields"].is_object())
        .cloned()
        .collect()
}
