//! What the server says of itself, as RFC 8414 has it.

use http::StatusCode;
use ruma::api::error::ErrorCode;
use serde_json::{Value, json};
use weft_store::{Error, Result, StoreLayer};

use super::client::GRANT_TYPES;

const ACTIONS: [&str; 6] = [
    "org.matrix.profile",
    "org.matrix.devices_list",
    "org.matrix.device_view",
    "org.matrix.device_delete",
    "org.matrix.account_deactivate",
    "org.matrix.cross_signing_reset",
];

/// It is where the pages are, since some apps look for the metadata under it, and a proxy passes that path on.
/// Fails with the code by which a client learns that it must use the older API.
pub fn issuer(hs: &StoreLayer) -> Result<String> {
    let off = || {
        Error::refuse(
            StatusCode::NOT_FOUND,
            ErrorCode::Unrecognized,
            "This takes discovery.base_url in the server's config.",
        )
    };
    hs.config.page("").ok_or_else(off)
}

pub fn document(hs: &StoreLayer) -> Result<Value> {
    let page = |name| hs.config.page(name);
    Ok(json!({
        "issuer": issuer(hs)?,
        "authorization_endpoint": page("authorize"),
        "token_endpoint": page("oauth2/token"),
        "revocation_endpoint": page("oauth2/revoke"),
        "registration_endpoint": page("oauth2/register"),
        "device_authorization_endpoint": page("oauth2/device"),
        "jwks_uri": page("oauth2/keys"),
        "account_management_uri": page("account"),
        "account_management_actions_supported": ACTIONS,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query", "fragment"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "prompt_values_supported": ["login", "consent", "create"],
        "authorization_response_iss_parameter_supported": true,
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["EdDSA"],
    }))
}
