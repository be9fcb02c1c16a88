//! What this server supports.

use http::{Method, Response, StatusCode};
use ruma::api::auth_scheme::AccessToken;
use ruma::api::{client::discovery::get_supported_versions, error::ErrorCode};
use serde_json::{Map, json};
use weft_accounts::user::{self, Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::delayed;
use weft_store::{Error, Result, version};

use crate::http::{Body, Call, Router, json};

const NEWEST_MINOR: u32 = 19;
const UNSTABLE: &[&str] = &["org.matrix.msc4140", "org.matrix.msc4222", "org.matrix.simplified_msc3575"];

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(versions);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).raw(Method::GET, "/_matrix/client/r0/capabilities", capabilities);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).raw(Method::GET, "/_matrix/client/v3/capabilities", capabilities);
    router.raw(Method::GET, "/.well-known/matrix/client", homeserver);
    router.raw(Method::GET, "/.well-known/matrix/support", support);
    router.raw(Method::GET, "/.well-known/matrix/policy_server", |_| async {
        Err(Error::not_found("This server is not a policy server."))
    });
    for path in ["v1/auth_metadata", "v3/login/sso/redirect", "v3/login/sso/redirect/{idp_id}"] {
        router.raw(Method::GET, &format!("/_matrix/client/{path}"), no_outside_login);
    }
}

/// This code is how a client learns that it must log in by password.
async fn no_outside_login(_: Call) -> Result<Response<Body>> {
    Err(Error::refuse(StatusCode::NOT_FOUND, ErrorCode::Unrecognized, "This server offers neither SSO nor OAuth."))
}

/// Clients match exact strings, so every version is listed.
async fn versions(
    hs: Hs,
    _: Option<Viewer>,
    _: get_supported_versions::Request,
) -> Result<get_supported_versions::Response> {
    let stable = (1..=NEWEST_MINOR).map(|minor| format!("v1.{minor}"));
    let mut response = get_supported_versions::Response::new(["r0.6.1".to_owned()].into_iter().chain(stable).collect());
    response.unstable_features = UNSTABLE.iter().map(|feature| ((*feature).to_owned(), true)).collect();
    if !hs.config.calls.transports().is_empty() {
        response.unstable_features.insert("org.matrix.msc4143".to_owned(), true);
    }
    Ok(response)
}

/// ruma would leave out those that have their default value, which some clients look for.
async fn capabilities(call: Call) -> Result<Response<Body>> {
    let viewer = call.identify::<AccessToken>().await?;
    let account = user::active_account(&call.hs, &viewer.user)?.unwrap_or_default();
    let available: Map<_, _> =
        version::SUPPORTED.iter().map(|version| (version.to_string(), "stable".into())).collect();
    let mut capabilities = json!({
        "m.room_versions": {"default": call.hs.config.rooms.default_version, "available": available},
        "m.change_password": {"enabled": !account.guest},
        "m.get_login_token": {"enabled": !account.guest},
        "m.3pid_changes": {"enabled": false},
        "m.set_displayname": {"enabled": true},
        "m.set_avatar_url": {"enabled": !account.guest},
        "m.profile_fields": {"enabled": true},
        "org.matrix.msc4140.delayed_events": {
            "max_delay_ms": call.hs.config.calls.max_delay_ms(),
            "max_scheduled": delayed::MAX_SCHEDULED,
        },
    });
    if account.guest {
        capabilities["m.profile_fields"]["allowed"] = json!(["displayname"]);
    }
    if account.admin {
        capabilities["m.account_moderation"] = json!({"lock": true, "suspend": true});
    }
    Ok(json(&json!({"capabilities": capabilities})))
}

async fn homeserver(call: Call) -> Result<Response<Body>> {
    let url = call.hs.config.discovery.base_url.as_ref().ok_or_else(|| Error::not_found("No address is published."))?;
    let (mut body, transports) = (json!({"m.homeserver": {"base_url": url}}), call.hs.config.calls.transports());
    if !transports.is_empty() {
        body["org.matrix.msc4143.rtc_foci"] = transports.into();
    }
    Ok(json(&body))
}

async fn support(call: Call) -> Result<Response<Body>> {
    let (config, mut body) = (&call.hs.config.discovery, Map::new());
    body.extend(config.support_page.as_ref().map(|page| ("support_page".to_owned(), json!(page))));
    if let Some(address) = &config.admin_email {
        body.insert("contacts".to_owned(), json!([{"role": "m.role.admin", "email_address": address}]));
    }
    if body.is_empty() { Err(Error::not_found("No contact is published.")) } else { Ok(json(&body.into())) }
}
