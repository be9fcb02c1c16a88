//! Accepting connections.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::select};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_io_timeout::TimeoutWriter;
use weft_runtime::{Incoming, Listener, Protocol};
use weft_store::limits::Held;

use super::{Exposure, Gate, Router, http2};

/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Serves `listener` until the gate closes.
pub async fn serve(gate: Arc<Gate>, listener: Arc<dyn Listener>, router: &'static Router, exposure: Exposure) {
    let rt = &gate.hs.rt;
    let accept = async {
        loop {
            match listener.accept().await.map(|incoming| (gate.admit_connection(incoming.peer.ip()), incoming)) {
                Ok((Some(seat), incoming)) => rt.tasks.spawn(converse(gate.clone(), incoming, router, exposure, seat)),
                Ok((None, _)) => drop(gate.hs.metrics.refused_connections.inc()),
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    rt.clock.sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    let mut closing = gate.closing.subscribe();
    select(pin!(accept), pin!(closing.changed())).await;
}

async fn converse(
    gate: Arc<Gate>,
    Incoming { peer, stream }: Incoming,
    router: &'static Router,
    exposure: Exposure,
    _seat: Held,
) {
    let patience = gate.hs.config.limits.get().patience();
    let Ok(Ok((stream, protocol))) = gate.hs.rt.clock.timeout(patience, stream).await else { return };
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(patience));
    let (stream, rt) = (Box::pin(stream), &gate.hs.rt);
    // The futures are boxed, so that an idle connection does not hold the memory that a request or HTTP/2 needs.
    let answer = |request| router.answer(gate.clone(), exposure, peer.ip(), request).boxed();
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
