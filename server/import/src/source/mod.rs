//! Synapse's database, of either kind, opened for reading only. Queries name their parameters `$1`, `$2` and so on.

mod postgres;
mod row;
mod sqlite;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};

pub use self::row::{Cell, FromRow, Json, Row, refusal};

#[derive(Clone)]
pub enum Address {
    Sqlite(PathBuf),
    /// libpq's keywords, and their values.
    Postgres(BTreeMap<String, String>),
}

pub enum Db {
    Sqlite(rusqlite::Connection),
    Postgres(Box<::postgres::Client>),
}

impl Address {
    /// What shows that a Synapse is using the database, if anything does.
    pub fn signs_of_life(&self) -> Result<Option<String>> {
        match self {
            Self::Sqlite(path) => sqlite::signs_of_life(path),
            Self::Postgres(_) => postgres::signs_of_life(&mut Db::open(self)?),
        }
    }
}

impl Db {
    pub fn open(address: &Address) -> Result<Self> {
        match address {
            Address::Sqlite(path) => {
                sqlite::open(path).map(Self::Sqlite).with_context(|| format!("can't read {}", path.display()))
            }
            Address::Postgres(args) => postgres::open(args)
                .map(|client| Self::Postgres(Box::new(client)))
                .context("can't connect to PostgreSQL"),
        }
    }

    /// For a connection that only looks rows up by key. With stale statistics, PostgreSQL might read a whole table for each page.
    pub fn open_for_lookups(address: &Address) -> Result<Self> {
        let mut db = Self::open(address)?;
        if let Self::Postgres(client) = &mut db {
            client.batch_execute("SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off")?;
        }
        Ok(db)
    }

    /// Visits the rows as they come, so they need not fit in memory.
    pub fn each(&mut self, sql: &str, params: &[&str], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        match self {
            Self::Sqlite(connection) => sqlite::each(connection, sql, params, visit),
            Self::Postgres(client) => postgres::each(client, sql, params, visit),
        }
    }

    pub fn all<T: FromRow>(&mut self, sql: &str, params: &[&str]) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, &mut |row| row.take().map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// The one number that `sql` gives, with zero for a null or for no row.
    pub fn number(&mut self, sql: &str, params: &[&str]) -> Result<i64> {
        Ok(self.all::<(Option<i64>,)>(sql, params)?.pop().and_then(|(number,)| number).unwrap_or(0))
    }

    /// Whether the schema has a table, and in it a column. It is for those that only later versions have.
    pub fn has(&mut self, table: &str, column: &str) -> Result<bool> {
        let sql = match self {
            Self::Sqlite(_) => "SELECT COUNT(*) FROM pragma_table_info($1) WHERE name = $2",
            Self::Postgres(_) => {
                "SELECT COUNT(*) FROM pg_attribute WHERE attrelid = to_regclass($1) AND CAST(attname AS TEXT) = $2"
            }
        };
        Ok(self.number(sql, &[table, column])? > 0)
    }

    /// `table.column` for a query, or a null if the schema lacks it.
    pub fn optional(&mut self, table: &str, column: &str) -> Result<String> {
        Ok(if self.has(table, column)? { format!("{table}.{column}") } else { "NULL".to_owned() })
    }
}

fn failed(sql: &str) -> String {
    let start = Vec::from_iter(sql.split_whitespace().skip_while(|word| *word != "FROM").take(2));
    format!("can't read Synapse's database, in a query {}", start.join(" "))
}
