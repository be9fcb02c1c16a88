//! Stored filters. A filter's ID is its hash, so a client that uploads the same one at each start costs one row.

use ruma::{UserId, api::client::filter::FilterDefinition};
use sha2::{Digest, Sha256};

use crate::{Error, Hs, Result, db::Table};

const FILTERS: Table<UserId, String, String> = Table::new("filters");

pub async fn save_filter(hs: &Hs, user: &UserId, filter: &FilterDefinition) -> Result<String> {
    let json = serde_json::to_string(filter).map_err(Error::bad_json)?;
    let id = hex::encode(&Sha256::digest(&json)[..8]);
    let turn = hs.user(user, move |txn, user| {
        FILTERS.of(user).put(txn, &id, &json);
        Ok(id)
    });
    turn.await
}

pub fn load_filter(hs: &Hs, user: &UserId, id: &str) -> Result<FilterDefinition> {
    let json = FILTERS.of(user).get(&hs.reader(), id)?.ok_or_else(|| Error::not_found("There is no such filter."))?;
    serde_json::from_str(&json).map_err(Error::invariant)
}
