//! How the daemon reaches other hosts: certificates, proxies, and what each request says of its sender.

mod certificates;
pub mod proxy;

use crate::support::{Daemon, Peer, encoded};

#[test]
fn every_request_names_its_agent() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    alice.get(&format!("/profile/{}", encoded(&peer.user("bob"))));
    let download = format!("{}/_matrix/client/v1/media/download/{}/abc", daemon.url, peer.name);
    crate::support::request("GET", &download, &[("authorization", &format!("Bearer {}", alice.token))], b"").unwrap();
    for start in ["/_matrix/federation/v1/query/profile", "/_matrix/federation/v1/media/"] {
        let agents: Vec<_> = peer.heard(start)[0].headers.get_all("user-agent").iter().cloned().collect();
        assert_eq!(agents, [concat!("Weft/", env!("CARGO_PKG_VERSION"))], "{start}");
    }
}
