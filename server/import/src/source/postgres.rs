//! Reading PostgreSQL.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use postgres::{
    Client, Config, NoTls,
    config::{Host, SslMode},
    fallible_iterator::FallibleIterator,
    types::{FromSql, Type},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cell, Db, Row, failed};
use crate::settings::read_text;

const APPLICATION: &str = "weft import";

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(match *kind {
            Type::BOOL => Self::Int(bool::from_sql(kind, raw)?.into()),
            Type::INT2 => Self::Int(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Int(i64::from_sql(kind, raw)?),
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR => Self::Text(String::from_sql(kind, raw)?),
            _ => return Err(format!("a column is of the type {kind}").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Synapse holds a pool of connections, which have no application's name unless its config gives one.
pub fn signs_of_life(db: &mut Db) -> Result<Option<String>> {
    let sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = current_user
        AND backend_type = 'client backend' AND application_name NOT IN ($1, 'psql', 'pg_dump')";
    let others = db.number(sql, &[APPLICATION])?;
    Ok((others > 1).then(|| format!("{others} other connections, perhaps a pooler's, are open to Synapse's database")))
}

/// The password in libpq's password file, whose lines are `host:port:database:user:password`.
fn filed_password(file: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    Ok(read_text(file)?.lines().find_map(|line| {
        let line = line.replace("\\\\", "\0").replace("\\:", "\u{1}");
        let mut fields = line.splitn(5, ':').map(|field| field.replace('\0', "\\").replace('\u{1}', ":"));
        let matches = wanted.iter().all(|wanted| fields.next().is_some_and(|field| field == "*" || field == *wanted));
        fields.next().filter(|_| matches)
    }))
}

fn tls(roots_file: Option<String>) -> Result<MakeRustlsConnect> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = roots_file {
        let text = read_text(Path::new(&file))?;
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
    }
    #[expect(deprecated, reason = "the daemon uses ring too")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(MakeRustlsConnect::new(
        builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth(),
    ))
}

/// As in libpq, what `args` leaves out comes from the environment, and then from the defaults.
pub fn open(args: &BTreeMap<String, String>) -> Result<Client> {
    let given = |key: &str, variable: &str| args.get(key).cloned().or_else(|| env::var(variable).ok());
    let mut config: Config = args.get("dsn").map_or(Ok(Config::new()), |dsn| dsn.parse())?;
    config.application_name(APPLICATION).connect_timeout(Duration::from_secs(20));
    if let Some(name) = args.get("database").cloned().or(given("dbname", "PGDATABASE")) {
        config.dbname(&name);
    }
    given("user", "PGUSER").map(|user| config.user(&user));
    given("password", "PGPASSWORD").map(|password| config.password(password));
    given("options", "PGOPTIONS").map(|options| config.options(&options));
    if config.get_hosts().is_empty() {
        for port in given("port", "PGPORT").iter().flat_map(|ports| ports.split(',')) {
            config.port(port.trim().parse().context("its port")?);
        }
        let hosts = given("host", "PGHOST").or(args.get("hostaddr").cloned());
        for host in hosts.as_deref().unwrap_or("/var/run/postgresql,/tmp").split(',') {
            config.host(host.trim());
        }
    }
    let home = env::home_dir().map(|home| home.join(".pgpass")).filter(|file| file.exists());
    if let (None, Some(file)) = (config.get_password(), given("passfile", "PGPASSFILE").map(PathBuf::from).or(home)) {
        let host = if let Some(Host::Tcp(host)) = config.get_hosts().first() { host } else { "localhost" };
        let (port, user) =
            (config.get_ports().first().unwrap_or(&5432).to_string(), config.get_user().unwrap_or_default());
        let password = filed_password(&file, [host, &port, config.get_dbname().unwrap_or(user), user])?;
        password.map(|password| config.password(password));
    }
    if given("sslmode", "PGSSLMODE").is_some_and(|mode| mode == "require" || mode.starts_with("verify")) {
        config.ssl_mode(SslMode::Require);
    }
    let mut client = match config.get_ssl_mode() {
        SslMode::Require => config.connect(tls(given("sslrootcert", "PGSSLROOTCERT"))?)?,
        _ => config.connect(NoTls)?,
    };
    client.batch_execute("SET default_transaction_read_only = on; SET statement_timeout = 0; SET jit = off")?;
    Ok(client)
}

pub fn each(client: &mut Client, sql: &str, params: &[&str], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
    let typed = params.iter().map(|param| (param, Type::TEXT));
    let mut rows = client.query_typed_raw(sql, typed).with_context(|| failed(sql))?;
    while let Some(row) = rows.next().with_context(|| failed(sql))? {
        let cells = (0..row.len()).map(|index| row.try_get(index)).collect::<Result<_, _>>();
        visit(Row(cells.with_context(|| failed(sql))?))?;
    }
    Ok(())
}
