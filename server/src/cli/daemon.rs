//! A request to the running daemon, signed with the key that its config or its store holds.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weft_actors::migrations::FORMAT;
use weft_event::Signer;
use weft_federation::operator::authorization;
use weft_runtime::{
    Clock, Network, Store,
    production::{RocksStore, SystemClock, TcpNetwork},
};
use weft_store::config::Config;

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

/// Waits for as long as the daemon takes. `tls_name` is the name in its certificate, if that is not the server's.
pub fn ask<T: DeserializeOwned>(
    config: &Config,
    tls_name: Option<&str>,
    method: Method,
    target: &str,
) -> anyhow::Result<T> {
    let (signer, (address, tls)) = (signer(config)?, listener(config)?);
    let tls_name = tls.then(|| tls_name.unwrap_or(config.server_name.host()));
    let (status, body) = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let stream = TcpNetwork::new(config.federation.ca_file.as_deref())?.dial(address, tls_name).await;
        let stream = stream.with_context(|| format!("can't reach the daemon at {address}, which must be running"))?;
        let request = Request::builder()
            .header(header::AUTHORIZATION, authorization(&signer, &method, target, SystemClock::default().now_ms()))
            .header(header::HOST, address.to_string())
            .method(method)
            .uri(target);
        let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await;
        let (head, body) = response.context("the daemon gave no answer")?.into_parts();
        anyhow::Ok((head.status, body.collect().await?.to_bytes()))
    })?;
    if !status.is_success() {
        let error = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        bail!("the daemon answered {}: {}", status.as_u16(), super::plain(error["error"].as_str().unwrap_or_default()));
    }
    serde_json::from_slice(&body).context("the daemon's answer can't be read")
}
