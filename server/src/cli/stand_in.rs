//! A server inside the command, for when the daemon is stopped. It has only the admin API, and talks to no other server.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::mpsc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;
use weft_runtime::production::{self, OpenError, Threads};
use weft_store::config::{Api, Config, Listener};

pub struct StandIn {
    pub address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<anyhow::Result<()>>)>,
}

impl StandIn {
    /// `None` if a daemon has the store.
    pub fn start(config: &Config) -> anyhow::Result<Option<Self>> {
        if let Err(OpenError::InUse { .. }) = production::lock(&config.data_dir) {
            return Ok(None);
        }
        super::require_daemons_user(&config.data_dir).context("the daemon is stopped")?;
        let mut config = config.clone();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        config.listeners = vec![Listener { address, tls: None, apis: Some(vec![Api::Admin]) }];
        (config.metrics.address, config.federation.enabled, config.is_stand_in) = (None, false.into(), true);
        let ((ready, address), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = thread::spawn(move || {
            Threads::run(async |threads| {
                let running = super::serve::start(config, threads).await?;
                ready.send(*running.addresses.first().context("nothing listens")?)?;
                stopped.await.ok();
                running.drain().await;
                Ok(())
            })?
        });
        match address.recv() {
            Ok(address) => Ok(Some(Self { address, running: Some((stop, thread)) })),
            Err(_) => Err(thread.join().ok().and_then(Result::err).unwrap_or_else(|| anyhow!("can't open the store"))),
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
