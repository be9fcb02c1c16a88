//! Accepting connections.

use std::{convert::Infallible, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use weft_actors::Hs;
use weft_runtime::{Incoming, Listener};

use super::Router;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(hs: Hs, listener: Box<dyn Listener>, router: &'static Router) {
    loop {
        match listener.accept().await {
            Ok(incoming) => hs.rt.tasks.spawn(converse(hs.clone(), incoming, router)),
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                hs.rt.clock.sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn converse(hs: Hs, Incoming { peer, stream }: Incoming, router: &'static Router) {
    let Ok(Ok(stream)) = hs.rt.clock.timeout(HANDSHAKE_TIMEOUT, stream).await else { return };
    let service = service_fn(|request| async { Ok::<_, Infallible>(router.answer(&hs, request).await) });
    // hyper would read the real clock for the date.
    if let Err(error) =
        http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
    {
        tracing::debug!(%peer, %error, "a connection ended badly");
    }
}
