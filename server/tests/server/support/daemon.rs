//! A `weft` process in a folder of its own, with a plain listener for clients and a TLS one for federation.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use super::{User, eventually};

/// A throwaway authority, and a certificate from it for loopback.
pub struct Tls {
    pub ca: String,
    pub cert: String,
    pub key: String,
}

pub static TLS: LazyLock<Tls> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Weft test CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert =
        CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    Tls { ca: ca.pem(), cert: cert.pem(), key: key.serialize_pem() }
});

/// A free port below the ephemeral range, so that no outgoing connection takes it while its daemon is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 10_000 + (std::process::id() % 22_000 * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 22_000;
        if TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}

fn laid_over(usual: &str, settings: &str) -> toml::Table {
    let mut config: toml::Table = usual.parse().unwrap();
    for (key, value) in settings.parse::<toml::Table>().unwrap() {
        match (config.get_mut(&key), value) {
            (Some(toml::Value::Table(section)), toml::Value::Table(more)) => section.extend(more),
            (_, value) => drop(config.insert(key, value)),
        }
    }
    config
}

pub struct Daemon {
    pub name: String,
    /// The plain listener, as `http://127.0.0.1:PORT`.
    pub url: String,
    pub folder: TempDir,
    pub environment: Vec<(&'static str, String)>,
    /// A command that `weft` runs under, such as `prlimit`.
    pub launcher: Vec<String>,
    child: Option<Child>,
}

impl Daemon {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` is TOML, whose keys are laid over the usual ones.
    pub fn with(settings: &str) -> Self {
        let mut daemon = Self::prepare(settings);
        daemon.restart();
        daemon
    }

    /// Writes the daemon's files without starting it.
    pub fn prepare(settings: &str) -> Self {
        let (folder, plain, secure) = (TempDir::new().unwrap(), free_port(), free_port());
        let usual = format!(
            "server_name = '127.0.0.1:{secure}'
            data_dir = 'data'
            listeners = [
                {{ address = '127.0.0.1:{plain}' }},
                {{ address = '127.0.0.1:{secure}', tls = {{ cert = 'cert.pem', key = 'key.pem' }} }},
            ]
            registration.open = true
            passwords = {{ memory_kib = 8, iterations = 1 }}
            federation = {{ ca_file = 'ca.pem', allow_networks = ['127.0.0.0/8'], notaries = [] }}
            rate_limits.enabled = false"
        );
        let config = laid_over(&usual, settings);
        let files =
            [("weft.toml", &config.to_string()), ("ca.pem", &TLS.ca), ("cert.pem", &TLS.cert), ("key.pem", &TLS.key)];
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let name = config["server_name"].as_str().unwrap().to_owned();
        Self {
            name,
            url: format!("http://127.0.0.1:{plain}"),
            folder,
            environment: Vec::new(),
            launcher: Vec::new(),
            child: None,
        }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `weft SUBCOMMAND --config` this daemon's file.
    pub fn command(&self, subcommand: &str) -> Command {
        let binary = std::env::var("WEFT_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_weft").to_owned());
        let words: Vec<_> = self.launcher.iter().chain([&binary]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("https_proxy", "").env("http_proxy", "").env("no_proxy", "");
        command.args(subcommand.split(' ')).arg("--config").arg(self.path("weft.toml")).envs(self.environment.clone());
        command
    }

    /// What a subcommand that must succeed prints.
    #[track_caller]
    pub fn outcome(&self, subcommand: &str) -> String {
        let output = self.command(subcommand).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a subcommand that must fail says.
    #[track_caller]
    pub fn refusal(&self, subcommand: &str) -> String {
        let mut child = self.command(subcommand).stderr(std::process::Stdio::piped()).spawn().unwrap();
        eventually("the command fails", || child.try_wait().unwrap(), Option::is_some);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The log of the latest start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Starts the daemon, killing it first if it runs.
    pub fn restart(&mut self) {
        self.kill();
        self.child = Some(self.command("serve").stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
        let log = eventually(
            "the daemon listens",
            || self.log(),
            |log| log.contains("is listening") || log.contains("weft: "),
        );
        assert!(log.contains("is listening"), "{log}");
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Lays `settings` over the config, sends SIGHUP, and gives the line that the daemon logs for it.
    pub fn reload(&self, settings: &str) -> String {
        let (file, lines) = (self.path("weft.toml"), || {
            Vec::from_iter(self.log().lines().filter(|line| line.contains("reload")).map(str::to_owned))
        });
        fs::write(&file, laid_over(&fs::read_to_string(&file).unwrap(), settings).to_string()).unwrap();
        let before = lines().len();
        self.signal("HUP");
        eventually("the daemon reloads", lines, |lines| lines.len() > before).pop().unwrap()
    }

    /// SIGTERM, which must end in a clean exit.
    pub fn stop(&mut self) {
        self.signal("TERM");
        let mut child = self.child.take().unwrap();
        let status = eventually("the daemon exits", || child.try_wait().unwrap(), Option::is_some);
        assert!(status.unwrap().success(), "{status:?}: {}", self.log());
    }

    /// A client with no token.
    pub fn anonymous(&self) -> User {
        User { url: self.url.clone(), ..User::default() }
    }

    /// Registers `name` with the password "secret".
    pub fn register(&self, name: &str) -> User {
        let body = json!({"username": name, "password": "secret", "auth": {"type": "m.login.dummy"}});
        self.anonymous().with_session(&self.anonymous().post("/register", body).ok())
    }

    /// A new device of `name`.
    pub fn log_in(&self, name: &str) -> User {
        let body = json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": name}, "password": "secret"});
        self.anonymous().with_session(&self.anonymous().post("/login", body).ok())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- the log of {} ---\n{log}", self.name);
        } else {
            assert!(!log.contains("broken invariant") && !log.contains("panicked"), "{log}");
        }
    }
}
