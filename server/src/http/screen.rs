//! Bodies that must not reach ruma's parsers, because those would panic.

use std::any::TypeId;

use ruma::api::client::session::login;
use serde_json::{Map, Value};
use weft_actors::{Error, Result};

pub(super) fn screen<R: 'static>(body: &[u8]) -> Result<()> {
    // ruma reads an empty body as `{}`, and refuses whatever else is no object.
    let fields = || serde_json::from_slice::<Map<String, Value>>(if body.is_empty() { b"{}" } else { body });
    if TypeId::of::<R>() == TypeId::of::<login::v3::Request>() && fields().is_ok_and(|body| !body.contains_key("type"))
    {
        return Err(Error::bad_json("missing field `type`"));
    }
    Ok(())
}
