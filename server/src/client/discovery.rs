//! What this server supports.

use http::{Method, Response};
use ruma::{
    api::client::discovery::{
        discover_homeserver::HomeserverInfo,
        discover_support::{self, Contact, ContactRole},
        get_capabilities::v3::{
            AccountModerationCapability, ProfileFieldsCapability, RoomVersionStability, RoomVersionsCapability,
        },
        get_supported_versions,
    },
    profile::ProfileFieldName,
};
use serde::Serialize;
use weft_accounts::user::{self, Callers, delegation::Delegation};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::delayed;
use weft_store::{Error, Result, config::Transport, version};

use crate::http::{Anyone, Body, Call, Json, Router, json, respond};

const FIRST_VERSIONS: [&str; 8] = ["r0.0.1", "r0.1.0", "r0.2.0", "r0.3.0", "r0.4.0", "r0.5.0", "r0.6.0", "r0.6.1"];
const NEWEST_MINOR: u32 = 19;
/// Proposals that are in the spec by now. Clients still look for their flags, and leave the feature out without one.
const MERGED: &[&str] = &[
    "fi.mau.msc2659.stable",
    "org.matrix.e2e_cross_signing",
    "org.matrix.msc2285.stable",
    "org.matrix.msc2432",
    "org.matrix.msc3030.stable",
    "org.matrix.msc3440.stable",
    "org.matrix.msc3771",
    "org.matrix.msc3827.stable",
    "org.matrix.msc3916.stable",
    "org.matrix.msc3981",
    "org.matrix.msc4380.stable",
    "uk.half-shot.msc2666.query_mutual_rooms.stable",
    "uk.tcpip.msc4133",
    "uk.tcpip.msc4133.stable",
];
const UNSTABLE: &[&str] = &["org.matrix.msc4140", "org.matrix.msc4222", "org.matrix.simplified_msc3575"];
/// Proposals that have no setting, and that apps look for under these names.
const PROPOSALS: &[&str] = &[
    "org.matrix.msc3391",
    "org.matrix.msc3814",
    "org.matrix.msc3874",
    "org.matrix.msc3890",
    "org.matrix.msc3930",
    "org.matrix.msc4155",
    "org.matrix.msc4306",
    "org.matrix.msc4354",
];

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(versions);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).raw(Method::GET, "/_matrix/client/r0/capabilities", capabilities);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).raw(Method::GET, "/_matrix/client/v3/capabilities", capabilities);
    router.raw(Method::GET, "/.well-known/matrix/client", homeserver);
    router.raw(Method::GET, "/.well-known/matrix/support", support);
    router.raw(Method::GET, "/.well-known/matrix/policy_server", |_, Anyone| async {
        Err(Error::not_found("This server is not a policy server."))
    });
}

/// Clients match exact strings, so every version is listed.
async fn versions(
    hs: Hs,
    _: Option<Viewer>,
    _: get_supported_versions::Request,
) -> Result<get_supported_versions::Response> {
    let stable = (1..=NEWEST_MINOR).map(|minor| format!("v1.{minor}"));
    let mut response =
        get_supported_versions::Response::new(FIRST_VERSIONS.map(str::to_owned).into_iter().chain(stable).collect());
    response.unstable_features =
        MERGED.iter().chain(UNSTABLE).chain(PROPOSALS).map(|feature| ((*feature).to_owned(), true)).collect();
    if !hs.config.calls.transports().is_empty() {
        response.unstable_features.insert("org.matrix.msc4143".to_owned(), true);
    }
    if hs.config.discovery.base_url.is_some() {
        response.unstable_features.insert("org.matrix.msc4108".to_owned(), true);
    }
    Ok(response)
}

