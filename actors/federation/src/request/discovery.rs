//! From a server's name to where it listens, remembered for as long as the answer allows.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response, header};
use parking_lot::Mutex;
use ruma::{OwnedServerName, ServerName};
use url::{Position, Url};
use weft_runtime::SrvRecord;
use weft_store::{
    outbound::{Limits, Target},
    plants::planted,
    shell::KeyedLock,
};

use super::delegation::{Lookups, Route, Verdict, direct, resolve};
use crate::FederationLayer;

const WELL_KNOWN: Limits = Limits { time: Duration::from_secs(5), bytes: 50 << 10 };
const SRV_TIME: Duration = Duration::from_secs(2);
const SHORTEST_RETRY: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// How long past its expiry a delegation stands in while look-ups get no answer.
const GRACE: Duration = Duration::from_secs(24 * 3600);
/// How long a delegation is kept at least, once it leads to a server that does not answer.
const DOUBTED: Duration = Duration::from_secs(300);
const MAX_REMEMBERED: usize = 20_000;

#[derive(Clone)]
struct Known {
    route: Arc<Route>,
    expires: Duration,
    /// The earlier expiry that applies once the route has failed to reach the server.
    doubted: Duration,
    /// Until this uptime, `route` is kept when a look-up gets no answer.
    trusted_until: Duration,
    /// How long the next failure is remembered.
    retry: Duration,
}

impl Known {
    fn after(old: Option<Self>, route: Route, verdict: Verdict, now: Duration) -> Self {
        let route = Arc::new(route);
        if let Verdict::Delegated(lifetime) = verdict {
            return Self {
                route,
                expires: now + lifetime,
                doubted: now + DOUBTED,
                trusted_until: now + lifetime + GRACE,
                retry: SHORTEST_RETRY,
            };
        }
        let wait = old.as_ref().map_or(SHORTEST_RETRY, |old| old.retry);
        let fresh = Self {
            route,
            expires: now + wait,
            doubted: now + SHORTEST_RETRY,
            trusted_until: now,
            retry: (wait * 2).min(LONGEST_RETRY),
        };
        match old.filter(|old| verdict == Verdict::Unanswered && now < old.trusted_until) {
            Some(old) => Self { route: old.route, trusted_until: old.trusted_until, ..fresh },
            None => fresh,
        }
    }
}

#[derive(Default)]
pub struct Routes {
    known: Mutex<BTreeMap<OwnedServerName, Known>>,
    asking: KeyedLock<OwnedServerName>,
}

impl Routes {
    /// The route to `server` led nowhere, so it is looked up again soon. The server's back-off spaces out the look-ups.
    pub(crate) fn doubt(&self, server: &ServerName) {
        if let Some(known) = self.known.lock().get_mut(server) {
            known.expires = known.expires.min(known.doubted);
        }
    }
}

pub(crate) async fn discover(hs: &FederationLayer, server: &ServerName) -> Arc<Route> {
    if server.is_ip_literal() || server.port().is_some() {
        return Arc::new(direct(server));
    }
    let remembered = || hs.routes.known.lock().get(server).cloned();
    let fresh = || remembered().filter(|known| hs.rt.clock.uptime() < known.expires);
    if let Some(known) = fresh() {
        return known.route;
    }
    let _asking = hs.routes.asking.lock(server.to_owned()).await;
    if let Some(known) = fresh() {
        return known.route;
    }
    let (route, verdict) = resolve(hs, server).await;
    let now = hs.rt.clock.uptime();
    let new = Known::after(remembered(), route, verdict, now);
    let mut known = hs.routes.known.lock();
    if known.len() >= MAX_REMEMBERED {
        known.pop_first();
    }
    if !planted!("route_forgotten") {
        known.insert(server.to_owned(), new.clone());
    }
    new.route
}

#[async_trait]
impl Lookups for FederationLayer {
    async fn get(&self, url: &Url) -> Option<Response<Bytes>> {
        let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
        let target = Target { tls_name: Some(host.clone()), host, port: url.port_or_known_default()? };
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort]);
        self.outbound.send(&target, request.body(Bytes::new()).ok()?, WELL_KNOWN).await.ok()
    }

    async fn srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        self.rt.clock.timeout(SRV_TIME, self.rt.network.resolve_srv(name)).await.map_err(io::Error::other)?
    }
}

#[cfg(test)]
mod tests {
    use ruma::server_name;

    use super::*;

    fn learn(old: Option<Known>, name: &ServerName, verdict: Verdict, seconds: u64) -> Known {
        Known::after(old, direct(name), verdict, Duration::from_secs(seconds))
    }

    #[test]
    fn a_failure_is_remembered_briefly_and_for_longer_each_time() {
        let mut known = None;
        for seconds in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
            let new = learn(known, server_name!("a.test"), Verdict::Unanswered, 0);
            assert_eq!(new.expires.as_secs(), seconds);
            known = Some(new);
        }
    }

    #[test]
    fn a_route_that_leads_nowhere_is_soon_looked_up_again() {
        let (name, routes) = (server_name!("a.test"), Routes::default());
        let guess = (0..10).fold(None, |old, _| Some(learn(old, name, Verdict::Unanswered, 0))).unwrap();
        for (known, seconds) in [(guess, 30), (learn(None, name, Verdict::Delegated(GRACE), 0), 300)] {
            routes.known.lock().insert(name.to_owned(), known);
            routes.doubt(name);
            assert_eq!(routes.known.lock()[name].expires.as_secs(), seconds);
        }
    }

    #[test]
    fn a_delegation_outlasts_an_outage_but_not_its_removal() {
        let delegated = learn(None, server_name!("b.test"), Verdict::Delegated(Duration::from_secs(600)), 0);
        let then = |verdict, seconds| learn(Some(delegated.clone()), server_name!("a.test"), verdict, seconds);
        assert_eq!(then(Verdict::Unanswered, 700).route.authority, "b.test");
        assert_eq!(then(Verdict::Undelegated, 700).route.authority, "a.test");
        assert_eq!(then(Verdict::Unanswered, 700 + GRACE.as_secs()).route.authority, "a.test");
    }
}
