//! Reading SQLite.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags, params_from_iter, types::ValueRef};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::{Cell, Row, failed};

/// Synapse keeps its database in WAL mode, in which each open connection holds a lock on the file.
pub fn signs_of_life(path: &Path) -> Result<Option<String>> {
    let file = File::open(path).with_context(|| format!("can't read {}", path.display()))?;
    let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?;
    Ok(holder.map(|_| format!("Another process has {} open", path.display())))
}

pub fn open(path: &Path) -> Result<Connection> {
    // The log lies beside the file itself, and not beside a link to it.
    let path = &path.canonicalize()?;
    // Even a reader would make a write-ahead log and its index, so a database that has none is opened as immutable.
    let has_log = ["-wal", "-journal"].iter().any(|end| Path::new(&format!("{}{end}", path.display())).exists());
    let escaped = path.to_string_lossy().replace('%', "%25").replace('?', "%3f").replace('#', "%23");
    let uri = format!("file:{escaped}?{}", if has_log { "mode=ro" } else { "immutable=1" });
    let connection = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    connection.execute_batch("PRAGMA cache_size = -32768; SELECT COUNT(*) FROM sqlite_master")?;
    Ok(connection)
}

pub fn each(
    connection: &Connection,
    sql: &str,
    params: &[&str],
    visit: &mut dyn FnMut(Row) -> Result<()>,
) -> Result<()> {
    let mut statement = connection.prepare(&sql.replace('$', "?")).with_context(|| failed(sql))?;
    let columns = statement.column_count();
    let mut rows = statement.query(params_from_iter(params)).with_context(|| failed(sql))?;
    while let Some(row) = rows.next().with_context(|| failed(sql))? {
        let cells = (0..columns).map(|index| {
            Ok(match row.get_ref(index)? {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(number) => Cell::Int(number),
                ValueRef::Real(number) => Cell::Int(number as i64),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    String::from_utf8(bytes.to_vec()).map_or_else(|error| Cell::Bytes(error.into_bytes()), Cell::Text)
                }
            })
        });
        visit(Row(cells.collect::<Result<_>>()?))?;
    }
    Ok(())
}
