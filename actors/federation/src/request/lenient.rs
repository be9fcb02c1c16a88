//! A peer's answer, read field by field and item by item, so that one odd part loses nothing else.

use std::collections::BTreeMap;

use ruma::{
    ServerName,
    api::{OutgoingRequest, path_builder::SinglePath},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use weft_store::{Error, Result};

use super::client::{Credentials, answer};
use crate::FederationLayer;

/// A JSON object whose fields have yet to be read.
#[derive(Deserialize)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    /// Whether the field is there, and not null.
    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| value.get() != "null")
    }

    /// The field, if it is a `T`.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Those items of the field that are `T`s.
    pub fn list<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let items = self.get::<Vec<Box<RawValue>>>(name).unwrap_or_default();
        items.iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect()
    }
}

/// The caller sees to any back-off.
pub async fn request_fields<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<Fields>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    serde_json::from_slice(answer(hs, server, request).await?.body()).map_err(|error| Error::bad_answer(server, error))
}
