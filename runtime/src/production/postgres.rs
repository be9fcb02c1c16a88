//! Connections to PostgreSQL, one for each call under way.

use std::{collections::BTreeMap, error::Error, path::Path};

use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::{runtime::Handle, task::AbortHandle};
use tokio_postgres::{
    Client, Config, NoTls, Row, Statement,
    config::{Host, SslMode, TargetSessionAttrs},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{OpenError, network, tls};
use crate::LogError;

/// A commit must be on disk, a standby's too, and a call that its caller gave up on must not wait for a lock for ever.
const SESSION: &str = "SET lock_timeout = '2s'; SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local')";
const USUAL_PORT: u16 = 5432;

pub(super) type Value<'a> = (&'a (dyn ToSql + Sync), Type);

struct Driver(AbortHandle);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct Connection {
    client: Client,
    prepared: BTreeMap<&'static str, Statement>,
    _driver: Driver,
}

pub(super) struct Connections {
    /// One for each host of the URL.
    hosts: Vec<Config>,
    tls: Option<MakeRustlsConnect>,
    idle: Mutex<Vec<Connection>>,
    /// Connections are driven here, since the thread that writes the store may block. Without it, each is driven by the
    /// runtime that asks for it.
    pool: Option<Handle>,
}

/// The client's own message leaves out the cause.
fn explained(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

/// The client would try the hosts in turn, and wait for ever at one that takes a connection and then hangs.
fn by_host(all: &Config) -> Vec<Config> {
    let (hosts, addresses, ports) = (all.get_hosts(), all.get_hostaddrs(), all.get_ports());
    Vec::from_iter((0..hosts.len().max(addresses.len())).map(|number| {
        let mut one = Config::new();
        hosts.get(number).map(|host| match host {
            Host::Tcp(name) => one.host(name),
            Host::Unix(path) => one.host_path(path),
        });
        addresses.get(number).map(|address| one.hostaddr(*address));
        one.port(ports.get(number).or(ports.first()).copied().unwrap_or(USUAL_PORT));
        all.get_user().map(|user| one.user(user));
        all.get_password().map(|password| one.password(password));
        all.get_dbname().map(|name| one.dbname(name));
        all.get_options().map(|options| one.options(options));
        one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
        one.channel_binding(all.get_channel_binding()).application_name("weft");
        one.target_session_attrs(TargetSessionAttrs::ReadWrite);
        one
    }))
}

/// Closes the idle connections if it is dropped while it has them.
struct Doubt<'a>(Option<&'a Mutex<Vec<Connection>>>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|idle| idle.lock().clear());
    }
}

impl Connections {
    /// Connects to nothing yet.
    pub fn new(url: &str, ca_file: Option<&Path>) -> Result<Self, OpenError> {
        let config: Config = url.parse().map_err(|error| OpenError::Postgres(explained(&error)))?;
        let hosts = by_host(&config);
        if hosts.is_empty() {
            return Err(OpenError::Postgres("it names no host".to_owned()));
        }
        let roots = (config.get_ssl_mode() == SslMode::Require).then(|| network::roots(ca_file)).transpose()?;
        let tls = roots.map(|roots| MakeRustlsConnect::new(tls::client(roots)));
        Ok(Self { hosts, tls, idle: Mutex::default(), pool: Some(Handle::current()) })
    }

    /// Other connections to the same hosts, for a caller that must not wait for the pool.
    pub fn apart(&self) -> Self {
        Self { hosts: self.hosts.clone(), tls: self.tls.clone(), idle: Mutex::default(), pool: None }
    }

    async fn connect(&self, host: &Config) -> Result<Connection, LogError> {
        let (config, tls) = (host.clone(), self.tls.clone());
        let (made, client) = tokio::sync::oneshot::channel();
        let driver = self.pool.clone().unwrap_or_else(Handle::current).spawn(async move {
            match tls {
                Some(tls) => drive(config.connect(tls).await, made).await,
                None => drive(config.connect(NoTls).await, made).await,
            }
        });
        let _driver = Driver(driver.abort_handle());
        let client = client.await.map_err(|_| LogError("the server is stopping".to_owned()))?.map_err(failed)?;
        client.batch_execute(SESSION).await.map_err(failed)?;
        Ok(Connection { client, prepared: BTreeMap::new(), _driver })
    }

    fn release(&self, connection: Connection, mut doubt: Doubt<'_>) {
        doubt.0.take();
        self.idle.lock().push(connection);
    }

    /// A call that fails or is dropped takes its connection with it, and the idle ones, whose host may hang too.
    pub async fn query(&self, statement: &str, values: &[Value<'_>]) -> Result<Vec<Row>, LogError> {
        let (connection, doubt) = (self.take().await?, Doubt(Some(&self.idle)));
        let rows = connection.client.query_typed(statement, values).await.map_err(failed)?;
        self.release(connection, doubt);
        Ok(rows)
    }

    /// Plans the statement once for each connection. So its best plan must not depend on how large the tables are.
    pub async fn query_often(&self, statement: &'static str, values: &[Value<'_>]) -> Result<Vec<Row>, LogError> {
        let (mut connection, doubt) = (self.take().await?, Doubt(Some(&self.idle)));
        let (values, types): (Vec<_>, Vec<_>) = values.iter().cloned().unzip();
        if !connection.prepared.contains_key(statement) {
            let prepared = connection.client.prepare_typed(statement, &types).await.map_err(failed)?;
            connection.prepared.insert(statement, prepared);
        }
        let rows = connection.client.query(&connection.prepared[statement], &values).await.map_err(failed)?;
        self.release(connection, doubt);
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
            None => Ok(select_ok(self.hosts.iter().map(|host| Box::pin(self.connect(host)))).await?.0),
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
