//! What is refused of a client's JSON before it is parsed.

use std::any::TypeId;

use ruma::api::client::session::login;
use serde_json::{Map, Value};
use weft_actors::{Error, Result};

/// Many JSON parsers stop at 128 levels, and what one client stores sits some levels down in another's sync.
const MAX_DEPTH: usize = 100;

fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut depth, mut deepest) = (json.iter(), false, 0_usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Refuses a `body` that is too deep to pass on, or on which ruma's parser of `R` would panic.
pub(super) fn screen<R: 'static>(path: &str, body: &[u8]) -> Result<()> {
    if path.starts_with("/_matrix/client/") && depth(body) > MAX_DEPTH {
        return Err(Error::bad_json(format!("JSON may be nested {MAX_DEPTH} levels deep.")));
    }
    // ruma reads an empty body as `{}`, and refuses whatever else is no object.
    let fields = || serde_json::from_slice::<Map<String, Value>>(if body.is_empty() { b"{}" } else { body });
    if TypeId::of::<R>() == TypeId::of::<login::v3::Request>() && fields().is_ok_and(|body| !body.contains_key("type"))
    {
        return Err(Error::bad_json("missing field `type`"));
    }
    Ok(())
}
