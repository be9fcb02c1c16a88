//! The log and its lease in PostgreSQL.
//!
//! Each call is one statement, which commits by itself. So a node that is paused holds no lock.

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use tokio_postgres::{
    Row,
    types::{FromSql, Type},
};

use super::{
    OpenError,
    postgres::{Connections, Value, failed},
};
use crate::{Bid, Head, Log, LogError, Place, Sighting};

/// The lock keeps two nodes that start together from both making the tables. Entries are not compressed, since every
/// commit would wait for that.
const TABLES: &str = "SELECT pg_advisory_xact_lock(2003134068);
    CREATE TABLE IF NOT EXISTS weft_log (index bigint PRIMARY KEY, at timestamptz NOT NULL, data bytea NOT NULL);
    ALTER TABLE weft_log ALTER data SET STORAGE EXTERNAL;
    CREATE TABLE IF NOT EXISTS weft_nodes
        (node text PRIMARY KEY, role text NOT NULL, applied bigint NOT NULL, at timestamptz NOT NULL);
    CREATE TABLE IF NOT EXISTS weft_lease (
        one boolean PRIMARY KEY DEFAULT true CHECK (one), cluster text NOT NULL, format bigint NOT NULL,
        epoch bigint NOT NULL DEFAULT 0, holder text, until timestamptz NOT NULL DEFAULT '-infinity',
        last_index bigint NOT NULL DEFAULT 0, last_epoch bigint NOT NULL DEFAULT 0)";

/// An epoch follows the clock, so that a database that was restored does not give out an old one again.
const ACQUIRE: &str = "UPDATE weft_lease SET holder = $2, format = $3, until = clock_timestamp() + $4 * interval '1s',
        epoch = greatest(epoch + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint)
    WHERE cluster = $1 AND format <= $3 AND until <= clock_timestamp() AND last_index = $5 AND last_epoch = $6
    RETURNING epoch";

const RENEW: &str = "UPDATE weft_lease SET until = clock_timestamp() + $2 * interval '1s'
    WHERE epoch = $1 AND until > clock_timestamp() RETURNING 1";

/// A repeat writes the lease's row again, and so waits for a synchronous standby. A mere read could see an entry that
/// no standby has.
const APPEND: &str = "WITH fence AS (
        UPDATE weft_lease SET last_index = $1, last_epoch = $2
        WHERE epoch = $2 AND (last_index = $1 - 1 OR (last_index = $1 AND last_epoch = $2)) RETURNING 1
    ), entry AS (INSERT INTO weft_log SELECT $1, clock_timestamp(), $3 FROM fence ON CONFLICT DO NOTHING)
    SELECT 1 FROM fence";

const READ: &str = "SELECT data FROM (
        SELECT index, data, sum(length(data)) OVER (ORDER BY index) - length(data) AS before
        FROM weft_log WHERE index > $1 AND index <= $2 ORDER BY index LIMIT 512
    ) AS first WHERE before < 4194304 ORDER BY index";

const TRIM: &str = "DELETE FROM weft_log WHERE index <= least($1, (SELECT min(index) FROM weft_log) + 100000,
    (SELECT index - 1 FROM weft_log WHERE at > now() - $2 * interval '1s' ORDER BY index LIMIT 1))";

const REPORT: &str = "INSERT INTO weft_nodes SELECT $1, $2, $3, clock_timestamp() FROM weft_lease
    ON CONFLICT (node) DO UPDATE SET role = excluded.role, applied = excluded.applied, at = excluded.at";

const SIGHTINGS: &str = "SELECT node, role, applied, (extract(epoch FROM clock_timestamp() - at) * 1000)::bigint
    FROM weft_nodes WHERE at > now() - interval '1 day' ORDER BY node";

const DISSOLVE: &str = "WITH fence AS (DELETE FROM weft_lease WHERE epoch = $1 RETURNING 1),
        entries AS (DELETE FROM weft_log WHERE EXISTS (SELECT FROM fence)),
        nodes AS (DELETE FROM weft_nodes WHERE EXISTS (SELECT FROM fence))
    SELECT 1 FROM fence";

pub struct PostgresLog {
    connections: Connections,
    renewals: Connections,
}

fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, LogError> {
    row.try_get(index).map_err(failed)
}

