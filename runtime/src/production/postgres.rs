//! Connections to PostgreSQL, one for each call under way.

use std::{error::Error, path::Path, time::Duration};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::AbortHandle};
use tokio_postgres::{
    Client, Config, NoTls, Row,
    config::{SslMode, TargetSessionAttrs},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{OpenError, network, tls};
use crate::LogError;

/// A commit must be on disk, and a call that its caller gave up on must not wait for a lock for ever.
const SESSION: &str = "SET lock_timeout = '2s'; SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// For each host of the URL, so that a dead one is passed over within a lease.
const USUAL_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) type Value<'a> = (&'a (dyn ToSql + Sync), Type);

struct Driver(AbortHandle);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Connection {
    client: Client,
    _driver: Driver,
}

pub(super) struct Connections {
    config: Config,
    tls: Option<MakeRustlsConnect>,
    idle: Mutex<Vec<Connection>>,
    /// Connections are driven here, since the thread that writes the store may block.
    pool: Handle,
}

/// The client's own message leaves out the cause.
fn explained(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

impl Connections {
    /// Connects to nothing yet.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self, OpenError> {
        let mut config: Config = url.parse().map_err(|error| OpenError::Postgres(explained(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(OpenError::Postgres("it names no host".to_owned()));
        }
        config.application_name("weft").target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(USUAL_CONNECT_TIMEOUT);
        }
        let roots = (config.get_ssl_mode() == SslMode::Require).then(|| network::roots(ca_file)).transpose()?;
        let tls = roots.map(|roots| MakeRustlsConnect::new(tls::client(roots)));
        Ok(Self { config, tls, idle: Mutex::default(), pool: Handle::current() })
    }

    async fn connect(&self) -> Result<Connection, LogError> {
        let (config, tls) = (self.config.clone(), self.tls.clone());
        let (made, client) = tokio::sync::oneshot::channel();
        let driver = self.pool.spawn(async move {
            match tls {
                Some(tls) => drive(config.connect(tls).await, made).await,
                None => drive(config.connect(NoTls).await, made).await,
            }
        });
        let _driver = Driver(driver.abort_handle());
        let client = client.await.map_err(|_| LogError("the server is stopping".to_owned()))?.map_err(failed)?;
        client.batch_execute(SESSION).await.map_err(failed)?;
        Ok(Connection { client, _driver })
    }

    /// A call that fails or is dropped takes its connection with it.
    pub async fn query(&self, statement: &str, values: &[Value<'_>]) -> Result<Vec<Row>, LogError> {
        let connection = self.take().await?;
        let rows = connection.client.query_typed(statement, values).await.map_err(failed)?;
        self.idle.lock().push(connection);
        Ok(rows)
    }

    /// Runs several statements as one transaction.
    pub async fn run(&self, statements: &str) -> Result<(), LogError> {
        self.take().await?.client.batch_execute(statements).await.map_err(failed)
    }

    async fn take(&self) -> Result<Connection, LogError> {
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| !idle.client.is_closed());
        match idle {
            Some(idle) => Ok(idle),
            None => self.connect().await,
        }
    }
}

pub(super) fn failed(error: tokio_postgres::Error) -> LogError {
    LogError(format!("PostgreSQL: {}", explained(&error)))
}

async fn drive(
    connected: Result<(Client, impl Future), tokio_postgres::Error>,
    made: tokio::sync::oneshot::Sender<Result<Client, tokio_postgres::Error>>,
) {
    match connected {
        Ok((client, connection)) => {
            drop(made.send(Ok(client)));
            connection.await;
        }
        Err(error) => drop(made.send(Err(error))),
    }
}
