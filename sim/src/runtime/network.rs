//! turmoil's network. TLS sits below the trait, and is left out.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use async_trait::async_trait;
use turmoil::net::{TcpListener, TcpStream};
use weft_runtime::{Incoming, Listener, Network, Protocol, SrvRecord, Stream, TlsFiles};

use super::Socket;

pub struct SimNetwork(pub Arc<Socket>);

#[async_trait]
impl Network for SimNetwork {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(vec![turmoil::lookup(host)])
    }

    async fn resolve_srv(&self, _: &str) -> io::Result<Vec<SrvRecord>> {
        Ok(Vec::new())
    }

    async fn dial(&self, address: SocketAddr, _: Option<&str>) -> io::Result<Stream> {
        let stream = TcpStream::connect(address).await.inspect_err(|_| self.0.note_refusal(address))?;
        Ok(Box::new(self.0.dialled(stream, address.ip())))
    }

    async fn secure(&self, stream: Stream, _: &str) -> io::Result<Stream> {
        Ok(stream)
    }

    async fn listen(&self, address: SocketAddr, _: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(SimListener(TcpListener::bind(address).await?, self.0.clone())))
    }
}

struct SimListener(TcpListener, Arc<Socket>);

#[async_trait]
impl Listener for SimListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    async fn accept(&self) -> io::Result<Incoming> {
        let (stream, peer) = self.0.accept().await?;
        let stream = self.1.accepted(stream, peer.ip());
        Ok(Incoming { peer, stream: Box::pin(async { Ok((Box::new(stream) as Stream, Protocol::Http1)) }) })
    }
}
