//! The HTTP face of the homeserver. A handler authenticates, calls `weft_actors`, and renders.

mod admin;
mod client;
pub mod cluster;
pub mod config;
pub mod doctor;
mod federation;
mod front_page;
mod http;
mod media;
mod metrics;
mod pages;
mod paging;

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock},
};

use anyhow::Context;
use weft_accounts::user::Callers;
use weft_actors::{Homeserver, Hs};
use weft_runtime::{Listener, Runtime};
use weft_store::config::Config;

pub use crate::http::Class;
use crate::http::{Exposure, Gate, Route, Router};

static MATRIX: LazyLock<Router> = LazyLock::new(|| {
    Router::with(&[
        admin::routes,
        client::routes,
        federation::routes,
        front_page::routes,
        media::routes,
        metrics::health_route,
        pages::routes,
    ])
});
static METRICS: LazyLock<Router> = LazyLock::new(|| Router::with(&[metrics::routes, metrics::health_route]));

/// The method, the path template and the permitted callers of every route of the Matrix listeners.
pub fn routes() -> &'static [(::http::Method, String, Callers)] {
    &MATRIX.added
}

/// The method, the path template and the class of each of those routes.
pub fn classes() -> impl Iterator<Item = (&'static ::http::Method, &'static str, Class)> {
    MATRIX.routes().map(|Route { method, path, class, .. }| (method, path.as_str(), *class))
}

pub struct Running {
    pub hs: Hs,
    /// Where each of the config's listeners is bound.
    pub addresses: Vec<SocketAddr>,
    listeners: Vec<Arc<dyn Listener>>,
    gate: Arc<Gate>,
}

impl Running {
    /// Tries every listener, and gives the first failure.
    pub fn reload_certificates(&self) -> std::io::Result<()> {
        self.listeners.iter().map(|listener| listener.reload()).reduce(Result::and).unwrap_or(Ok(()))
    }

    /// Takes from `new` the limits, the lists and the bridges.
    pub async fn reload(&self, new: &Config) -> weft_store::Result<()> {
        self.hs.config.follow(new);
        self.gate.fit_pools();
        Homeserver::heed_config(&self.hs).await
    }

    /// Stops listening, and waits for the writes that are under way.
    pub async fn drain(self) {
        drop(self.listeners);
        self.gate.drain().await;
    }
}

type Bound = (Arc<dyn Listener>, &'static Router, Exposure);

/// Every listener with what it serves, and the addresses of those for Matrix.
async fn bind(config: &Config, rt: &Runtime) -> anyhow::Result<(Vec<Bound>, Vec<SocketAddr>)> {
    let matrix = config.listeners.iter().map(|it| (it.address, it.tls.as_ref(), &*MATRIX, Exposure::of(it)));
    let metrics = config.metrics.address.map(|address| (address, None, &*METRICS, Exposure::ALL));
    let mut bound = Vec::<Bound>::new();
    for (address, tls, router, exposure) in Vec::from_iter(matrix.chain(metrics)) {
        let listener = rt.network.listen(address, tls).await.with_context(|| format!("can't listen on {address}"))?;
        bound.push((listener.into(), router, exposure));
    }
    let addresses = bound.iter().take(config.listeners.len()).map(|(listener, ..)| listener.address());
    let addresses = addresses.collect::<Result<_, _>>()?;
    Ok((bound, addresses))
}

/// Starts a homeserver. The daemon and every simulated host begin here, unless they are nodes of a [`cluster`].
pub async fn start(config: Config, rt: Runtime) -> anyhow::Result<Running> {
    anyhow::ensure!(
        weft_store::cluster::Membership::of(&*rt.store.snapshot())?.is_none(),
        "this store is a node's, and only its cluster may write to it. Start the node with [cluster] in its config, \
         or run `weft cluster leave`"
    );
    let (bound, addresses) = bind(&config, &rt).await?;
    let hs = Homeserver::start(config, rt).await?;
    let (gate, mut listeners) = (Gate::open(&hs), Vec::new());
    for (listener, router, exposure) in bound {
        hs.rt.tasks.spawn(http::serve(gate.clone(), listener.clone(), router, exposure));
        listeners.push(listener);
    }
    Ok(Running { hs, addresses, listeners, gate })
}
