//! This server's signing keys, and other servers' public ones.

use anyhow::{Context, Result};
use ruma::{OwnedServerName, serde::Base64};
use serde_json::value::RawValue;
use weft_event::Signer;
use weft_federation::import::{import_document, import_key};

use crate::{
    Job, Settings,
    run::{Run, Stage, at_once, cause_of_loss},
    source::{Db, Json},
};

/// Each key that Synapse publishes: its ID, its public half, and any expiry. The first is the one that it signs with.
pub fn own_keys(settings: &Settings) -> Result<Vec<(String, Base64, Option<u64>)>> {
    let mut keys = Vec::new();
    for line in settings.signing_keys()? {
        let signer = Signer::parse(settings.server_name()?, &line).context("Synapse's signing key")?;
        keys.push((signer.key_id(), signer.public_key(), None));
    }
    keys.first().context("Synapse's signing key is empty")?;
    for (id, old) in settings.get("old_signing_keys").as_object().into_iter().flatten() {
        let key = old["key"].as_str().and_then(weft_event::unbase64).zip(old["expired_ts"].as_u64());
        let (key, expired_ms) =
            key.with_context(|| format!("old_signing_keys: {id} needs a `key` and an `expired_ts`"))?;
        if keys.iter().all(|(other, ..)| other != id) {
            keys.push((id.clone(), Base64::new(key), Some(expired_ms)));
        }
    }
    Ok(keys)
}

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    run.stage(|run| {
        at_once(Signer::inherit(&*run.folder.store, own_keys(job.settings)?))?;
        at_once(Signer::keep(&*run.folder.store, &job.settings.signing_keys()?[0]))
    })?;

    let sql = "SELECT server_name, key_id, from_server, ts_added_ms, key_json FROM server_keys_json
        ORDER BY ts_added_ms, server_name, key_id, from_server";
    type Document = (OwnedServerName, String, OwnedServerName, u64, Json<Box<RawValue>>);
    run.rows(db, Stage { what: "other servers' keys", named_by: 2, sql }, |run, row: Document| {
        let (server, id, from, fetched_ms, Json(json)) = row;
        // Synapse may have taken a document on a notary's word alone. Then it is not passed on, but its key is kept.
        if cause_of_loss(import_document(&mut run.txn, &json, &from, fetched_ms).map_err(crate::source::refusal))?
            .is_some()
        {
            let document = weft_store::json::loosely(json.get());
            let (current, old) = (&document["verify_keys"][&id], &document["old_verify_keys"][&id]);
            let public = current["key"].as_str().or(old["key"].as_str()).and_then(weft_event::unbase64);
            let until = old["expired_ts"].as_u64().or(document["valid_until_ts"].as_u64()).unwrap_or(0);
            let public = public.ok_or_else(|| crate::source::refusal("its document does not hold it"))?;
            import_key(&mut run.txn, &server, &id, public, until)?;
        }
        Ok(())
    })?;

    let sql = "SELECT server_name, key_id, verify_key, ts_valid_until_ms FROM server_signature_keys k WHERE NOT EXISTS
        (SELECT 1 FROM server_keys_json j WHERE j.server_name = k.server_name AND j.key_id = k.key_id) ORDER BY 1, 2";
    type Key = (OwnedServerName, String, Vec<u8>, Option<u64>);
    run.rows(db, Stage { what: "other servers' keys", named_by: 2, sql }, |run, (server, id, public, until): Key| {
        Ok(import_key(&mut run.txn, &server, &id, public, until.unwrap_or(0))?)
    })
}
