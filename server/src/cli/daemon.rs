//! Requests to the daemon, signed with the key that its config or its store holds.

use std::{
    fmt::Display,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use weft_actors::migrations::FORMAT;
use weft_event::Signer;
use weft_federation::operator::{authorization, body_parameter};
use weft_runtime::{
    Clock, Network, Store,
    production::{RocksStore, SystemClock, TcpNetwork},
};
use weft_store::config::Config;

use super::stand_in::StandIn;

fn signer(config: &Config) -> anyhow::Result<Signer> {
    let name = config.server_name.clone();
    if let Some(line) = &config.signing_key {
        return Ok(Signer::parse(name, line)?);
    }
    let store = RocksStore::read_only(&config.data_dir, FORMAT, 1 << 20)?;
    Signer::stored(name, &*store.snapshot())?.context("the store has no signing key; is this the daemon's config?")
}

/// A listener's address, a plain one if there is any, and whether it has TLS.
fn listener(config: &Config) -> anyhow::Result<(SocketAddr, bool)> {
    let listener = config.listeners.iter().min_by_key(|it| it.tls.is_some()).context("the config has no listener")?;
    let mut address = listener.address;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    Ok((address, listener.tls.is_some()))
}

#[derive(clap::Args)]
pub struct Place {
    /// The daemon's config. Without it, WEFT_CONFIG or /etc/weft/weft.toml
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// The name in the daemon's certificate, if it listens only with TLS and that is not its server_name
    #[arg(long, value_name = "HOST", global = true)]
    tls_name: Option<String>,
}

pub struct Daemon {
    pub config: Config,
    signer: Signer,
    address: SocketAddr,
    tls_name: Option<String>,
    stand_in: Option<StandIn>,
}

/// `text` as one part of a path.
pub fn segment(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

impl Place {
    /// The daemon, which must be running.
    pub fn running(&self) -> anyhow::Result<Daemon> {
        self.reach(super::load_config(self.config.as_deref())?, None)
    }

    /// The daemon, or a stand-in while it is stopped.
    pub fn open(&self) -> anyhow::Result<Daemon> {
        let file = super::find_config(self.config.as_deref());
        let config = super::read_config(file.as_deref())?;
        ensure!(file.is_some() || config.data_dir.exists(), "there is no config; give --config, or set WEFT_CONFIG");
        let stand_in = StandIn::start(&config)?;
        self.reach(config, stand_in)
    }

    fn reach(&self, config: Config, stand_in: Option<StandIn>) -> anyhow::Result<Daemon> {
        let (address, tls) = stand_in.as_ref().map_or_else(|| listener(&config), |it| Ok((it.address, false)))?;
        let tls_name = tls.then(|| self.tls_name.clone().unwrap_or_else(|| config.server_name.host().to_owned()));
        Ok(Daemon { signer: signer(&config)?, config, address, tls_name, stand_in })
    }
}

impl Daemon {
    pub fn is_stopped(&self) -> bool {
        self.stand_in.is_some()
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.ask(Method::GET, path, None)
    }

    /// Waits for as long as the daemon takes. `path` follows `/_synapse/admin/`, and has no query if there is a body.
    pub fn ask<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<T> {
        let (address, body) = (self.address, body.map(|body| body.to_string()));
        let query = body.as_ref().map(|body| format!("?{}", body_parameter(body.as_bytes())));
        let target = format!("/_synapse/admin/{path}{}", query.unwrap_or_default());
        let (status, body) = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let network = TcpNetwork::new(self.config.federation.ca_file.as_deref())?;
            let stream = network.dial(address, self.tls_name.as_deref()).await;
            let stream =
                stream.with_context(|| format!("can't reach the daemon at {address}, which must be running"))?;
            let now_ms = SystemClock::default().now_ms();
            let request = Request::builder()
                .header(header::AUTHORIZATION, authorization(&self.signer, &method, &target, now_ms))
                .header(header::HOST, address.to_string())
                .method(method)
                .uri(&target);
            let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            let response = sender.send_request(request.body(Full::<Bytes>::from(body.unwrap_or_default()))?).await;
            let (head, body) = response.context("the daemon gave no answer")?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        })?;
        if !status.is_success() {
            let error = serde_json::from_slice::<Value>(&body).unwrap_or_default();
            bail!(
                "the daemon answered {}: {}",
                status.as_u16(),
                super::plain(error["error"].as_str().unwrap_or_default())
            );
        }
        serde_json::from_slice(&body).context("the daemon's answer can't be read")
    }
}
