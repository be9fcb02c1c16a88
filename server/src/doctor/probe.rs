//! One request at a time, with each way of failing told apart and put in plain words.

use std::{
    io::{self, ErrorKind},
    net::IpAddr,
    pin::pin,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{Either, select},
};
use http::{Request, Response, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::CertificateError;
use url::{Position, Url};
use weft_runtime::Stream;
use weft_store::outbound::{Hop, ProxyFault, Target, race};

use super::{Doctor, Finding};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

fn bad_certificate(error: &CertificateError, address: &Hop, name: &str) -> Finding {
    let (fault, fix) = match error {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            ("has expired".to_owned(), "Renew it. If Weft serves it, send Weft SIGHUP afterwards.".to_owned())
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            ("is not valid yet".to_owned(), "Check this machine's clock, and the certificate's dates.".to_owned())
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => (
            format!("is not for {name}"),
            format!("Serve a certificate for {name}. An SRV record does not change the name that it must have."),
        ),
        CertificateError::UnknownIssuer => (
            "is not from a trusted authority".to_owned(),
            "Serve the full chain of a certificate from a public authority, such as Let's Encrypt's fullchain.pem. \
             In a private federation, give every server federation.ca_file."
                .to_owned(),
        ),
        other => (
            format!("is refused: {other}"),
            "Serve the full chain of a certificate from a public authority.".to_owned(),
        ),
    };
    Finding::failure("certificate", format!("The certificate at {address} {fault}."), fix)
}

fn unconnected(error: &io::Error, address: &Hop, name: &str) -> Finding {
    if error.get_ref().is_some_and(|cause| cause.is::<ProxyFault>()) {
        let fix = "Check the [proxy] section or https_proxy, and that the proxy allows CONNECT to that host and port.";
        return Finding::failure("proxy", format!("{address} can't be reached: {error}."), fix);
    }
    let tls = "Other servers speak only TLS. Give that listener `tls = { cert, key }`, or put a proxy in front of it.";
    match (error.get_ref().and_then(|cause| cause.downcast_ref()), error.kind()) {
        (Some(rustls::Error::InvalidCertificate(error)), _) => bad_certificate(error, address, name),
        (Some(rustls::Error::InvalidMessage(_)), _) => {
            Finding::failure("tls", format!("{address} does not speak TLS."), tls)
        }
        (Some(_), _) | (_, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
            Finding::failure("tls", format!("The handshake with {address} failed: {error}."), tls)
        }
        (_, ErrorKind::ConnectionRefused) => Finding::failure(
            "connection",
            format!("Nothing listens at {address}."),
            format!(
                "Start Weft or its proxy with a TLS listener on port {}, or name the right host and port in \
                 /.well-known/matrix/server.",
                address.port
            ),
        ),
        _ => Finding::failure(
            "connection",
            format!("{address} can't be reached: {error}."),
            "Open that port in the firewall. If the address is not the server's, remove its DNS record. If it is \
             IPv6, see that this machine has IPv6.",
        ),
    }
}

impl Doctor {
    pub(super) async fn within_patience<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.clock.timeout(PATIENCE, work).await.map_err(io::Error::other)?
    }

    pub(super) async fn hops(&self, target: &Target) -> Result<Vec<Hop>, Finding> {
        match self.proxy.by_name(target) {
            Some(hop) => Ok(vec![hop]),
            None => Ok(self.proxy.by_address(target, &self.addresses(&target.host).await?)),
        }
    }

    async fn addresses(&self, host: &str) -> Result<Vec<IpAddr>, Finding> {
        if let Ok(address) = host.parse() {
            return Ok(vec![address]);
        }
        let fix = format!("Give {host} an A or AAAA record.");
        match self.within_patience(self.network.resolve(host)).await {
            Ok(addresses) if addresses.is_empty() => {
                Err(Finding::failure("dns", format!("{host} has no address."), fix))
            }
            Ok(addresses) => Ok(addresses),
            Err(error) => Err(Finding::failure("dns", format!("{host} has no address: {error}."), fix)),
        }
    }

    pub(super) async fn connect(&self, address: &Hop, tls_name: Option<&str>) -> Result<Stream, Finding> {
        let dialled = self.within_patience(address.dial(&*self.network, &self.clock, tls_name)).await;
        dialled.map_err(|error| unconnected(&error, address, tls_name.unwrap_or_default()))
    }

    pub(super) async fn get(&self, stream: Stream, host: &str, path: &str) -> Result<Response<Bytes>, Finding> {
        let exchange = async {
            let request = Request::get(path).header(header::HOST, host).header(header::USER_AGENT, "weft-doctor");
            let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
            let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
            let answer = pin!(async {
                let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
                let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(io::Error::other)?;
                Ok(Response::from_parts(head, body.to_bytes()))
            });
            match select(answer, driver).await {
                Either::Left((answer, _)) => answer,
                Either::Right((_, answer)) => answer.await,
            }
        };
        self.within_patience(exchange).await.map_err(|error| {
            let fix = "See that Weft runs, and that what listens there passes HTTP/1.1 on to it.";
            Finding::failure("http", format!("{host}{path} gave no answer: {error}."), fix)
        })
    }

    /// Asks the first of the host's addresses that takes the connection.
    pub(super) async fn fetch(&self, url: &Url) -> Result<Response<Bytes>, Finding> {
        let nowhere = || Finding::failure("dns", format!("{url} names no host."), "Correct the URL.");
        let target = Target::of(url).ok_or_else(nowhere)?;
        let (hops, mut attempts) = (self.hops(&target).await?, Vec::new());
        for hop in &hops {
            attempts.push(self.connect(hop, target.tls_name.as_deref()).boxed());
        }
        let connected = race(&self.clock, attempts, nowhere()).await;
        let (authority, path) =
            (&url[Position::BeforeHost..Position::AfterPort], &url[Position::BeforePath..Position::AfterQuery]);
        self.get(connected?, authority, path).await
    }
}
