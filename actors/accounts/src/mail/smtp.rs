//! lettre's SMTP client, on the runtime's network and its TLS.

use std::{
    fmt, io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lettre::{
    Message,
    transport::smtp::{
        authentication::{Credentials, Mechanism},
        client::{AsyncSmtpConnection, AsyncTokioStream},
        commands::Starttls,
        extension::{ClientId, Extension},
    },
};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use weft_runtime::Stream;
use weft_store::{
    StoreLayer,
    config::{Email, MailTls},
    outbound::{Outbound, Target},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// A stream that can be taken back from lettre.
#[derive(Clone)]
struct Lent(Arc<Mutex<Stream>>);

impl fmt::Debug for Lent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a stream")
    }
}

impl AsyncRead for Lent {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, into)
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}

impl AsyncTokioStream for Lent {
    fn peer_addr(&self) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

async fn greet(hs: &StoreLayer, stream: Stream) -> Result<(AsyncSmtpConnection, Lent), String> {
    let (lent, name) = (Lent(Arc::new(Mutex::new(stream))), ClientId::Domain(hs.name().host().to_owned()));
    Ok((AsyncSmtpConnection::connect_with_transport(Box::new(lent.clone()), &name).await.map_err(text)?, lent))
}

async fn log_in(hs: &StoreLayer, settings: &Email) -> Result<AsyncSmtpConnection, String> {
    let tls_name = (settings.tls == MailTls::Implicit).then(|| settings.host.clone());
    let target = Target { host: settings.host.clone(), port: settings.port(), tls_name };
    let (mut smtp, lent) = greet(hs, Outbound::trusting(&hs.rt).stream_to(&target).await?).await?;
    if settings.tls == MailTls::Starttls {
        if !smtp.server_info().supports_feature(Extension::StartTls) {
            return Err("it does not offer STARTTLS; see email.tls".to_owned());
        }
        smtp.command(Starttls).await.map_err(text)?;
        let secure = hs.rt.network.secure(Box::new(lent), &settings.host).await.map_err(text)?;
        // A new client forgets all that came in the clear. It waits for a greeting, which a server does not repeat.
        let (from, to) = tokio::io::split(secure);
        smtp = greet(hs, Box::new(tokio::io::join(b"220 again\r\n".as_slice().chain(from), to))).await?.0;
    }
    if let Some(user) = &settings.user {
        let credentials = Credentials::new(user.clone(), settings.password.clone());
        smtp.auth(&[Mechanism::Plain, Mechanism::Login], &credentials).await.map_err(text)?;
    }
    Ok(smtp)
}

pub(super) struct Connection(AsyncSmtpConnection);

impl Connection {
    pub async fn open(hs: &StoreLayer, settings: &Email) -> Result<Self, String> {
        hs.rt.clock.timeout(PATIENCE, log_in(hs, settings)).await.map_err(text)?.map(Self)
    }

    pub async fn send(mut self, hs: &StoreLayer, message: &Message) -> Result<(), String> {
        let (clock, bytes) = (&hs.rt.clock, message.formatted());
        clock.timeout(PATIENCE, self.0.send(message.envelope(), &bytes)).await.map_err(text)?.map_err(text)?;
        drop(clock.timeout(Duration::from_secs(1), self.0.quit()).await);
        Ok(())
    }
}
