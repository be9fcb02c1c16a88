//! What only application services may ask, and the look-ups that clients make through them.

use std::sync::Arc;

use ruma::api::client::{
    appservice::{request_ping::v1 as ping, set_room_visibility::v3 as visibility},
    room::Visibility,
    thirdparty::{
        get_location_for_protocol::v3 as locations, get_location_for_room_alias::v3 as locations_of_alias,
        get_protocol::v3 as protocol, get_protocols::v3 as protocols, get_user_for_protocol::v3 as users,
        get_user_for_user_id::v3 as users_of_id,
    },
};
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::appservice::{self, Entity};
use weft_store::{Error, Result, config::services::Service};

use crate::http::{Class, Custom, Json, Router};

/// The fields of a look-up are whatever its protocol says, and so are those of the answer.
type Lookup<M> = Custom<M, Vec<(String, String)>>;

pub fn routes(router: &mut Router) {
    router.add(visibility);
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(ping).classed(Class::Costly, |router| {
        router.add(protocols).add(protocol);
        router.add(|hs, _, request: Lookup<locations::Request>| search(hs, Entity::Location, request));
        router.add(|hs, _, request: Lookup<locations_of_alias::Request>| search(hs, Entity::Location, request));
        router.add(|hs, _, request: Lookup<users::Request>| search(hs, Entity::User, request));
        router.add(|hs, _, request: Lookup<users_of_id::Request>| search(hs, Entity::User, request))
    });
}

async fn ping(hs: Hs, service: Arc<Service>, request: ping::Request) -> Result<ping::Response> {
    let transaction = request.transaction_id.as_ref().map(|id| id.as_str());
    appservice::ping(&hs, &service, &request.appservice_id, transaction).await.map(ping::Response::new)
}

async fn visibility(hs: Hs, service: Arc<Service>, request: visibility::Request) -> Result<visibility::Response> {
    if !matches!(request.visibility, Visibility::Public | Visibility::Private) {
        return Err(Error::invalid_param("`visibility` is either public or private."));
    }
    let published = request.visibility == Visibility::Public;
    weft_services::directory::public::publish_bridged(&hs, &service, &request.network_id, &request.room_id, published)
        .await?;
    Ok(visibility::Response::new())
}

async fn protocols(hs: Hs, _: Viewer, _: Lookup<protocols::Request>) -> Result<Json> {
    Json::of(appservice::protocols(&hs, None).await)
}

async fn protocol(hs: Hs, _: Viewer, request: Lookup<protocol::Request>) -> Result<Json> {
    let name: String = request.arg(0)?;
    let found = appservice::protocols(&hs, Some(&name)).await.remove(&name);
    Json::of(found.ok_or_else(|| Error::not_found("No application service answers for that protocol."))?)
}

async fn search<M>(hs: Hs, entity: Entity, request: Lookup<M>) -> Result<Json> {
    Json::of(appservice::search(&hs, entity, request.args.first().map(String::as_str), request.query).await)
}