fn count(row: &Row, index: usize) -> Result<u64, LogError> {
    column(row, index).map(|number: i64| u64::try_from(number).unwrap_or(0))
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

impl PostgresLog {
    /// With `sslmode=require`, the server must show a certificate from the system's roots or from those in `ca_file`.
    /// Call this on the tokio runtime that is to drive the connections.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self, OpenError> {
        Connections::new(url, ca_file).map(|connections| Self { renewals: connections.apart(), connections })
    }

    /// Whether `statement` gave a row.
    async fn holds(&self, statement: &str, values: &[Value<'_>]) -> Result<bool, LogError> {
        Ok(!self.connections.query(statement, values).await?.is_empty())
    }

    async fn has_tables(&self) -> Result<bool, LogError> {
        self.holds("SELECT 1 WHERE to_regclass('weft_lease') IS NOT NULL", &[]).await
    }
}

#[async_trait]
impl Log for PostgresLog {
    async fn head(&self) -> Result<Option<Head>, LogError> {
        let statement = "SELECT cluster, epoch, CASE WHEN until > clock_timestamp() THEN holder END,
            last_index, last_epoch, format FROM weft_lease";
        let rows = match self.connections.query(statement, &[]).await {
            Err(_) if !self.has_tables().await? => return Ok(None),
            rows => rows?,
        };
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Head {
            cluster: column(row, 0)?,
            epoch: count(row, 1)?,
            leader: column(row, 2)?,
            last: Place { index: count(row, 3)?, epoch: count(row, 4)? },
            format: u32::try_from(count(row, 5)?).unwrap_or(u32::MAX),
        }))
    }

    async fn found(&self, cluster: &str, format: u32) -> Result<(), LogError> {
        self.connections.run(TABLES).await?;
        let statement = "INSERT INTO weft_lease (cluster, format) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.holds(statement, &[(&cluster, Type::TEXT), (&i64::from(format), Type::INT8)]).await.map(drop)
    }

    async fn acquire(&self, bid: Bid<'_>, lasts: Duration) -> Result<Option<u64>, LogError> {
        let values: [Value<'_>; 6] = [
            (&bid.cluster, Type::TEXT),
            (&bid.node, Type::TEXT),
            (&i64::from(bid.format), Type::INT8),
            (&lasts.as_secs_f64(), Type::FLOAT8),
            (&signed(bid.at.index), Type::INT8),
            (&signed(bid.at.epoch), Type::INT8),
        ];
        self.connections.query(ACQUIRE, &values).await?.first().map(|row| count(row, 0)).transpose()
    }

    async fn renew(&self, epoch: u64, lasts: Duration) -> Result<bool, LogError> {
        let values: [Value<'_>; 2] = [(&signed(epoch), Type::INT8), (&lasts.as_secs_f64(), Type::FLOAT8)];
        // The lease is given up from another thread than the one that has kept it. And a database that is full refuses the
        // renewals a connection of their own.
        if !lasts.is_zero()
            && let Ok(rows) = self.renewals.query(RENEW, &values).await
        {
            return Ok(!rows.is_empty());
        }
        self.holds(RENEW, &values).await
    }

    async fn append(&self, at: Place, data: &[u8]) -> Result<bool, LogError> {
        let values: [Value<'_>; 3] =
            [(&signed(at.index), Type::INT8), (&signed(at.epoch), Type::INT8), (&data, Type::BYTEA)];
        Ok(!self.connections.query_often(APPEND, &values).await?.is_empty())
    }

    async fn read(&self, after: u64, last: u64) -> Result<Vec<Bytes>, LogError> {
        let rows = self.connections.query(READ, &[(&signed(after), Type::INT8), (&signed(last), Type::INT8)]).await?;
        rows.iter().map(|row| column(row, 0).map(Bytes::copy_from_slice)).collect()
    }

    async fn trim(&self, last: u64, age: Duration) -> Result<(), LogError> {
        self.holds(TRIM, &[(&signed(last), Type::INT8), (&age.as_secs_f64(), Type::FLOAT8)]).await.map(drop)
    }

    async fn report(&self, node: &str, role: &str, applied: u64) -> Result<(), LogError> {
        self.holds(REPORT, &[(&node, Type::TEXT), (&role, Type::TEXT), (&signed(applied), Type::INT8)]).await.map(drop)
    }

    async fn sightings(&self) -> Result<Vec<Sighting>, LogError> {
        let sighting = |row: &Row| {
            let ago = Duration::from_millis(count(row, 3)?);
            Ok(Sighting { node: column(row, 0)?, role: column(row, 1)?, applied: count(row, 2)?, ago })
        };
        self.connections.query(SIGHTINGS, &[]).await?.iter().map(sighting).collect()
    }

    async fn dissolve(&self, epoch: u64) -> Result<bool, LogError> {
        self.holds(DISSOLVE, &[(&signed(epoch), Type::INT8)]).await
    }
}
