//! Encryption keys and to-device messages.
//!
//! ruma's answers leave out empty maps, which clients read unchecked: without `failures`, Hydrogen shares no room key.

use std::collections::{BTreeMap, BTreeSet};

use http::Response;
use ruma::{
    OwnedDeviceId, OwnedUserId,
    api::client::{
        keys::{
            claim_keys::v3 as claim, get_key_changes::v3 as changes, get_keys::v3 as query, upload_keys::v3 as upload,
            upload_signatures::v3 as signatures, upload_signing_keys::v3 as signing_keys,
        },
        to_device::send_event_to_device::v3 as to_device,
    },
    encryption::{CrossSigningKey, DeviceKeys},
    serde::Raw,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use weft_accounts::{
    e2ee,
    user::{Auth, Callers},
};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::limits::Held;
use weft_store::{Result, token::SyncToken};

use crate::{
    client::untyped::{AnyAnswer, AsSent},
    http::{Admission, Body, Class, Custom, Json, Router, json},
};

type SigningKeys = BTreeMap<OwnedUserId, Raw<CrossSigningKey>>;
type Failures = BTreeMap<String, serde_json::Value>;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(upload).add_admitted(claim).add(changes).add(to_device);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).classed(Class::Read, |router| router.add_admitted(query));
    router.open_to(Callers::SUSPENDED).add(signing_keys).add(signatures);
}

async fn upload(hs: Hs, viewer: Viewer, request: upload::Request) -> Result<upload::Response> {
    e2ee::upload_keys(&hs, viewer, request).await
}

/// Counts the requests that asking about `users` can have open at once, since each takes a connection.
fn hold_questions<'a>(admission: &Admission, users: impl Iterator<Item = &'a OwnedUserId>) -> Result<Held> {
    let servers =
        BTreeSet::from_iter(users.filter(|user| !admission.gate.hs.is_local(user)).map(|user| user.server_name()));
    admission.gate.questions.take(&admission.party(), servers.len().min(e2ee::SERVERS_AT_ONCE))
}

async fn query(hs: Hs, viewer: Viewer, request: query::Request, admission: Admission) -> Result<Response<Body>> {
    #[derive(Serialize)]
    struct Answer {
        device_keys: BTreeMap<OwnedUserId, BTreeMap<OwnedDeviceId, Raw<DeviceKeys>>>,
        master_keys: SigningKeys,
        self_signing_keys: SigningKeys,
        user_signing_keys: SigningKeys,
        failures: Failures,
    }
    let _asking = hold_questions(&admission, request.device_keys.keys())?;
    let query::Response { device_keys, master_keys, self_signing_keys, user_signing_keys, failures, .. } =
        e2ee::query_keys(&hs, &viewer.user, request.device_keys, request.timeout).await?;
    json(Answer { device_keys, master_keys, self_signing_keys, user_signing_keys, failures })
}

async fn claim(hs: Hs, _: Viewer, request: claim::Request, admission: Admission) -> Result<Response<Body>> {
    #[derive(Serialize)]
    struct Answer {
        one_time_keys: BTreeMap<OwnedUserId, claim::OneTimeKeys>,
        failures: Failures,
    }
    let _asking = hold_questions(&admission, request.one_time_keys.keys())?;
    let claimed = e2ee::claim_keys(&hs, request.one_time_keys, request.timeout).await?;
    json(Answer { one_time_keys: claimed.one_time_keys, failures: claimed.failures })
}

async fn changes(hs: Hs, viewer: Viewer, request: changes::Request) -> Result<changes::Response> {
    let (from, to): (SyncToken, SyncToken) = (request.from.parse()?, request.to.parse()?);
    let lists = hs.read(|| {
        let reader = hs.reader();
        let mut lists = e2ee::key_changes(&reader, &viewer.user, from.0, to.0)?;
        if let Some(old) = weft_store::imported::SynapseToken::held(&reader, &request.from)? {
            e2ee::add_imported_changes(&reader, &viewer.user, old.device_lists, &mut lists)?;
        }
        Ok(lists)
    });
    let lists = lists.await?;
    Ok(changes::Response::new(lists.changed, lists.left))
}

#[derive(Deserialize)]
struct NewSigningKeys {
    master_key: Option<Raw<CrossSigningKey>>,
    self_signing_key: Option<Raw<CrossSigningKey>>,
    user_signing_key: Option<Raw<CrossSigningKey>>,
    auth: Option<Auth>,
}

async fn signing_keys(
    hs: Hs,
    viewer: Viewer,
    request: Custom<signing_keys::Request, IgnoredAny, NewSigningKeys>,
) -> Result<Json> {
    let (given, mut keys) = (request.body, signing_keys::Request::new());
    keys.master_key = given.master_key;
    keys.self_signing_key = given.self_signing_key;
    keys.user_signing_key = given.user_signing_key;
    weft_accounts::user::upload_signing_keys(&hs, &viewer, keys, given.auth).await.map(|()| Json::empty())
}

async fn signatures(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<signatures::Request>) -> Result<Json> {
    let failures = e2ee::upload_signatures(&hs, &viewer.user, request).await?.failures;
    Json::field("failures", failures)
}

async fn to_device(hs: Hs, viewer: Viewer, sent: AsSent<to_device::Request>) -> Result<to_device::Response> {
    let AsSent { parsed: request, event_type, .. } = sent;
    e2ee::send_to_device(&hs, &viewer, event_type, request.txn_id, request.messages)
        .await
        .map(|()| to_device::Response::new())
}
