//! Changes of thread subscriptions, for sliding sync and for paging back from there (MSC4308).

use std::collections::BTreeMap;

use ruma::{OwnedEventId, OwnedRoomId, UserId};
use serde::{Deserialize, Serialize};
use weft_accounts::account_data::threads;
use weft_store::{
    Error, Result,
    db::{Position, Reader, Seq},
    token::{RowToken, SyncToken},
};

const USUAL_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Serialize)]
struct Change {
    #[serde(skip_serializing_if = "Option::is_none")]
    automatic: Option<bool>,
    bump_stamp: u64,
}

type ByRoom = BTreeMap<OwnedRoomId, BTreeMap<OwnedEventId, Change>>;

#[derive(Default, Serialize)]
pub struct Page {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    subscribed: ByRoom,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    unsubscribed: ByRoom,
    /// Where older changes go on, as a sync and as the route for paging name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_batch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<String>,
}

impl Page {
    pub(crate) fn is_empty(&self) -> bool {
        self.subscribed.is_empty() && self.unsubscribed.is_empty()
    }

    fn read(reader: &Reader, user: &UserId, range: std::ops::Range<Seq>, limit: Option<usize>) -> Result<Self> {
        let (mut page, limit) = (Self::default(), limit.unwrap_or(USUAL_LIMIT).clamp(1, MAX_LIMIT));
        let mut changes = threads::changes(reader, user, range, limit + 1)?;
        if changes.len() > limit {
            changes.truncate(limit);
            page.end = changes.last().map(|(oldest, ..)| RowToken(*oldest).to_string());
        }
        for (seq, (room, root), subscription) in changes {
            let change = Change { automatic: subscription.is_automatic(), bump_stamp: seq.position.0 };
            let section = if change.automatic.is_some() { &mut page.subscribed } else { &mut page.unsubscribed };
            section.entry(room).or_default().insert(root, change);
        }
        Ok(page)
    }

    /// The newest changes after `since`.
    pub(crate) fn latest(
        reader: &Reader,
        user: &UserId,
        since: Option<Position>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let page = Self::read(reader, user, Seq::after(since.unwrap_or_default())..Seq::after(reader.position), limit)?;
        Ok(Self { prev_batch: page.end, end: None, ..page })
    }
}

#[derive(Deserialize)]
pub struct Query {
    dir: String,
    from: Option<String>,
    to: Option<String>,
    limit: Option<usize>,
}

/// `to` is the `pos` of a sliding sync, or a token as for `from`.
pub fn page(reader: &Reader, user: &UserId, query: &Query) -> Result<Page> {
    if query.dir != "b" || query.limit == Some(0) {
        return Err(Error::invalid_param("`dir` must be `b`, and `limit` at least 1."));
    }
    let from = query.from.as_deref().map_or(Ok(RowToken(Seq::after(reader.position))), str::parse)?;
    let to = match query.to.as_deref().map(str::parse) {
        Some(Ok(RowToken(to))) => to,
        _ => Seq::after(SyncToken::since(reader, query.to.as_deref())?.unwrap_or_default()),
    };
    Page::read(reader, user, to..from.0, query.limit)
}
