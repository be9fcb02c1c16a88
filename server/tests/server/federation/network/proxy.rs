//! Requests through an outbound proxy.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::json;

use crate::support::{Daemon, Peer, Site, encoded};

/// Tunnels to loopback for the user `weft` with the password `p@ss`, and records where to.
pub struct Proxy {
    address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

fn tunnel(mut client: TcpStream, asked: &Mutex<Vec<String>>, ports: &BTreeMap<String, u16>) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    if !head.contains(&"Proxy-Authorization: Basic d2VmdDpwQHNz".to_owned()) {
        return client.write_all(b"HTTP/1.1 407 Who?\r\n\r\n");
    }
    let to = head[0].strip_prefix("CONNECT ").unwrap().strip_suffix(" HTTP/1.1").unwrap();
    asked.lock().unwrap().push(to.to_owned());
    let port = if ports.is_empty() { to.rsplit(':').next().unwrap().parse().unwrap() } else { ports[to] };
    let host = TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(b"HTTP/1.0 200 Connection established\r\nVia: test\r\n\r\n")?;
    thread::scope(|scope| {
        for (mut from, mut to) in [(&client, &host), (&host, &client)] {
            scope.spawn(move || drop((io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))));
        }
    });
    Ok(())
}

impl Proxy {
    fn start() -> Self {
        Self::leading(BTreeMap::new())
    }

    /// If there are any `ports`, it leads each of those destinations to its port, and no other anywhere.
    pub fn leading(ports: BTreeMap<String, u16>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), asked: Arc::default() };
        let asked = proxy.asked.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (asked, ports) = (asked.clone(), ports.clone());
                thread::spawn(move || tunnel(client, &asked, &ports));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://weft:p%40ss@{}", self.address)
    }

    fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

/// A peer, its address, and its name by `localhost`.
fn peer() -> (Peer, String) {
    let peer = Peer::start();
    peer.answer("/_matrix/federation/v1/query/profile", |_| (200, json!({"displayname": "Bob"})));
    let named = peer.name.replace("127.0.0.1", "localhost");
    (peer, named)
}

fn reaches(daemon: &Daemon, user: &str, server: &str) -> bool {
    daemon.register(user).get(&format!("/profile/{}", encoded(&format!("@bob:{server}")))).status == 200
}

#[test]
fn the_proxy_is_given_only_addresses_that_the_policy_allows() {
    let (proxy, (peer, named)) = (Proxy::start(), peer());
    let setting = format!("proxy.https = '{}'", proxy.url());
    assert!(reaches(&Daemon::with(&setting), "alice", &named));
    assert_eq!(proxy.asked(), [&*peer.name]);

    let strict = Daemon::with(&format!("{setting}\nfederation.allow_networks = []"));
    assert!(!reaches(&strict, "alice", &named) && !reaches(&strict, "carol", &peer.name));
    assert_eq!((proxy.asked().len(), peer.heard("/").len()), (0, 1));
}

#[test]
fn a_proxy_that_resolves_names_gets_them_but_no_private_address() {
    let (proxy, (peer, named)) = (Proxy::start(), peer());
    let settings =
        format!("proxy = {{ https = '{}', resolves_names = true }}\nfederation.allow_networks = []", proxy.url());
    let daemon = Daemon::with(&settings);
    assert!(reaches(&daemon, "alice", &named));
    assert!(!reaches(&daemon, "carol", &peer.name) && !reaches(&daemon, "dave", &peer.name.replace(".0.0.", ".")));
    assert_eq!(proxy.asked(), [named]);
}

#[test]
fn the_environment_names_the_proxy_unless_the_config_does() {
    let (proxy, (peer, named)) = (Proxy::start(), peer());
    for (settings, no_proxy, tunnels) in [
        ("", "other.test", 1),
        ("", "other.test, localhost", 0),
        ("proxy.https = ''", "", 0),
        ("proxy.no_proxy = []", "*", 1),
    ] {
        let mut daemon = Daemon::prepare(settings);
        daemon.environment = vec![("https_proxy", proxy.url()), ("no_proxy", no_proxy.into())];
        daemon.restart();
        assert!(reaches(&daemon, "alice", &named));
        assert_eq!(proxy.asked(), vec![&*peer.name; tunnels], "{settings} {no_proxy}");
    }
    let mut daemon = Daemon::prepare("");
    daemon.environment.push(("https_proxy", "socks5://weft:secret@127.0.0.1:1".into()));
    let message = daemon.refusal("serve");
    assert!(message.contains("https_proxy: a proxy must be http://") && !message.contains("secret"), "{message}");
}

#[test]
fn a_plain_page_is_previewed_through_a_tunnel() {
    let proxy = Proxy::start();
    let site = Site::start(|_| (200, "content-type: text/html".into(), b"<title>Here</title>".into()));
    let media = "media = { url_previews = true, preview_networks = ['127.0.0.1'] }";
    let daemon = Daemon::with(&format!("proxy.http = '{}'\n{media}", proxy.url()));
    let preview =
        daemon.register("alice").get(&format!("/_matrix/client/v1/media/preview_url?url={}", encoded(&site.url)));
    assert_eq!(preview.ok()["og:title"], "Here");
    assert_eq!(proxy.asked(), [&site.url["http://".len()..]]);
}

#[test]
fn the_doctor_goes_the_daemons_way_and_a_refusal_is_not_gone_round() {
    let (proxy, (peer, _)) = (Proxy::start(), peer());
    let daemon = Daemon::with(&format!("proxy.https = '{}'", proxy.url()));
    assert!(daemon.outcome("doctor").contains("(by proxy) has a trusted one"));
    assert_eq!(proxy.asked(), [&*daemon.name; 2]);

    let daemon = Daemon::with(&format!("proxy.https = 'weft:wrong@{}'", proxy.address));
    assert!(!reaches(&daemon, "alice", &peer.name) && peer.heard("/").is_empty());
    let report = String::from_utf8(daemon.command("doctor").output().unwrap().stdout).unwrap();
    assert!(report.contains("FAIL proxy") && report.contains("407") && !report.contains("wrong"), "{report}");
}
