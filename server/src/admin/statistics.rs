//! Which users and rooms take the space.

use std::cmp::Reverse;

use ruma::{OwnedRoomId, OwnedUserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_accounts::profile;
use weft_room::AdminView;
use weft_store::{Error, Result};

use super::{
    AdminRequest, Routes,
    page::{Paging, holds},
};
use crate::http::Json;

const LARGEST_ROOMS: usize = 10;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/statistics/users/media", media);
    routes.get("v1/statistics/database/rooms", rooms);
}

fn media(ask: &AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Filter {
        #[serde(default)]
        from_ts: u64,
        until_ts: Option<u64>,
        search_term: Option<String>,
    }
    #[derive(Serialize)]
    struct Row {
        user_id: OwnedUserId,
        displayname: Option<String>,
        media_count: usize,
        media_length: u64,
    }
    let (filter, paging, mut rows) = (ask.query::<Filter>()?, ask.query::<Paging>()?, Vec::new());
    let times = filter.from_ts..=filter.until_ts.unwrap_or(u64::MAX);
    if times.is_empty() {
        return Err(Error::invalid_param("`until_ts` is before `from_ts`."));
    }
    for (user_id, _) in ask.admin.accounts()? {
        let records = ask.admin.media().uploads(&user_id)?.into_iter().map(|stored| stored.record);
        let files = records.filter(|record| times.contains(&record.created_ms)).filter_map(|record| record.file);
        let lengths = Vec::from_iter(files.map(|file| file.length));
        if lengths.is_empty() {
            continue;
        }
        let profile = profile::local(&ask.admin.hs.reader(), &user_id, None)?;
        let displayname = profile.get("displayname").and_then(Value::as_str).map(str::to_owned);
        let term = filter.search_term.as_deref();
        if holds(Some(user_id.localpart()), term) || holds(displayname.as_deref(), term) {
            rows.push(Row { user_id, displayname, media_count: lengths.len(), media_length: lengths.iter().sum() });
        }
    }
    paging.answer("users", paging.sorted(rows, "user_id")?, |next| next)
}

fn rooms(ask: &AdminRequest) -> Result<Json> {
    #[derive(Serialize)]
    struct Row {
        room_id: OwnedRoomId,
        estimated_size: u64,
    }
    let row = |view: &AdminView<'_>| Ok(Row { room_id: view.id().to_owned(), estimated_size: view.estimated_bytes()? });
    let mut rows = AdminView::all(&ask.admin)?.iter().map(row).collect::<Result<Vec<_>>>()?;
    rows.sort_by_key(|row| Reverse(row.estimated_size));
    rows.truncate(ask.query::<Paging>()?.limit.unwrap_or(LARGEST_ROOMS));
    Json::field("rooms", rows)
}
