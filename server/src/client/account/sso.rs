//! The start of `m.login.sso`. It only leads to the pages, since their cookies belong to the host of `discovery.base_url`.

use http::{Method, Response, StatusCode};
use ruma::api::error::ErrorCode;
use serde::Deserialize;
use url::form_urlencoded::Serializer;
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Router, redirect};

pub fn routes(router: &mut Router) {
    for version in ["r0", "v3"] {
        let path = format!("/_matrix/client/{version}/login/sso/redirect");
        router.raw(Method::GET, &path, begin).raw(Method::GET, &format!("{path}/{{idp_id}}"), begin);
    }
}

async fn begin(call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(rename = "redirectUrl")]
        back: String,
    }
    let config = &call.hs.config;
    if config.oidc.is_empty() {
        return Err(Error::refuse(
            StatusCode::NOT_FOUND,
            ErrorCode::Unrecognized,
            "This server has no single sign-on.",
        ));
    }
    let is_named = |id: &&String| {
        call.args
            .first()
            .map_or(config.oidc.len() == 1, |name| name == *id || *name == weft_signin::oidc::link_name(id))
    };
    let next =
        Serializer::for_suffix("continue?".to_owned(), 9).append_pair("to", &call.query::<Query>()?.back).finish();
    let mut query = Serializer::new(String::new());
    let page = match config.oidc.keys().find(is_named) {
        Some(id) => format!("sso?{}", query.append_pair("provider", id).append_pair("next", &next).finish()),
        None if call.args.is_empty() => next,
        None => return Err(Error::not_found("There is no such provider.")),
    };
    let mut response = redirect(&config.page(&page).unwrap_or_default())?;
    *response.status_mut() = StatusCode::FOUND;
    Ok(response)
}
