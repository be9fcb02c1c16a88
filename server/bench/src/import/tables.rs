//! Bulk loading into Synapse's tables, each through a `psql` of its own.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt::Display,
    io::{BufWriter, Write},
    path::Path,
    process::{Child, ChildStdin, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub struct Psql<'a> {
    pub bin: &'a Path,
    pub port: u16,
}

impl Psql<'_> {
    fn command(&self, statements: &[&str]) -> Command {
        let mut command = Command::new(self.bin.join("psql"));
        command.args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-U", "bench", "-d", "postgres"]);
        command.arg("-p").arg(self.port.to_string()).stdout(Stdio::null());
        command.args(statements.iter().flat_map(|statement| ["-c", statement]));
        command
    }

    pub fn run(&self, statements: &[&str]) -> Result<()> {
        ensure!(self.command(statements).status()?.success(), "psql failed in one of {statements:?}");
        Ok(())
    }
}

/// A value that is NULL if it is missing.
pub struct Nullable<T>(pub Option<T>);

const NULL: &str = "\\N";

impl<T: Display> Display for Nullable<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(out),
            None => out.write_str(NULL),
        }
    }
}

pub fn bytea(bytes: &[u8]) -> String {
    bytes.iter().fold("\\x".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}

pub struct Tables<'a> {
    psql: &'a Psql<'a>,
    copies: BTreeMap<&'static str, (Child, BufWriter<ChildStdin>)>,
}

impl<'a> Tables<'a> {
    pub fn new(psql: &'a Psql<'a>) -> Self {
        Self { psql, copies: BTreeMap::new() }
    }

    /// `table` is `NAME (COLUMNS)`. No value may have a tab or a line break.
    pub fn add(&mut self, table: &'static str, values: &[&dyn Display]) -> Result<()> {
        let (_, rows) = match self.copies.entry(table) {
            Entry::Occupied(copy) => copy.into_mut(),
            Entry::Vacant(copy) => {
                // The tables are loaded side by side, so no foreign key can be checked yet.
                let statements = ["SET session_replication_role = replica", &format!("COPY {table} FROM STDIN")];
                let mut psql = self.psql.command(&statements).stdin(Stdio::piped()).spawn()?;
                let input = psql.stdin.take().context("psql has no input")?;
                copy.insert((psql, BufWriter::with_capacity(1 << 16, input)))
            }
        };
        let escaped = |text: String| if text == NULL { text } else { text.replace('\\', "\\\\") };
        let row = Vec::from_iter(values.iter().map(|value| escaped(value.to_string()))).join("\t");
        writeln!(rows, "{row}").with_context(|| format!("psql takes no more rows for {table}"))
    }

    pub fn finish(self) -> Result<()> {
        for (table, (mut psql, mut rows)) in self.copies {
            rows.flush()?;
            drop(rows);
            ensure!(psql.wait()?.success(), "psql could not load {table}");
        }
        Ok(())
    }
}
