//! turmoil's network. TLS sits below the trait, and is left out.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use async_trait::async_trait;
use turmoil::net::{TcpListener, TcpStream};
use weft_runtime::{Incoming, Listener, Network, SrvRecord, Stream, TlsFiles};

pub struct SimNetwork;

#[async_trait]
impl Network for SimNetwork {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(vec![turmoil::lookup(host)])
    }

    async fn resolve_srv(&self, _: &str) -> io::Result<Vec<SrvRecord>> {
        Ok(Vec::new())
    }

    async fn dial(&self, address: SocketAddr, _: Option<&str>) -> io::Result<Stream> {
        Ok(Box::new(TcpStream::connect(address).await?))
    }

    async fn listen(&self, address: SocketAddr, _: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(SimListener(TcpListener::bind(address).await?)))
    }
}

struct SimListener(TcpListener);

#[async_trait]
impl Listener for SimListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    async fn accept(&self) -> io::Result<Incoming> {
        let (stream, peer) = self.0.accept().await?;
        Ok(Incoming { peer, stream: Box::pin(async { Ok(Box::new(stream) as Stream) }) })
    }
}
