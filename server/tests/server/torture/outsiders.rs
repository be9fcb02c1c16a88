//! HAProxy in front of a cluster, and a Synapse beside it.

use std::{
    fs::{self, File},
    process::{Child, Command},
};

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Daemon, TLS, User, eventually, free_port};

pub struct Outsider {
    child: Child,
    folder: TempDir,
    /// A client with no token.
    pub client: User,
}

impl Outsider {
    fn start(mut command: Command, port: u16, files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let log = File::create(folder.path().join("log")).unwrap();
        command.env("https_proxy", "").env("http_proxy", "").env("HTTPS_PROXY", "").env("HTTP_PROXY", "");
        let child = command.current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("can't run {command:?}, which `./x torture` installs: {error}"));
        let this = Self { child, folder, client: User { url: format!("http://127.0.0.1:{port}"), ..User::default() } };
        let status = || this.client.try_call("GET", "/_matrix/client/versions", b"").ok().map(|reply| reply.status);
        eventually(&format!("{command:?} serves"), status, |status| *status == Some(200));
        this
    }

    /// Deals clients' requests to the nodes in turn, and so too the connections of servers to `federation`.
    pub fn haproxy(nodes: &[Daemon], federation: &str) -> Self {
        let (port, mut plain, mut secure) = (free_port(), String::new(), String::new());
        for (number, node) in nodes.iter().enumerate() {
            let config: toml::Table = fs::read_to_string(node.path("weft.toml")).unwrap().parse().unwrap();
            let [client, tls] = [0, 1].map(|listener| config["listeners"][listener]["address"].as_str().unwrap());
            plain += &format!("  server n{number} {client}\n");
            secure += &format!("  server n{number} {tls} track clients/n{number}\n");
        }
        let shipped = include_str!("../../../deploy/cluster/haproxy.cfg");
        let checks = shipped.lines().find(|line| line.contains("default-server")).unwrap();
        let config = format!(
            "global\n  maxconn 400\n  nbthread 1\n\
             defaults\n  balance roundrobin\n  option redispatch\n  timeout connect 1s\n  timeout client 60s\n  timeout server 60s\n\
             listen clients\n  mode http\n  bind 127.0.0.1:{port}\n  option httpchk GET /health\n{checks}\n{plain}\
             listen servers\n  mode tcp\n  bind {federation}\n{secure}"
        );
        let mut command = Command::new("haproxy");
        command.args(["-db", "-f", "haproxy.cfg"]).env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
        Self::start(command, port, &[("haproxy.cfg", &config)])
    }

    pub fn synapse() -> Self {
        let (port, secure, unlimited) =
            (free_port(), free_port(), json!({"per_second": 10_000, "burst_count": 10_000}));
        let listener = |port, tls| {
            let resources = json!([{"names": ["client", "federation"]}]);
            json!({"type": "http", "bind_addresses": ["127.0.0.1"], "port": port, "tls": tls, "resources": resources})
        };
        // Synapse does not consult its allow-list for IP literals.
        let elsewhere =
            "0.0.0.0/2 64.0.0.0/3 96.0.0.0/4 112.0.0.0/5 120.0.0.0/6 124.0.0.0/7 126.0.0.0/8 128.0.0.0/1 ::/0";
        let config = json!({
            "server_name": format!("127.0.0.1:{secure}"),
            "signing_key": format!("ed25519 test {}", "A".repeat(43)),
            "macaroon_secret_key": "torture",
            "listeners": [listener(port, false), listener(secure, true)],
            "tls_certificate_path": "cert.pem",
            "tls_private_key_path": "key.pem",
            "federation_custom_ca_list": ["ca.pem"],
            "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
            "media_store_path": "media",
            "report_stats": false,
            "trusted_key_servers": [],
            "ip_range_blacklist": Vec::from_iter(elsewhere.split(' ')),
            "enable_registration": true,
            "enable_registration_without_verification": true,
            "bcrypt_rounds": 4,
            "caches": {"sync_response_cache_duration": 0},
            "federation": {
                "destination_min_retry_interval": "1s",
                "destination_max_retry_interval": "1s",
                "max_long_retries": 60,
                "max_long_retry_delay": "1s",
                "max_short_retry_delay": "1s",
            },
            "rc_message": unlimited,
            "rc_media_create": unlimited,
            "rc_federation": {"sleep_limit": 10_000, "reject_limit": 10_000, "concurrent": 100},
        });
        let mut command = Command::new(std::env::var("WEFT_SYNAPSE").expect("`./x torture` sets WEFT_SYNAPSE"));
        command.args(["-m", "synapse.app.homeserver", "--config-path", "homeserver.yaml"]);
        let config = config.to_string();
        let files =
            [("homeserver.yaml", &*config), ("ca.pem", &TLS.ca), ("cert.pem", &TLS.cert), ("key.pem", &TLS.key)];
        Self::start(command, port, &files)
    }

    pub fn register(&self, name: &str) -> User {
        let body = json!({"username": name, "password": "secret", "auth": {"type": "m.login.dummy"}});
        self.client.with_session(&self.client.post("/register", body).ok())
    }
}

impl Drop for Outsider {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            log.lines().skip(log.lines().count().saturating_sub(40)).for_each(|line| eprintln!("{line}"));
        }
    }
}