/// ruma would leave out those that have their default value, which some clients look for.
#[derive(Serialize)]
struct Capabilities {
    #[serde(rename = "m.room_versions")]
    room_versions: RoomVersionsCapability,
    #[serde(rename = "m.change_password")]
    change_password: Enabled,
    #[serde(rename = "m.get_login_token")]
    get_login_token: Enabled,
    #[serde(rename = "m.3pid_changes")]
    third_party_changes: Enabled,
    #[serde(rename = "m.set_displayname")]
    set_display_name: Enabled,
    #[serde(rename = "m.set_avatar_url")]
    set_avatar_url: Enabled,
    #[serde(rename = "m.profile_fields")]
    profile_fields: ProfileFieldsCapability,
    #[serde(rename = "org.matrix.msc4140.delayed_events")]
    delayed_events: DelayedEvents,
    #[serde(rename = "m.account_moderation", skip_serializing_if = "Option::is_none")]
    account_moderation: Option<AccountModerationCapability>,
}

#[derive(Serialize)]
struct Enabled {
    enabled: bool,
}

#[derive(Serialize)]
struct DelayedEvents {
    max_delay_ms: u64,
    max_scheduled: usize,
}

async fn capabilities(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let config = &call.hs.config;
    let account = user::active_account(&call.hs.reader(), &viewer.user)?.unwrap_or_default();
    let available = version::SUPPORTED.iter().map(|version| (version.clone(), RoomVersionStability::Stable));
    let mut profile_fields = ProfileFieldsCapability::new(true);
    profile_fields.allowed = account.guest.then(|| vec![ProfileFieldName::DisplayName]);
    // An app that signed in through OAuth 2.0 sends its user to the account page.
    let confirms = !account.guest && Delegation::of(&call.hs.reader(), &viewer.user, &viewer.device)?.is_none();
    let capabilities = Capabilities {
        room_versions: RoomVersionsCapability::new(config.rooms.default_version.clone(), available.collect()),
        change_password: Enabled { enabled: confirms && user::keeps_password(&call.hs, &viewer.user)? },
        get_login_token: Enabled { enabled: confirms },
        third_party_changes: Enabled { enabled: confirms && config.email.is_some() },
        set_display_name: Enabled { enabled: true },
        set_avatar_url: Enabled { enabled: !account.guest },
        profile_fields,
        delayed_events: DelayedEvents {
            max_delay_ms: config.calls.max_delay_ms(),
            max_scheduled: delayed::MAX_SCHEDULED,
        },
        account_moderation: account.admin.then(|| AccountModerationCapability::new(true, true)),
    };
    respond(Json::field("capabilities", capabilities)?)
}

async fn homeserver(call: Call, _: Anyone) -> Result<Response<Body>> {
    /// ruma has no type for a LiveKit transport without a further unstable feature.
    #[derive(Serialize)]
    struct WellKnown<'a> {
        #[serde(rename = "m.homeserver")]
        homeserver: HomeserverInfo,
        #[serde(rename = "org.matrix.msc4143.rtc_foci", skip_serializing_if = "Vec::is_empty")]
        transports: Vec<Transport<'a>>,
        /// Element Web makes a dehydrated device only if it finds this.
        #[serde(rename = "org.matrix.msc3814")]
        dehydration: bool,
    }
    let url = call.hs.config.discovery.base_url.as_ref().ok_or_else(|| Error::not_found("No address is published."))?;
    json(WellKnown {
        homeserver: HomeserverInfo::new(url.clone()),
        transports: call.hs.config.calls.transports(),
        dehydration: true,
    })
}

async fn support(call: Call, _: Anyone) -> Result<Response<Body>> {
    let config = &call.hs.config.discovery;
    if config.admin_email.is_none() && config.support_page.is_none() {
        return Err(Error::not_found("No contact is published."));
    }
    let admin = config.admin_email.clone().map(|address| Contact::with_email_address(ContactRole::Admin, address));
    let mut response = discover_support::Response::with_contacts(Vec::from_iter(admin));
    response.support_page.clone_from(&config.support_page);
    respond(response)
}
