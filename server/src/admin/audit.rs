//! Auditing and repairing a room, for an admin or for `weft room audit`.

use http::{Method, Response};
use ruma::{OwnedRoomId, OwnedRoomOrAliasId, OwnedServerName};
use serde::Deserialize;
use weft_federation::{audit::audit, operator::Operator};
use weft_services::directory::alias;
use weft_store::{Error, Result};

use super::{AdminRequest, Routes};
use crate::http::{Body, Call, Caller, json};

pub(super) fn routes(Routes(router): &mut Routes<'_>) {
    router.raw(Method::GET, "/_synapse/admin/v1/rooms/{room}/audit", |call, operator| answer(call, operator, false));
    router.raw(Method::POST, "/_synapse/admin/v1/rooms/{room}/repair", |call, operator| answer(call, operator, true));
}

impl Caller for Operator {
    async fn of(call: &mut Call) -> Result<Self> {
        Ok(AdminRequest::of(call).await?.admin.into())
    }
}

async fn answer(call: Call, operator: Operator, repair: bool) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        server: Vec<OwnedServerName>,
    }
    let (name, query) = (call.args[0].clone(), call.request.uri().query().unwrap_or_default().to_owned());
    let hs = call.hs;
    let Query { server } = serde_html_form::from_str(&query).map_err(Error::invalid_param)?;
    let room = match OwnedRoomId::try_from(OwnedRoomOrAliasId::try_from(name).map_err(Error::invalid_param)?) {
        Ok(room) => room,
        Err(name) => alias::resolve(&hs, &name).await?.room,
    };
    json(audit(&operator, &room, server, repair).await?)
}
