//! Vouching for other servers' keys.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use ruma::{CanonicalJsonObject, OwnedServerName};
use weft_store::{Error, Result, db::Direction};

use super::{
    keyring::{DOCUMENTS, Document, MAX_DOCUMENTS},
    search::ask_owner,
};
use crate::{FederationLayer, contact};

/// Anyone may ask, so one query makes only so many requests. The rest of it is answered from the store.
const MAX_FETCHES: usize = 50;
/// Less than a server that asks is likely to wait. What comes later is kept for the next query.
const FETCH_TIME: Duration = Duration::from_secs(4);
const MAX_SERVERS: usize = 1000;

pub struct KeyQuery {
    pub server: OwnedServerName,
    /// Each key, and until when it should be valid. With no ID, any key will do.
    pub keys: Vec<(Option<String>, u64)>,
}

impl KeyQuery {
    fn documents(&self, hs: &FederationLayer) -> Result<Vec<Document>> {
        let all = DOCUMENTS.of(&self.server).range(&hs.reader(), .., Direction::Forward, MAX_DOCUMENTS)?;
        Ok(all
            .into_iter()
            .map(|(_, kept)| kept)
            .filter(|kept| self.keys.iter().any(|(id, _)| holds(kept, id)))
            .collect())
    }

    /// As the spec asks, a document is fetched again once half of its lifetime has passed.
    fn is_met(&self, hs: &FederationLayer) -> Result<bool> {
        let mut fresh = self.documents(hs)?;
        fresh.retain(|kept| hs.now_ms() < kept.fetched_ms.midpoint(kept.valid_until_ms));
        Ok(self
            .keys
            .iter()
            .all(|(id, until)| fresh.iter().any(|kept| holds(kept, id) && kept.valid_until_ms >= *until)))
    }
}

fn holds(document: &Document, id: &Option<String>) -> bool {
    id.as_ref().is_none_or(|id| document.key_ids.contains(id))
}

/// The documents that answer `queries`, with our signature. For a server that is down, these are the last ones seen.
pub async fn vouch(hs: &Arc<FederationLayer>, queries: Vec<KeyQuery>) -> Result<Vec<CanonicalJsonObject>> {
    if queries.len() > MAX_SERVERS {
        return Err(Error::too_large(format!("A query may name {MAX_SERVERS} servers.")));
    }
    let mut fetches = Vec::new();
    for query in &queries {
        if query.server != hs.name()
            && hs.config.admits(&query.server)
            && fetches.len() < MAX_FETCHES
            && contact::require_due(hs, &query.server).is_ok()
            && !query.is_met(hs)?
        {
            let (this, server) = (hs.clone(), query.server.clone());
            fetches.push(hs.rt.tasks.detached(async move { ask_owner(&this, &server, &[]).await }));
        }
    }
    let _ = hs.rt.clock.timeout(FETCH_TIME, stream::iter(fetches).buffered(MAX_FETCHES).count()).await;
    let mut answer = Vec::new();
    for query in &queries {
        if query.server == hs.name() {
            answer.push(hs.signer.published(hs.now_ms())?);
        }
        for document in query.documents(hs)? {
            // One with a number that canonical JSON forbids can't be signed.
            let Ok(mut object) = serde_json::from_str(&document.json) else { continue };
            hs.signer.sign_json(&mut object)?;
            answer.push(object);
        }
    }
    Ok(answer)
}
