//! Work that runs in the background: deletions of rooms and purges of history.

use ruma::OwnedRoomId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weft_store::Result;

use super::{AdminRequest, Routes, rooms};
use crate::http::Json;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/scheduled_tasks", list);
    // A migration ends before the server listens, so none is ever seen to run.
    routes.get("v1/background_updates/status", |_| Json::of(json!({"enabled": true, "current_updates": {}})));
}

#[derive(Serialize)]
struct Row {
    id: String,
    action: &'static str,
    status: &'static str,
    timestamp_ms: u64,
    resource_id: OwnedRoomId,
    result: Option<Value>,
    error: Option<String>,
}

fn list(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        #[serde(default)]
        action_name: Vec<String>,
        #[serde(default, alias = "job_status")]
        status: Vec<String>,
        resource_id: Option<String>,
        max_timestamp: Option<u64>,
    }
    let (filter, mut rows) = (ask.query::<Filter>()?, Vec::new());
    for (room, deletion) in ask.admin.deletions()? {
        let ((status, error), result) = (rooms::progress(&deletion), Some(json!(rooms::outcome(&deletion))));
        let (id, timestamp_ms, action) = (deletion.id, 0, "shutdown_and_purge_room");
        rows.push(Row { id, action, status, timestamp_ms, resource_id: room, result, error });
    }
    for (id, purge) in ask.admin.purges()? {
        let (status, error) = match purge.outcome {
            None => ("active", None),
            Some(Ok(_)) => ("complete", None),
            Some(Err(error)) => ("failed", Some(error)),
        };
        let (timestamp_ms, resource_id) = (purge.asked_ms, purge.room);
        rows.push(Row { id, action: "purge_history", status, timestamp_ms, resource_id, result: None, error });
    }
    let allows = |asked: &[String], value: &str| asked.is_empty() || asked.iter().any(|one| one == value);
    rows.retain(|row| {
        allows(&filter.action_name, row.action)
            && allows(&filter.status, row.status)
            && allows(filter.resource_id.as_slice(), row.resource_id.as_str())
            && filter.max_timestamp.is_none_or(|latest| row.timestamp_ms <= latest)
    });
    rows.sort_by_key(|row| row.timestamp_ms);
    Json::field("scheduled_tasks", rows)
}
