//! Starting the servers on loopback, each syncing to disk, with no response cache and, as a rule, no rate limit.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

use crate::client::Client;

pub struct Server {
    pub label: String,
    /// The client listener.
    pub address: String,
    /// The client listeners among which a community's people are dealt.
    pub fronts: Vec<String>,
    /// A Weft's `server_name`.
    pub name: String,
    /// The server, and its database if that is a process of its own.
    pub processes: Vec<Child>,
    pub folder: Option<PathBuf>,
    /// A Weft's listener for metrics.
    pub metrics: Option<String>,
    restart: Option<Command>,
}

impl Server {
    pub fn external(address: &str) -> Self {
        let address = address.trim_start_matches("http://").trim_end_matches('/');
        Self {
            label: address.to_owned(),
            address: address.to_owned(),
            fronts: vec![address.to_owned()],
            name: String::new(),
            processes: Vec::new(),
            folder: None,
            metrics: None,
            restart: None,
        }
    }

    pub async fn register(&self) -> Result<Client> {
        Client::anonymous(&self.address).register().await
    }

    async fn await_start(&mut self) -> Result<()> {
        let started = Instant::now();
        while Client::anonymous(&self.address).get("versions").await.is_err() {
            let alive = self.processes.iter_mut().all(|process| matches!(process.try_wait(), Ok(None)));
            let log = || self.folder.as_ref().and_then(|folder| fs::read_to_string(folder.join("log")).ok());
            ensure!(
                alive && started.elapsed().as_secs() < 300,
                "{} did not start: {}",
                self.label,
                log().unwrap_or_default()
            );
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }

    fn stop(&mut self) {
        for mut process in self.processes.drain(..).rev() {
            let _ = Command::new("sh").args(["-c", &format!("kill -TERM {}", process.id())]).status();
            let _ = process.wait();
        }
    }

    pub fn is_weft(&self) -> bool {
        self.restart.is_some()
    }

    /// Stops a Weft and starts it again. Gives the time from starting to its first answer.
    pub async fn restart(&mut self) -> Result<Duration> {
        self.stop();
        let started = Instant::now();
        self.processes.push(self.restart.as_mut().context("only Weft is restarted")?.spawn()?);
        self.await_start().await?;
        Ok(started.elapsed())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// A folder for all servers, with a throwaway certificate authority.
pub struct Lab {
    folder: TempDir,
    /// Whom the servers that start from now on ask for other servers' keys.
    pub notaries: Vec<String>,
}

impl Lab {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Weft bench CA");
        let (ca, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
        let cert = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;
        // PostgreSQL may run as another user, who must be able to pass through.
        let folder =
            tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o711)).tempdir()?;
        for (name, pem) in [("ca.pem", ca.pem()), ("cert.pem", cert.pem()), ("key.pem", key.serialize_pem())] {
            fs::write(folder.path().join(name), pem)?;
        }
        Ok(Self { folder, notaries: Vec::new() })
    }

    /// TLS for a scripted server on 127.0.0.1, with the certificate that the real ones have.
    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let cert = CertificateDer::from_pem_slice(&fs::read(self.folder.path().join("cert.pem"))?)?;
        let key = PrivateKeyDer::from_pem_slice(&fs::read(self.folder.path().join("key.pem"))?)?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(vec![cert], key)?).into())
    }

    /// A server that is not started yet, its folder, and its client and federation ports.
    fn plot(&self, label: &str) -> Result<(Server, PathBuf, u16, u16)> {
        let (plain, secure) = (free_port()?, free_port()?);
        let folder = self.folder.path().join(plain.to_string());
        fs::create_dir_all(folder.join("data"))?;
        let mut server = Server::external(&format!("127.0.0.1:{plain}"));
        (server.label, server.folder) = (label.to_owned(), Some(folder.clone()));
        Ok((server, folder, plain, secure))
    }

    /// A Weft with metrics, and with no rate limits.
    pub async fn weft(&self, label: &str, binary: &Path) -> Result<Server> {
        let metrics = format!("127.0.0.1:{}", free_port()?);
        let settings = format!("metrics.address = '{metrics}'\nrate_limits.enabled = false");
        let mut server = self.start_weft(label, binary, &settings).await?;
        server.metrics = Some(metrics);
        Ok(server)
    }

    /// A Weft with only the settings that it needs to be driven on loopback.
    pub async fn weft_with_defaults(&self, label: &str, binary: &Path) -> Result<Server> {
        self.start_weft(label, binary, "").await
    }

    async fn start_weft(&self, label: &str, binary: &Path, settings: &str) -> Result<Server> {
        let mut server = self.dormant_weft(label, binary, None, settings)?;
        server.restart().await?;
        Ok(server)
    }

    /// A Weft that [`Server::restart`] starts. Without a `name`, it is named after its federation port.
    pub fn dormant_weft(&self, label: &str, binary: &Path, name: Option<&str>, settings: &str) -> Result<Server> {
        let (mut server, folder, plain, secure) = self.plot(label)?;
        let (notaries, name) = (json!(self.notaries), name.map_or(format!("127.0.0.1:{secure}"), str::to_owned));
        let config = format!(
            "server_name = '{name}'
            data_dir = 'data'
            listeners = [{{ address = '127.0.0.1:{plain}' }}, {{ address = '127.0.0.1:{secure}', tls = {{ cert = '../cert.pem', key = '../key.pem' }} }}]
            registration.open = true
            passwords = {{ memory_kib = 8, iterations = 1 }}
            federation = {{ ca_file = '../ca.pem', allow_networks = ['127.0.0.0/8'], notaries = {notaries} }}
            proxy = {{ https = '', http = '' }}
            {settings}"
        );
        fs::write(folder.join("weft.toml"), config)?;
        let mut command = Command::new(binary);
        command.arg("serve").arg("--config").arg(folder.join("weft.toml")).stderr(File::create(folder.join("log"))?);
        (server.restart, server.name) = (Some(command), name);
        Ok(server)
    }

    /// A PostgreSQL of its own, which may still be starting.
    pub fn postgres(&self, bin: &Path) -> Result<Server> {
        let (mut server, folder, port, _) = self.plot("PostgreSQL")?;
        server.processes.push(start_postgres(bin, &folder, port)?);
        Ok(server)
    }

    pub async fn synapse(&self, python: &Path, postgres: Option<&Path>) -> Result<Server> {
        self.dormant_synapse(python, postgres)?.start().await
    }

    pub fn dormant_synapse(&self, python: &Path, postgres: Option<&Path>) -> Result<DormantSynapse> {
        let label = if postgres.is_some() { "Synapse, PostgreSQL" } else { "Synapse, SQLite" };
        let (mut server, folder, plain, secure) = self.plot(label)?;
        let mut database = json!({"name": "sqlite3", "args": {"database": "data/synapse.db"}});
        let port = free_port()?;
        if let Some(bin) = postgres {
            server.processes.push(start_postgres(bin, &folder, port)?);
            database = json!({"name": "psycopg2", "args": {"host": "127.0.0.1", "port": port, "user": "bench", "dbname": "postgres"}});
        }
        let config = synapse_config(plain, secure, &database, &self.notaries);
        fs::write(folder.join("synapse.yaml"), config.to_string())?;
        fs::write(folder.join("log.yaml"), json!({"version": 1, "root": {"level": "WARNING"}}).to_string())?;
        let (name, python) = (format!("127.0.0.1:{secure}"), std::path::absolute(python)?);
        let synapse = DormantSynapse { server, name, folder, postgres_port: port, python };
        synapse.run(&[HOMESERVER, "-c", "synapse.yaml", "--generate-keys"])?;
        Ok(synapse)
    }
}

