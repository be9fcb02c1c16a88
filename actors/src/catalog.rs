//! The list of all tables, by which any row can be read, and from which the conformance commitments are made.

use std::sync::LazyLock;

use weft_store::{
    Error, Result,
    db::{catalog::Listing, key::read_text},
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
