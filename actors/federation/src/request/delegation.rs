//! The spec's steps for resolving a server name: `.well-known`, then SRV, then port 8448.

use std::{cmp::Reverse, io, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join;
use http::{HeaderMap, Response, StatusCode, header};
use ruma::{OwnedServerName, ServerName};
use serde::Deserialize;
use url::Url;
use weft_runtime::SrvRecord;
use weft_store::outbound::Target;

const DEFAULT_PORT: u16 = 8448;
const MAX_REDIRECTS: usize = 5;
const MAX_TARGETS: usize = 4;
const SHORTEST_LIFETIME: u64 = 300;
const DEFAULT_LIFETIME: u64 = 24 * 3600;
const LONGEST_LIFETIME: u64 = 48 * 3600;

#[async_trait]
pub trait Lookups: Sync {
    /// `None` if no answer came.
    async fn get(&self, url: &Url) -> Option<Response<Bytes>>;

    async fn srv(&self, name: &str) -> io::Result<Vec<SrvRecord>>;
}

pub struct Route {
    /// To be tried in order. There is at least one.
    pub targets: Vec<Target>,
    /// The `Host` header.
    pub authority: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `.well-known` names a server, for this long.
    Delegated(Duration),
    Undelegated,
    /// A look-up failed, so the route is a guess.
    Unanswered,
}

pub fn direct(server: &ServerName) -> Route {
    let host = server.host().trim_matches(['[', ']']).to_owned();
    let target = Target { tls_name: Some(host.clone()), host, port: server.port().unwrap_or(DEFAULT_PORT) };
    Route { targets: vec![target], authority: server.to_string() }
}

/// Resolves a DNS name that has no port.
pub async fn resolve(lookups: &dyn Lookups, server: &ServerName) -> (Route, Verdict) {
    let (name, verdict) = match well_known(lookups, server).await {
        Ok((name, lifetime)) => (name, Verdict::Delegated(lifetime)),
        Err(verdict) => (server.to_owned(), verdict),
    };
    let mut route = direct(&name);
    if name.is_ip_literal() || name.port().is_some() {
        return (route, verdict);
    }
    let (current, deprecated) = (format!("_matrix-fed._tcp.{name}"), format!("_matrix._tcp.{name}"));
    let mut records = match join(lookups.srv(&current), lookups.srv(&deprecated)).await {
        (Ok(records), _) | (_, Ok(records)) if !records.is_empty() => records,
        (Ok(_), Ok(_)) => return (route, verdict),
        _ => return (route, Verdict::Unanswered),
    };
    records.retain(|record| !record.target.is_empty());
    records.sort_by_key(|record| (record.priority, Reverse(record.weight)));
    if !records.is_empty() {
        // DNS is not trusted, so the certificate must be for the name that was looked up.
        let target =
            |record: SrvRecord| Target { host: record.target, port: record.port, tls_name: Some(name.to_string()) };
        route.targets = records.into_iter().take(MAX_TARGETS).map(target).collect();
    }
    (route, verdict)
}

async fn well_known(lookups: &dyn Lookups, server: &ServerName) -> Result<(OwnedServerName, Duration), Verdict> {
    #[derive(Deserialize)]
    struct Document {
        #[serde(rename = "m.server")]
        server: OwnedServerName,
    }
    let mut next = Url::parse(&format!("https://{server}/.well-known/matrix/server")).ok();
    for _ in 0..=MAX_REDIRECTS {
        let Some(url) = next.filter(|url| url.scheme() == "https") else { break };
        let response = lookups.get(&url).await.ok_or(Verdict::Unanswered)?;
        match response.status() {
            StatusCode::OK => {
                let body = response.body();
                let document = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
                let Document { server } = document.map_err(|_| Verdict::Undelegated)?;
                return Ok((server, lifetime(response.headers())));
            }
            status if status.is_redirection() => {
                next = response.headers().get(header::LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            }
            status if status.is_server_error() => return Err(Verdict::Unanswered),
            _ => break,
        }
    }
    Err(Verdict::Undelegated)
}

fn lifetime(headers: &HeaderMap) -> Duration {
    let values = headers.get_all(header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let seconds = values.flat_map(|value| value.split(',')).filter_map(|directive| {
        match directive.trim().to_ascii_lowercase().as_str() {
            "no-store" | "no-cache" => Some(0),
            directive => directive.strip_prefix("max-age=")?.parse().ok(),
        }
    });
    Duration::from_secs(seconds.min().unwrap_or(DEFAULT_LIFETIME).clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const WELL_KNOWN: &str = "https://a.test/.well-known/matrix/server";
    const A_DAY: Verdict = Verdict::Delegated(Duration::from_secs(DEFAULT_LIFETIME));

    /// Pages as URL, status and text (the body, or the place redirected to); records as name, priority and target.
    struct World<'a>(&'a [(&'a str, u16, &'a str)], &'a [(&'a str, u16, &'a str)]);

    #[async_trait]
    impl Lookups for World<'_> {
        async fn get(&self, url: &Url) -> Option<Response<Bytes>> {
            let (_, status, text) = self.0.iter().find(|page| page.0 == url.as_str())?;
            let response =
                Response::builder().status(*status).header(header::LOCATION, if *status == 200 { "" } else { text });
            Some(response.body(text.to_string().into()).unwrap())
        }

        async fn srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
            let records = self.1.iter().filter(|record| record.0 == name);
            Ok(records
                .map(|&(_, priority, to)| SrvRecord { priority, weight: 0, target: to.into(), port: 7 })
                .collect())
        }
    }

    /// `wanted` is the `Host` header, then each target with the name that its certificate must have.
    #[track_caller]
    fn check(world: World<'_>, wanted: &str, verdict: Verdict) {
        let (route, given) = resolve(&world, ruma::server_name!("a.test")).now_or_never().unwrap();
        let targets =
            route.targets.iter().map(|to| format!(", {}:{} as {}", to.host, to.port, to.tls_name.as_ref().unwrap()));
        assert_eq!((route.authority + &targets.collect::<String>(), given), (wanted.to_owned(), verdict));
    }

    #[test]
    fn each_step_of_the_spec_gives_its_host_header_and_certificate_name() {
        let records =
            [("_matrix-fed._tcp.b.test", 2, "y"), ("_matrix-fed._tcp.b.test", 1, "x"), ("_matrix._tcp.b.test", 0, "z")];
        for (name, records, wanted) in [
            ("[2001:db8::1]", &records[..], "[2001:db8::1], 2001:db8::1:8448 as 2001:db8::1"),
            ("b.test:443", &records, "b.test:443, b.test:443 as b.test"),
            ("b.test", &records, "b.test, x:7 as b.test, y:7 as b.test"),
            ("b.test", &records[2..], "b.test, z:7 as b.test"),
            ("b.test", &[], "b.test, b.test:8448 as b.test"),
        ] {
            check(World(&[(WELL_KNOWN, 200, &format!(r#"{{"m.server": "{name}"}}"#))], records), wanted, A_DAY);
        }
        let own = [("_matrix-fed._tcp.a.test", 0, "x")];
        check(World(&[(WELL_KNOWN, 404, "")], &own), "a.test, x:7 as a.test", Verdict::Undelegated);
        check(World(&[(WELL_KNOWN, 200, "<html>")], &[]), "a.test, a.test:8448 as a.test", Verdict::Undelegated);
        check(World(&[(WELL_KNOWN, 503, "")], &[]), "a.test, a.test:8448 as a.test", Verdict::Unanswered);
        check(World(&[], &[]), "a.test, a.test:8448 as a.test", Verdict::Unanswered);
    }

    #[test]
    fn redirects_are_followed_but_not_in_circles_nor_off_tls() {
        let document = "\u{feff}{\"m.server\": \"b.test:1\"}";
        let hops = [
            (WELL_KNOWN, 301, "https://c.test/x/y"),
            ("https://c.test/x/y", 302, "z"),
            ("https://c.test/x/z", 200, document),
        ];
        check(World(&hops, &[]), "b.test:1, b.test:1 as b.test", A_DAY);
        for to in [WELL_KNOWN, "http://c.test/"] {
            let pages = [(WELL_KNOWN, 302, to), ("http://c.test/", 200, document)];
            check(World(&pages, &[]), "a.test, a.test:8448 as a.test", Verdict::Undelegated);
        }
    }

    #[test]
    fn cache_control_is_followed_within_bounds() {
        for (value, seconds) in
            [("public, Max-Age=3600", 3600), ("no-store", 300), ("max-age=9999999", 172_800), ("", 86_400)]
        {
            let headers = HeaderMap::from_iter([(header::CACHE_CONTROL, value.parse().unwrap())]);
            assert_eq!(lifetime(&headers).as_secs(), seconds, "{value}");
        }
    }
}
