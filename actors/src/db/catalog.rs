//! The list of all tables, by which any row can be read, and from which the conformance commitments are made.
//!
//! Each module ends by naming its tables, and its children's lists, in `catalog!`. A test finds what is left out.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Direction, Key, Owner, Snapshot,
    key::read_text,
    sample::sample,
    table::{encode, prefix},
};
use crate::{Error, Result};

/// Makes a module's `TABLES` of its tables and of its children's `TABLES`.
#[macro_export]
macro_rules! catalog {
    ($($part:expr),+ $(,)?) => {
        pub(crate) const TABLES: $crate::db::catalog::Part = $crate::db::catalog::Part::Module(&[$($part.listed(file!())),+]);
    };
}

pub(crate) enum Part {
    Table(Listing),
    Module(&'static [Part]),
}

impl Part {
    pub const fn listed(self, _file: &str) -> Self {
        self
    }

    fn listings(&'static self) -> Vec<&'static Listing> {
        match self {
            Self::Table(listing) => vec![listing],
            Self::Module(parts) => parts.iter().flat_map(Self::listings).collect(),
        }
    }
}

/// A key and its value.
pub type Row = (Vec<u8>, Vec<u8>);

/// A table without its types.
pub struct Listing {
    pub space: u8,
    pub name: &'static str,
    /// The source file that lists it.
    pub file: &'static str,
    draw: fn(u64) -> Result<Row>,
    rewrite: fn(&[u8], &[u8]) -> Option<Row>,
}

fn write<K: Key, V: Serialize>(key: &K, value: &V) -> Row {
    let mut bytes = Vec::new();
    key.write(&mut bytes);
    (bytes, encode(value))
}

impl Listing {
    pub(super) const fn of<O, K, V>(name: &'static str, file: &'static str) -> Self
    where
        O: Owner + ?Sized,
        K: Key + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        Self {
            space: O::SPACE,
            name,
            file,
            draw: |seed| {
                let key: K = sample(seed, "key").map_err(Error::invariant)?;
                Ok(write(&key, &sample::<V>(seed, "value").map_err(Error::invariant)?))
            },
            rewrite: |mut key, value| Some(write(&K::read(&mut key)?, &postcard::from_bytes::<V>(value).ok()?)),
        }
    }

    /// Such as `room.head`.
    pub fn title(&self) -> String {
        match self.space {
            b'g' => format!("global.{}", self.name),
            b'r' => format!("room.{}", self.name),
            b's' => format!("server.{}", self.name),
            b'u' => format!("user.{}", self.name),
            space => format!("{}.{}", space.escape_ascii(), self.name),
        }
    }

    /// A row as the store would hold it, drawn from `seed`.
    pub fn sample(&self, seed: u64) -> Result<Row> {
        let (key, value) = (self.draw)(seed)?;
        Ok(([prefix(self.space, "owner", self.name), key].concat(), value))
    }
}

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
