//! Profiles.

use http::{Method, Response};
use ruma::{
    OwnedUserId, UserId,
    api::{
        Metadata,
        client::profile::{
            delete_profile_field::v3 as delete_field, get_profile::v3 as get, get_profile_field::v3 as get_field,
        },
        error::ErrorCode,
        path_builder::PathBuilder,
    },
};
use weft_accounts::{
    profile::{self, Profile},
    user::Callers,
};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result, db::Reader};

use crate::http::{Anyone, Body, Call, Json, Router, json, respond};

pub fn routes(router: &mut Router) {
    router.add(get).open_to(Callers::GUESTS).add(delete_field);
    // ruma's types refuse a null display name, and can't tell a missing key from malformed JSON.
    for path in get_field::Request::PATH_BUILDER.all_paths() {
        router.raw(Method::GET, path, get_field).open_to(Callers::GUESTS).raw(Method::PUT, path, set_field);
    }
}

fn target(call: &Call) -> Result<(OwnedUserId, String)> {
    Ok((UserId::parse(&call.args[0]).map_err(Error::invalid_param)?, call.args[1].clone()))
}

fn require_own(reader: &Reader, viewer: &Viewer, user: &UserId, key: &str) -> Result<()> {
    if key != "displayname"
        && weft_accounts::user::active_account(reader, &viewer.user)?.is_some_and(|account| account.guest)
    {
        return Err(weft_accounts::user::closed_to_guests("Guests may change only their display name."));
    }
    if viewer.user == user { Ok(()) } else { Err(Error::forbidden("You may change only your own profile.")) }
}

async fn get(hs: Hs, (): (), request: get::Request) -> Result<get::Response> {
    Ok(profile::get(&hs, &request.user_id, None).await?.into_iter().collect())
}

async fn get_field(call: Call, _: Anyone) -> Result<Response<Body>> {
    let (user, key) = target(&call)?;
    let profile = profile::get(&call.hs, &user, Some(&key)).await?;
    if profile.is_empty() {
        return Err(Error::not_found(format!("The profile has no `{key}`.")));
    }
    json(profile)
}

async fn set_field(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let (user, key) = target(&call)?;
    require_own(&call.hs.reader(), &viewer, &user, &key)?;
    let value = call.json::<Profile>().await?.remove(&key);
    let value =
        value.ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, format!("The body has no `{key}`.")))?;
    profile::set(&call.hs, &user, &key, Some(value)).await?;
    respond(Json::empty())
}

async fn delete_field(hs: Hs, viewer: Viewer, request: delete_field::Request) -> Result<delete_field::Response> {
    require_own(&hs.reader(), &viewer, &request.user_id, request.field.as_str())?;
    profile::set(&hs, &viewer.user, request.field.as_str(), None).await?;
    Ok(delete_field::Response::new())
}
