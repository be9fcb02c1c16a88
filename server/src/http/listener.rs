//! Accepting connections.

use std::{convert::Infallible, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::select};
use http::{Request, Response};
use hyper::{body, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::sync::watch;
use tokio_io_timeout::TimeoutWriter;
use weft_runtime::{Incoming, Listener, Protocol, Runtime};
use weft_store::{config::Config, limits::Held};

use super::{Body, Exposure, Gate, Router, Unread, http2, seat};

/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What is behind a listener: a homeserver's gate, or a node of a cluster, whose homeservers come and go.
pub trait Door: Send + Sync + 'static {
    fn site(&self) -> (&Runtime, &Config);

    fn closing(&self) -> &watch::Sender<bool>;

    fn admit_connection(&self, peer: IpAddr) -> Option<Held>;

    fn answer(
        self: Arc<Self>,
        router: &'static Router,
        exposure: Exposure,
        peer: IpAddr,
        request: Request<body::Incoming>,
    ) -> impl Future<Output = Response<Body>> + Send + 'static;
}

impl Door for Gate {
    fn site(&self) -> (&Runtime, &Config) {
        (&self.hs.rt, &self.hs.config)
    }

    fn closing(&self) -> &watch::Sender<bool> {
        &self.closing
    }

    fn admit_connection(&self, peer: IpAddr) -> Option<Held> {
        let seat = seat(&self.connections, &self.hs.config, peer);
        self.hs.metrics.refused_connections.inc_by(seat.is_none().into());
        seat
    }

    fn answer(
        self: Arc<Self>,
        router: &'static Router,
        exposure: Exposure,
        peer: IpAddr,
        request: Request<body::Incoming>,
    ) -> impl Future<Output = Response<Body>> + Send + 'static {
        router.answer(self, exposure, peer, request.map(Unread::new))
    }
}

/// Serves `listener` until the gate closes.
pub async fn serve(gate: Arc<impl Door>, listener: Arc<dyn Listener>, router: &'static Router, exposure: Exposure) {
    let (rt, _) = gate.site();
    let accept = async {
        loop {
            match listener.accept().await.map(|incoming| (gate.admit_connection(incoming.peer.ip()), incoming)) {
                Ok((Some(seat), incoming)) => rt.tasks.spawn(converse(gate.clone(), incoming, router, exposure, seat)),
                Ok((None, _)) => {}
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    rt.clock.sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    let mut closing = gate.closing().subscribe();
    select(pin!(accept), pin!(closing.changed())).await;
}

async fn converse(
    gate: Arc<impl Door>,
    Incoming { peer, stream }: Incoming,
    router: &'static Router,
    exposure: Exposure,
    _seat: Held,
) {
    let (rt, config) = gate.site();
    let patience = config.limits.get().patience();
    let Ok(Ok((stream, protocol))) = rt.clock.timeout(patience, stream).await else { return };
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(patience));
    let stream = Box::pin(stream);
    // The futures are boxed, so that an idle connection does not hold the memory that a request or HTTP/2 needs.
    let answer = |request| gate.clone().answer(router, exposure, peer.ip(), request).boxed();
    let outcome = if protocol == Protocol::Http2 {
        Box::pin(http2::serve((&rt.clock, &rt.tasks), stream, (patience, MAX_HEAD_BYTES as u32), answer)).await
    } else {
        let mut builder = http1::Builder::new();
        // hyper would read the real clock for the date. Its timer is tokio's, which follows simulated time.
        builder
            .auto_date_header(false)
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(MAX_HEAD_BYTES);
        let service = service_fn(|request| answer(request).map(Ok::<_, Infallible>));
        builder.serve_connection(TokioIo::new(stream), service).await
    };
    if let Err(error) = outcome {
        tracing::debug!(%peer, %error, "a connection ended badly");
    }
}
