//! What is refused of a client's JSON before it is parsed.

use std::any::TypeId;

use ruma::api::client::session::login;
use serde_json::{Map, Value};
use weft_store::{Error, Result, nesting::is_deeper_than};

/// Many JSON parsers stop at 128 levels, and what one client stores sits some levels down in another's sync.
const MAX_DEPTH: usize = 100;

/// Refuses a `body` that is too deep to pass on, or on which ruma's parser of `R` would panic.
pub(super) fn screen<R: 'static>(path: &str, body: &[u8]) -> Result<()> {
    if path.starts_with("/_matrix/client/") && is_deeper_than(MAX_DEPTH, body) {
        return Err(Error::bad_json(format!("JSON may be nested {MAX_DEPTH} levels deep.")));
    }
    // ruma reads an empty body as `{}`, and refuses whatever else is no object.
    let fields = || serde_json::from_slice::<Map<String, Value>>(if body.is_empty() { b"{}" } else { body });
    let has_type = |body: Map<String, Value>| body.get("type").is_some_and(|kind| !kind.is_null());
    if TypeId::of::<R>() == TypeId::of::<login::v3::Request>() && fields().is_ok_and(|body| !has_type(body)) {
        return Err(Error::bad_json("missing field `type`"));
    }
    Ok(())
}
