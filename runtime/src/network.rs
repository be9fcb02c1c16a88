//! Name resolution and byte streams, with TLS below the trait.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{DirectorySettings, Person, Sought};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

/// The PEM files of a listener's certificate chain and private key.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SrvRecord {
    pub priority: u16,
    pub weight: u16,
    pub target: String,
    pub port: u16,
}

/// An accepted connection. Its handshake is a separate future, so that a slow peer does not hold up the listener.
pub struct Incoming {
    pub peer: SocketAddr,
    pub stream: BoxFuture<'static, io::Result<(Stream, Protocol)>>,
}

/// What a handshake has agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// Which end of a connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Dialled,
    Accepted,
}

#[async_trait]
pub trait Listener: Send + Sync {
    fn address(&self) -> io::Result<SocketAddr>;

    async fn accept(&self) -> io::Result<Incoming>;

    /// Reads the certificate again, if there is one. On failure the old one stays.
    fn reload(&self) -> io::Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait Network: Send + Sync {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;

    /// The SRV records of `name`; none if it has none.
    async fn resolve_srv(&self, name: &str) -> io::Result<Vec<SrvRecord>>;

    /// Connects to `address`. With a `tls_name`, the peer must show a trusted certificate for that name.
    async fn dial(&self, address: SocketAddr, tls_name: Option<&str>) -> io::Result<Stream>;

    /// Encrypts a stream between two nodes of a cluster. Each must prove that it knows `secret`.
    async fn seal(&self, _: Stream, _: Side, _secret: &str) -> io::Result<Stream> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Starts TLS on a stream that is open already, as through a proxy. The peer must show what [`Self::dial`] asks for.
    async fn secure(&self, stream: Stream, tls_name: &str) -> io::Result<Stream>;

    async fn listen(&self, address: SocketAddr, tls: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>>;

    /// The person in an LDAP directory, if `password` is theirs. Its client can't be handed a stream, so it is below this trait.
    async fn check_password(&self, _: &DirectorySettings, _: &Sought, _password: &str) -> io::Result<Option<Person>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
