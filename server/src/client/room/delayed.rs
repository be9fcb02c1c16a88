//! Delayed events (MSC4140), and where calls find their transports (MSC4143).

use http::{Method, Response};
use ruma::{
    RoomId,
    api::{auth_scheme::AccessTokenOptional, error::ErrorCode},
};
use serde::Deserialize;
use serde_json::Value;
use weft_accounts::user::Callers;
use weft_room::{Draft, Sending, Viewer};
use weft_services::{
    delayed::{self, Action},
    directory::alias,
    rates,
};
use weft_store::{Error, Result};

use crate::{
    client::untyped::Timing,
    http::{Anyone, Body, Call, Class, Json, Router, json, respond},
};

const BASE: &str = "/_matrix/client/unstable/org.matrix.msc4140";

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::GUESTS_AND_SUSPENDED);
    router.raw(Method::PUT, &format!("{BASE}/rooms/{{room}}/delayed_event/{{type}}/{{txn}}"), schedule);
    router.raw(Method::GET, &format!("{BASE}/delayed_events"), list);
    router.raw(Method::GET, &format!("{BASE}/delayed_events/{{id}}"), get);
    router.classed(Class::WriteChargedLater, |router| {
        for (name, action) in [("cancel", Action::Cancel), ("restart", Action::Restart), ("send", Action::Send)] {
            let path = format!("{BASE}/delayed_events/{{id}}/{name}");
            router.raw(Method::POST, &path, move |call, Anyone| act(call, action));
        }
        router.raw(Method::POST, &format!("{BASE}/delayed_events/{{id}}"), act_by_body)
    });
    router.raw(Method::GET, "/_matrix/client/unstable/org.matrix.msc4143/rtc/transports", transports);
}

async fn schedule(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Asked {
        #[serde(alias = "delay")]
        delay_ms: u64,
        state_key: Option<String>,
        content: Value,
    }
    let Asked { delay_ms, state_key, content } = call.json().await?;
    let (hs, room) = (&call.hs, RoomId::parse(&call.args[0]).map_err(Error::invalid_param)?);
    let draft = Draft::new(&viewer.user, &call.args[1], state_key.as_deref(), content)?;
    let draft = Draft { sticky_ms: call.query::<Timing>()?.sticky_ms, ..draft };
    alias::check_canonical(hs, &room, &draft).await?;
    let bill = rates::for_state(hs, &viewer, &room, &draft)?;
    let scope = format!("delayed_event/{}", draft.kind);
    let sending = Sending { device: viewer.device.clone(), scope, txn_id: call.args[2].clone() };
    respond(Json::field("delay_id", bill.settle(delayed::schedule(hs, &room, draft, delay_ms, Some(sending)).await)?)?)
}

async fn list(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    respond(Json::field("delayed_events", delayed::list(&call.hs.reader(), &viewer.user)?)?)
}

async fn get(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    json(delayed::get(&call.hs.reader(), &viewer.user, &call.args[0])?)
}

/// The delay ID is the credential, so that a client can hand it to its call's service. That service restarts the events
/// of many users from one address, so only a request with an unknown ID counts against the limit for anonymous writes.
async fn act(call: Call, action: Action) -> Result<Response<Body>> {
    if !delayed::is_scheduled(&call.hs.reader(), &call.args[0])? {
        call.identify::<AccessTokenOptional>().await?;
        call.admission.charge(&call.admission.party())?;
    }
    call.admission.begin().await?;
    delayed::act(&call.hs, call.args[0].clone(), action).await?;
    respond(Json::empty())
}

async fn act_by_body(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Asked {
        action: Option<Action>,
    }
    let Asked { action } = call.json().await?;
    act(call, action.ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, "An action is needed."))?).await
}

async fn transports(call: Call, _: Viewer) -> Result<Response<Body>> {
    respond(Json::field("rtc_transports", call.hs.config.calls.transports())?)
}
