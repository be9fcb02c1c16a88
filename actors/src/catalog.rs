//! The list of all tables, by which any row can be read, and from which the conformance commitments are made.

use std::{collections::BTreeMap, sync::LazyLock};

use weft_store::{
    Error, Result,
    db::{Direction, Snapshot, catalog::Listing, key::read_text},
};

/// Every table, in the order of its keys.
pub fn tables() -> &'static [&'static Listing] {
    static SORTED: LazyLock<Vec<&Listing>> = LazyLock::new(|| {
        let mut tables = crate::TABLES.listings();
        tables.sort_by_key(|table| (table.space, table.name));
        tables
    });
    &SORTED
}

/// The table of a row. Fails unless the row, once read, is written back as the same bytes.
pub fn table_of(key: &[u8], value: &[u8]) -> Result<&'static Listing> {
    let fault = |what: &str| Error::invariant(format!("the row at {} {what}", key.escape_ascii()));
    let (space, mut rest) = key.split_first().ok_or_else(|| fault("has no key"))?;
    let name = read_text(&mut rest).and_then(|_owner| read_text(&mut rest)).unwrap_or_default();
    let table = tables().iter().find(|table| table.space == *space && table.name == name);
    let table = table.ok_or_else(|| fault("is in no table"))?;
    match (table.rewrite)(rest, value) {
        Some(row) if row.0 == rest && row.1 == value => Ok(table),
        _ => Err(fault(&format!("is not a row of {}", table.title()))),
    }
}

/// Reads every row of every table, and counts them by title. The few keys that start with a zero byte are in no table:
/// a start reads them.
pub fn read_whole(read: &dyn Snapshot) -> Result<BTreeMap<String, u64>> {
    let (mut counts, mut outcome) = (BTreeMap::new(), Ok(()));
    read.scan(&[1], &[u8::MAX; 2], Direction::Forward, &mut |key, value| {
        outcome = table_of(key, value).map(|table| *counts.entry(table.title()).or_default() += 1);
        outcome.is_ok()
    })?;
    outcome.map(|()| counts)
}
