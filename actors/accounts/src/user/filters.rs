//! Stored filters. A filter's ID is its hash, so a client that uploads the same one at each start costs one row.

use std::sync::Arc;

use ruma::{
    UserId,
    api::client::filter::{EventFormat, FilterDefinition},
};
use sha2::{Digest, Sha256};
use weft_store::{Error, Result, db::Table};

use crate::AccountLayer;

const FILTERS: Table<UserId, String, String> = Table::new("filters");
/// Every event of a sync is matched against the filter, so its size bounds that work.
const MAX_BYTES: usize = 65_536;

/// The filter's JSON, if it is one that can be applied.
fn checked(filter: &FilterDefinition) -> Result<String> {
    let json = serde_json::to_string(filter).map_err(Error::bad_json)?;
    if json.len() > MAX_BYTES {
        return Err(Error::too_large(format!("A filter may have {MAX_BYTES} bytes.")));
    }
    match filter.event_format {
        EventFormat::Client | EventFormat::Federation => Ok(json),
        _ => Err(Error::bad_json("The event_format is \"client\" or \"federation\".")),
    }
}

pub async fn save_filter(hs: &Arc<AccountLayer>, user: &UserId, filter: &FilterDefinition) -> Result<String> {
    let json = checked(filter)?;
    let id = hex::encode(&Sha256::digest(&json)[..8]);
    let turn = hs.user(user, move |txn, user| {
        FILTERS.of(user).put(txn, &id, &json);
        Ok(id)
    });
    turn.await
}

fn stored(hs: &Arc<AccountLayer>, user: &UserId, id: &str) -> Result<Option<FilterDefinition>> {
    FILTERS
        .of(user)
        .get(&hs.reader(), id)?
        .map(|json| serde_json::from_str(&json).map_err(Error::invariant))
        .transpose()
}

pub fn load_filter(hs: &Arc<AccountLayer>, user: &UserId, id: &str) -> Result<FilterDefinition> {
    stored(hs, user, id)?.ok_or_else(|| Error::not_found("There is no such filter."))
}

/// The filter that a sync's parameter spells out or names.
pub fn sync_filter(hs: &Arc<AccountLayer>, user: &UserId, parameter: Option<&str>) -> Result<FilterDefinition> {
    match parameter.map(str::trim).unwrap_or_default() {
        "" => Ok(FilterDefinition::default()),
        json if json.starts_with('{') => {
            let filter =
                serde_json::from_str(json).map_err(|error| Error::bad_json(format!("In the filter: {error}")))?;
            checked(&filter).map(|_| filter)
        }
        id => stored(hs, user, id)?.ok_or_else(|| Error::invalid_param("There is no such filter.")),
    }
}

weft_store::catalog!(FILTERS);
