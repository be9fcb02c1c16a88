//! TCP with rustls, the system's resolver for addresses, and hickory for SRV records.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use hickory_resolver::{TokioResolver, proto::rr::RData};
use parking_lot::RwLock;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::OnceCell,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{
    OpenError,
    tls::{self, VERSIONS, provider},
};
use crate::{DirectorySettings, Incoming, Listener, Network, Person, Protocol, Sought, SrvRecord, Stream, TlsFiles};

/// The queue of unaccepted connections is long, because every client reconnects at once after a restart.
const BACKLOG: u32 = 16_384;
const HTTP_2: &[u8] = b"h2";

pub struct TcpNetwork {
    connector: TlsConnector,
    /// Made on first use, so that a machine without DNS can still serve.
    resolver: OnceCell<TokioResolver>,
}

impl TcpNetwork {
    /// Trusts the system's roots, and those in `ca_file`.
    pub fn new(ca_file: Option<&Path>) -> Result<Self, OpenError> {
        Ok(Self { connector: Arc::new(tls::client(roots(ca_file)?)).into(), resolver: OnceCell::new() })
    }
}

pub(super) fn roots(ca_file: Option<&Path>) -> Result<RootCertStore, OpenError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        for certificate in certificates(path)? {
            roots.add(certificate).map_err(OpenError::at(path))?;
        }
    }
    Ok(roots)
}

/// The parser passes over a block whose first line has anything before its dashes, such as a byte order mark.
fn pem_text(path: &Path) -> Result<String, OpenError> {
    let text = std::fs::read_to_string(path).map_err(OpenError::at(path))?;
    Ok(text.lines().flat_map(|line| [line.trim_start_matches('\u{feff}').trim(), "\n"]).collect())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, OpenError> {
    let found: Result<Vec<CertificateDer<'static>>, _> =
        CertificateDer::pem_slice_iter(pem_text(path)?.as_bytes()).collect();
    let found = found.map_err(OpenError::at(path))?;
    if found.is_empty() { Err(OpenError::at(path)("it holds no PEM certificate")) } else { Ok(found) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, OpenError> {
    let key = PrivateKeyDer::pem_slice_iter(pem_text(path)?.as_bytes()).next();
    key.ok_or_else(|| OpenError::at(path)("it holds no PEM private key without a passphrase"))?
        .map_err(OpenError::at(path))
}

fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, OpenError> {
    let chain = certificates(&files.cert)?;
    let key = private_key(&files.key)?;
    let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
    let config = builder.expect(VERSIONS).with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.map_err(OpenError::at(&files.key))?;
    config.alpn_protocols = [HTTP_2, b"http/1.1", b"http/1.0"].map(Into::into).into();
    Ok(Arc::new(config).into())
}

#[async_trait]
impl Network for TcpNetwork {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
    }

    async fn resolve_srv(&self, name: &str) -> io::Result<Vec<SrvRecord>> {
        let resolver = self.resolver.get_or_try_init(|| async { TokioResolver::builder_tokio()?.build() }).await;
        let lookup = match resolver.map_err(io::Error::other)?.srv_lookup(format!("{name}.")).await {
            Ok(lookup) => lookup,
            Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
            Err(error) => return Err(io::Error::other(error)),
        };
        let records = lookup.answers().iter().filter_map(|record| match &record.data {
            RData::SRV(srv) => Some(SrvRecord {
                priority: srv.priority,
                weight: srv.weight,
                target: srv.target.to_ascii().trim_end_matches('.').to_owned(),
                port: srv.port,
            }),
            _ => None,
        });
        Ok(records.collect())
    }

    async fn dial(&self, address: SocketAddr, tls_name: Option<&str>) -> io::Result<Stream> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(name) = tls_name else { return Ok(Box::new(stream)) };
        self.secure(Box::new(stream), name).await
    }

    async fn seal(&self, stream: Stream, side: crate::Side, secret: &str) -> io::Result<Stream> {
        tls::seal(stream, side, secret).await
    }

    async fn secure(&self, stream: Stream, tls_name: &str) -> io::Result<Stream> {
        let name = ServerName::try_from(tls_name.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, stream).await?))
    }

    async fn listen(&self, address: SocketAddr, tls: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let socket = Socket { listener: socket.listen(BACKLOG)?, files: tls.cloned(), tls: RwLock::default() };
        socket.reload()?;
        Ok(Box::new(socket))
    }

    async fn check_password(&self, at: &DirectorySettings, who: &Sought, password: &str) -> io::Result<Option<Person>> {
        super::directory::check_password(self.connector.config().clone(), at, who, password).await
    }
}

struct Socket {
    listener: TcpListener,
    files: Option<TlsFiles>,
    tls: RwLock<Option<TlsAcceptor>>,
}

#[async_trait]
impl Listener for Socket {
    fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    fn reload(&self) -> io::Result<()> {
        *self.tls.write() = self.files.as_ref().map(acceptor).transpose().map_err(io::Error::other)?;
        Ok(())
    }

    async fn accept(&self) -> io::Result<Incoming> {
        let (stream, peer) = self.listener.accept().await?;
        let tls = self.tls.read().clone();
        let stream = Box::pin(async move {
            stream.set_nodelay(true)?;
            let Some(tls) = tls else { return Ok((Box::new(stream) as Stream, Protocol::Http1)) };
            let stream = Box::pin(tls.accept(stream)).await?;
            let is_newer = stream.get_ref().1.alpn_protocol().is_some_and(|agreed| agreed == HTTP_2);
            Ok((Box::new(stream) as Stream, if is_newer { Protocol::Http2 } else { Protocol::Http1 }))
        });
        Ok(Incoming { peer, stream })
    }
}
