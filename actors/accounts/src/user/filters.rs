//! Stored filters. A filter's ID is its hash, so a client that uploads the same one at each start costs one row.

use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;
use ruma::{
    UserId,
    api::client::filter::{EventFormat, FilterDefinition},
    serde::{JsonObject, Raw},
};
use sha2::{Digest, Sha256};
use weft_store::{
    Error, Result,
    db::{Reader, Snapshot, Table},
};

use crate::{AccountLayer, quota::Quota};

const FILTERS: Table<UserId, String, String> = Table::new("filters");
const QUOTA: Quota<String, String> =
    Quota { name: "filters", table: FILTERS, size: String::len, max_items: 10_000, max_mib: 16 };
/// Every event of a sync is matched against the filter, so its size bounds that work.
const MAX_BYTES: usize = 65_536;

/// Parses a filter, and refuses one that can't be applied.
fn parse(json: &str) -> Result<FilterDefinition> {
    if json.len() > MAX_BYTES {
        return Err(Error::too_large(format!("A filter may have {MAX_BYTES} bytes.")));
    }
    let filter: FilterDefinition =
        serde_json::from_str(json).map_err(|error| Error::bad_json(format!("In the filter: {error}")))?;
    match filter.event_format {
        EventFormat::Client | EventFormat::Federation => Ok(filter),
        _ => Err(Error::bad_json("The event_format is \"client\" or \"federation\".")),
    }
}

/// Stores every key of `filter`, because a client compares what it reads back with what it sent.
pub async fn save_filter(hs: &AccountLayer, user: &UserId, filter: &JsonObject) -> Result<String> {
    let json = serde_json::to_string(filter).map_err(Error::bad_json)?;
    parse(&json)?;
    let id = hex::encode(&Sha256::digest(&json)[..8]);
    let turn = hs.user(user, move |txn, user| {
        let old = FILTERS.of(user).get(txn, &id)?;
        if QUOTA.count(txn, user, old.as_ref(), json.len())? {
            return Err(QUOTA.refusal());
        }
        FILTERS.of(user).put(txn, &id, &json);
        Ok(id)
    });
    turn.await
}

/// Stores a filter under the ID that Synapse gave it.
pub fn import(txn: &mut weft_store::db::Txn, user: &UserId, id: &str, json: &String) -> Result<()> {
    parse(json).map(|_| FILTERS.of(user).put(txn, id, json))
}

fn stored(read: &dyn Snapshot, user: &UserId, id: &str) -> Result<Option<Raw<FilterDefinition>>> {
    FILTERS.of(user).get(read, id)?.map(|json| Raw::from_json_string(json).map_err(Error::invariant)).transpose()
}

pub fn load_filter(read: &dyn Snapshot, user: &UserId, id: &str) -> Result<Raw<FilterDefinition>> {
    stored(read, user, id)?.ok_or_else(|| Error::not_found("There is no such filter."))
}

/// Clients of one kind have the same filter, and send it with every poll.
fn parse_once(json: &str) -> Result<Arc<FilterDefinition>> {
    const USUAL_BYTES: usize = 1024;
    static PARSED: LazyLock<Cache<String, Arc<FilterDefinition>>> = LazyLock::new(|| Cache::new(128));
    if let Some(filter) = PARSED.get(json) {
        return Ok(filter);
    }
    let filter = Arc::new(parse(json)?);
    if json.len() <= USUAL_BYTES {
        PARSED.insert(json.to_owned(), filter.clone());
    }
    Ok(filter)
}

/// The filter that a sync's parameter spells out or names.
pub fn sync_filter(reader: &Reader, user: &UserId, parameter: Option<&str>) -> Result<Arc<FilterDefinition>> {
    match parameter.map(str::trim).unwrap_or_default() {
        "" => parse_once("{}"),
        json if json.starts_with('{') => parse_once(json),
        id => {
            let json = FILTERS.of(user).get(reader, id)?;
            parse_once(&json.ok_or_else(|| Error::invalid_param("There is no such filter."))?)
        }
    }
}

weft_store::catalog!(FILTERS);
