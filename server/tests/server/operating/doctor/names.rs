//! Delegation, with a DNS of the test's own in which `localhost:443` is a scripted site. Only ports that the test
//! opened are ever dialled.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use async_trait::async_trait;
use http::Response;
use serde_json::json;
use weft_runtime::{
    Listener, Network, SrvRecord, Stream, TlsFiles,
    production::{SystemClock, TcpNetwork},
};
use weft_server::doctor::{Doctor, Grade};

use crate::support::{Daemon, Peer};

const SERVER: &str = "/.well-known/matrix/server";
const CLIENT: &str = "/.well-known/matrix/client";

struct Internet {
    real: TcpNetwork,
    site: u16,
    weft: u16,
    srv: Option<&'static str>,
}

#[async_trait]
impl Network for Internet {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(Vec::from_iter(["localhost", "target.test"].contains(&host).then_some(Ipv4Addr::LOCALHOST.into())))
    }

    async fn resolve_srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        let target = self.srv.filter(|_| name == "_matrix-fed._tcp.localhost");
        Ok(Vec::from_iter(target.map(|target| SrvRecord { priority: 0, weight: 0, target: target.into(), port: 1234 })))
    }

    async fn dial(&self, address: SocketAddr, tls_name: Option<&str>) -> io::Result<Stream> {
        let port = match address.port() {
            443 => self.site,
            1234 => self.weft,
            _ => return Err(io::ErrorKind::ConnectionRefused.into()),
        };
        self.real.dial((Ipv4Addr::LOCALHOST, port).into(), tls_name).await
    }

    async fn secure(&self, stream: Stream, tls_name: &str) -> io::Result<Stream> {
        self.real.secure(stream, tls_name).await
    }

    async fn listen(&self, address: SocketAddr, tls: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        self.real.listen(address, tls).await
    }
}

/// Each finding that is not in order, as its grade, its check and what was seen.
fn faults(daemon: &Daemon, site: &Peer, srv: Option<&'static str>) -> Vec<String> {
    let config: toml::Table = std::fs::read_to_string(daemon.path("weft.toml")).unwrap().parse().unwrap();
    let port = |address: &str| address.parse::<SocketAddr>().unwrap().port();
    let internet = Internet {
        real: TcpNetwork::new(Some(&daemon.path("ca.pem"))).unwrap(),
        site: port(&site.name),
        weft: port(config["listeners"][1]["address"].as_str().unwrap()),
        srv,
    };
    let (network, clock) = (Arc::new(internet), Arc::new(SystemClock::default()));
    let (doctor, mut faults) = (
        Doctor { network, clock, server: "localhost".parse().unwrap(), signer: None, proxy: Default::default() },
        Vec::new(),
    );
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(doctor.examine(|finding| {
        assert_eq!(finding.fix.is_empty(), finding.grade == Grade::Ok, "{finding}");
        let fault = format!("{:?} {}: {}", finding.grade, finding.check, finding.seen);
        faults.extend((finding.grade != Grade::Ok).then_some(fault));
    }));
    faults
}

#[test]
fn each_fault_of_delegation_and_of_client_discovery_is_named() {
    let (daemon, site) = (Daemon::with("server_name = 'localhost'"), Peer::start());
    let check = |srv, expected: &[&str]| {
        let seen = faults(&daemon, &site, srv);
        let fits =
            seen.len() == expected.len() && seen.iter().zip(expected).all(|(seen, start)| seen.starts_with(start));
        assert!(fits, "{seen:#?}");
    };
    let send_clients = |url: &'static str, header: &'static str| {
        let body = json!({"m.homeserver": {"base_url": url}}).to_string();
        site.answer_raw(CLIENT, move |_| Response::builder().header(header, "*").body(body.clone().into()).unwrap());
    };
    let (closed, cors) = ("Failure connection: Nothing listens at 127.0.0.1:8448", "access-control-allow-origin");
    send_clients("https://localhost:1234/", cors);

    site.answer(SERVER, |_| (404, json!({})));
    check(None, &[closed]);
    check(Some("target.test"), &[]);
    check(Some("typo.test"), &["Failure dns: typo.test has no address"]);
    site.answer(SERVER, |_| (200, json!({"m.server": "https://localhost:1234"})));
    check(None, &["Warning .well-known: https://localhost/.well-known/matrix/server is not a valid", closed]);
    site.answer_raw(SERVER, |_| Response::builder().status(301).header("location", SERVER).body(Vec::new()).unwrap());
    check(None, &["Warning .well-known: https://localhost/.well-known/matrix/server redirects", closed]);
    site.answer(SERVER, |_| (200, json!({"m.server": "target.test:1234"})));
    check(None, &["Failure certificate: The certificate at 127.0.0.1:1234 is not for target.test"]);
    site.answer(SERVER, |_| (200, json!({"m.server": "localhost:1234"})));
    check(None, &[]);

    send_clients("https://localhost:1234", "x-other");
    check(None, &["Failure clients: Browsers may not read"]);
    send_clients("localhost:1234", cors);
    check(None, &["Failure clients: https://localhost/.well-known/matrix/client has no valid base_url"]);
    send_clients("https://localhost:4321", cors);
    check(None, &["Failure clients: Nothing listens at 127.0.0.1:4321"]);
    site.answer(CLIENT, |_| (404, json!({})));
    check(None, &["Warning clients: https://localhost/.well-known/matrix/client answers 404"]);
}
