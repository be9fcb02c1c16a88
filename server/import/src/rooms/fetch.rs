//! Reading Synapse's events and the deltas of its state groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::SyncSender,
};

use anyhow::Result;
use ruma::{OwnedDeviceId, OwnedEventId};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_event::Pdu;
use weft_room::import::Order;

use super::Plan;
use crate::source::{Cell, Db, Json, Row, refusal};

const PAGE: usize = 2000;
/// Past this many rows, the deltas of a page are left to be read one at a time.
const MAX_DELTA_ROWS: usize = 100_000;

/// The columns of a [`Fetched`], and the joins that give them to a query of `events e`.
pub const COLUMNS: &str = "e.event_id, e.topological_ordering, e.stream_ordering, e.outlier, g.state_group,
    r.event_id IS NOT NULL, j.internal_metadata, j.json";
pub const JOINS: &str = "LEFT JOIN event_json j ON j.event_id = e.event_id
    LEFT JOIN event_to_state_groups g ON g.event_id = e.event_id LEFT JOIN rejections r ON r.event_id = e.event_id";

pub struct Fetched {
    pub id: String,
    pub order: Order,
    pub outlier: bool,
    pub rejected: bool,
    /// The state after it, or before it if it was rejected.
    pub group: Option<i64>,
    /// The event, or why it can't be read.
    pub parsed: Result<Parsed, String>,
}

pub struct Parsed {
    pub pdu: Pdu,
    /// Whether it had content that its hash does not vouch for, and that is left out.
    pub was_altered: bool,
    pub metadata: Metadata,
    pub unsigned: Unsigned,
}

#[derive(Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub soft_failed: bool,
    pub device_id: Option<OwnedDeviceId>,
    pub txn_id: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Unsigned {
    pub replaces_state: Option<OwnedEventId>,
    #[serde(alias = "knock_room_state")]
    pub invite_room_state: Option<Vec<Box<RawValue>>>,
}

/// A state group as the events that it sets, on top of another group.
pub struct Delta {
    pub base: i64,
    pub events: Vec<String>,
}

pub struct Page {
    pub events: Vec<Fetched>,
    pub deltas: BTreeMap<i64, Delta>,
    /// Whether it ends its room.
    pub is_last: bool,
}

fn parse(plan: &Plan, id: &str, cells: Row) -> Result<Parsed> {
    #[derive(Deserialize)]
    struct Rest<'a> {
        #[serde(default)]
        unsigned: Unsigned,
        #[serde(borrow)]
        content: &'a RawValue,
    }
    let (Json(metadata), json): (_, String) = cells.take()?;
    let (pdu, is_whole) = Pdu::imported(json.as_bytes(), &plan.rules)?;
    if pdu.id != id || pdu.room != plan.id {
        return Err(refusal("its JSON is that of another event"));
    }
    let rest = (!is_whole || pdu.state_key.is_some()).then(|| serde_json::from_str::<Rest<'_>>(&json).ok()).flatten();
    let loosely = |content: &RawValue| weft_store::json::loosely(content.get());
    let was_altered = !is_whole && rest.as_ref().is_some_and(|rest| loosely(rest.content) != loosely(&pdu.content));
    Ok(Parsed { pdu, was_altered, metadata, unsigned: rest.map(|rest| rest.unsigned).unwrap_or_default() })
}

impl Fetched {
    /// `row` starts with [`COLUMNS`].
    pub fn new(plan: &Plan, row: Row) -> Result<Self> {
        let (id, depth, stream, outlier, group, rejected, metadata, json): (String, _, _, _, _, _, Cell, Cell) =
            row.take()?;
        let parsed = parse(plan, &id, Row(vec![metadata, json])).map_err(|cause| cause.to_string());
        Ok(Self { id, order: (depth, stream), outlier, rejected, group, parsed })
    }
}

pub fn one(db: &mut Db, plan: &Plan, id: &str) -> Result<Option<Fetched>> {
    let (sql, mut found) = (format!("SELECT {COLUMNS} FROM events e {JOINS} WHERE e.event_id = $1"), None);
    db.each(&sql, &[id], &mut |row| Fetched::new(plan, row).map(|event| found = Some(event)))?;
    Ok(found)
}

/// Those of `groups` that are deltas, unless they have more than `limit` rows. The others are whole states.
pub fn deltas(db: &mut Db, groups: BTreeSet<i64>, limit: usize) -> Result<BTreeMap<i64, Delta>> {
    let mut deltas = BTreeMap::new();
    if groups.is_empty() {
        return Ok(deltas);
    }
    let sql = format!(
        "SELECT e.state_group, e.prev_state_group, s.event_id FROM state_group_edges e
        LEFT JOIN state_groups_state s ON s.state_group = e.state_group WHERE e.state_group IN ({}) LIMIT {limit}",
        Vec::from_iter(groups.iter().map(i64::to_string)).join(",")
    );
    let rows = db.all::<(i64, i64, Option<String>)>(&sql, &[])?;
    if rows.len() < limit {
        for (group, base, event) in rows {
            deltas.entry(group).or_insert(Delta { base, events: Vec::new() }).events.extend(event);
        }
    }
    Ok(deltas)
}

/// Sends the pages of each room in Synapse's order, those of the first from `after` on, until nobody takes them.
pub fn read_ahead(
    (mut main, mut state): (Db, Db),
    plans: &[Plan],
    mut after: Option<Order>,
    pages: &SyncSender<Result<Page>>,
) -> Result<()> {
    for plan in plans {
        loop {
            let rest = after
                .map(|(depth, stream)| format!("AND (topological_ordering, stream_ordering) > ({depth}, {stream})"));
            let sql = format!(
                "SELECT {COLUMNS} FROM (
                    SELECT event_id, topological_ordering, stream_ordering, outlier FROM events WHERE room_id = $1 {}
                    ORDER BY topological_ordering, stream_ordering LIMIT {PAGE}
                ) AS e {JOINS}",
                rest.unwrap_or_default()
            );
            let mut events = Vec::new();
            main.each(&sql, &[plan.id.as_str()], &mut |row| Fetched::new(plan, row).map(|event| events.push(event)))?;
            events.sort_by_key(|event| event.order);
            let deltas = deltas(&mut state, events.iter().filter_map(|event| event.group).collect(), MAX_DELTA_ROWS)?;
            let is_last = events.len() < PAGE;
            after = events.last().map(|event| event.order).filter(|_| !is_last);
            if pages.send(Ok(Page { events, deltas, is_last })).is_err() {
                return Ok(());
            }
            if is_last {
                break;
            }
        }
    }
    Ok(())
}