const HOMESERVER: &str = "synapse.app.homeserver";

/// A Synapse that has its config and its key, and is not started yet. Its PostgreSQL, if it has one, runs.
pub struct DormantSynapse {
    pub server: Server,
    pub name: String,
    pub folder: PathBuf,
    pub postgres_port: u16,
    python: PathBuf,
}

impl DormantSynapse {
    fn command(&self, module: &[&str]) -> Result<Command> {
        let mut command = Command::new(&self.python);
        command.arg("-m").args(module).current_dir(&self.folder);
        command.stdout(File::create(self.folder.join("out"))?).stderr(File::create(self.folder.join("log"))?);
        Ok(command)
    }

    /// Runs one of Synapse's modules, with its arguments, to its end.
    pub fn run(&self, module: &[&str]) -> Result<()> {
        ensure!(self.command(module)?.status()?.success(), "{}", fs::read_to_string(self.folder.join("log"))?);
        Ok(())
    }

    pub async fn start(mut self) -> Result<Server> {
        let process = self.command(&[HOMESERVER, "-c", "synapse.yaml"])?.spawn()?;
        self.server.processes.push(process);
        self.server.await_start().await?;
        Ok(self.server)
    }
}

fn start_postgres(bin: &Path, folder: &Path, port: u16) -> Result<Child> {
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65_534;
    let data = folder.join("data");
    // PostgreSQL refuses to run as root.
    let root = fs::metadata(&data)?.uid() == 0;
    if root {
        std::os::unix::fs::chown(&data, Some(NOBODY), None)?;
    }
    let command = |name: &str| {
        let mut command = Command::new(bin.join(name));
        command.arg("-D").arg(&data).current_dir(&data);
        if root {
            command.uid(NOBODY);
        }
        command
    };
    let made =
        command("initdb").args(["--username=bench", "--auth=trust", "--locale=C", "--encoding=UTF8"]).output()?;
    ensure!(made.status.success(), "initdb failed: {made:?}");
    let options = ["-p", &port.to_string(), "-h", "127.0.0.1", "-k", ""].map(str::to_owned);
    Ok(command("postgres").args(options).stderr(File::create(folder.join("postgres.log"))?).spawn()?)
}

fn synapse_config(plain: u16, secure: u16, database: &Value, notaries: &[String]) -> Value {
    let open = json!({"per_second": 1_000_000, "burst_count": 1_000_000});
    let listener = |port: u16, api: &str| json!({"port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "tls": port == secure, "resources": [{"names": [api]}]});
    json!({
        "server_name": format!("127.0.0.1:{secure}"),
        "listeners": [listener(plain, "client"), listener(secure, "federation")],
        "database": database,
        "log_config": "log.yaml",
        "signing_key_path": "signing.key",
        "tls_certificate_path": "../cert.pem",
        "tls_private_key_path": "../key.pem",
        "federation_custom_ca_list": ["../ca.pem"],
        "ip_range_blacklist": [],
        "trusted_key_servers": Vec::from_iter(notaries.iter().map(|name| json!({"server_name": name}))),
        "report_stats": false,
        "macaroon_secret_key": "bench",
        "enable_registration": true,
        "enable_registration_without_verification": true,
        "bcrypt_rounds": 4,
        "caches": {"sync_response_cache_duration": 0},
        "rc_message": open,
        "rc_registration": open,
        "rc_login": {"address": open, "account": open},
        "rc_presence": {"per_user": open},
        "rc_invites": {"per_room": open, "per_user": open, "per_issuer": open},
        "rc_key_requests": open,
        "rc_media_create": open,
        "rc_room_creation": open,
        "rc_joins": {"local": open, "remote": open},
        "rc_joins_per_room": open,
        "rc_federation": {"sleep_limit": 1_000_000, "reject_limit": 1_000_000, "concurrent": 100},
    })
}
