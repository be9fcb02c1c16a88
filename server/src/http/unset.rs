//! The ways in which clients write out what they leave unset. Synapse takes these as absent, and ruma refuses them.

use std::collections::BTreeMap;

use http::Uri;
use serde_json::value::RawValue;

/// Tokens and servers, none of which can be empty.
const NEVER_EMPTY: [&str; 6] = ["from=", "next_batch=", "server=", "server_name=", "to=", "via="];

/// `uri` without such parameters, if it has any.
pub(super) fn without_blanks(uri: &Uri) -> Option<Uri> {
    let pairs = uri.query().filter(|_| uri.path().starts_with("/_matrix/client/"))?.split('&');
    pairs.clone().find(|pair| NEVER_EMPTY.contains(pair))?;
    let kept = Vec::from_iter(pairs.filter(|pair| !NEVER_EMPTY.contains(pair)));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(format!("{}?{}", uri.path(), kept.join("&")).parse().ok()?);
    Uri::from_parts(parts).ok()
}

/// An object without those of its own fields that are null, if it has any. What is nested in it stays as it is.
pub(super) fn without_nulls(body: &[u8]) -> Option<Vec<u8>> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let count = fields.len();
    fields.retain(|_, value| value.get() != "null");
    serde_json::to_vec(&fields).ok().filter(|_| fields.len() < count)
}
