//! A connection that has agreed on HTTP/2.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    pin::pin,
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures_util::future::{BoxFuture, Either, select};
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::BodyExt;
use hyper::{
    body::{Frame, Incoming, SizeHint},
    server::conn::http2::Builder,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use weft_runtime::{Clock, Duplex, Tasks};

use super::Body;

const MAX_STREAMS: u32 = 128;
/// How much of its requests' bodies a connection may send before they are read.
const WINDOW_BYTES: u32 = 1 << 20;
/// How much of each answer may wait beside what counts against its party.
const SEND_BYTES: usize = 64 << 10;
/// Answers share their connection's bandwidth, so one may wait this many times as long as the connection may.
const STREAM_PATIENCE: u32 = 4;
/// How long a connection that is told to go has for that.
const GOODBYE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Spawner(Arc<dyn Tasks>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}

/// Tells a connection that is idle, or whose client has stopped taking an answer, from one that waits on the server.
struct Activity {
    clock: Arc<dyn Clock>,
    last: Mutex<Duration>,
    /// Since when each answer has waited for its client to make room, by the number of its request.
    waiting: Mutex<BTreeMap<u64, Duration>>,
}

impl Activity {
    fn note(&self, answer: u64, waits: bool) {
        let (now, mut waiting) = (self.clock.uptime(), self.waiting.lock());
        *self.last.lock() = now;
        if waits {
            waiting.insert(answer, now)
        } else {
            waiting.remove(&answer)
        };
    }

    /// How long the connection may go on if nothing happens.
    fn time_left(&self, is_idle: bool, patience: Duration) -> Duration {
        let now = self.clock.uptime();
        let stalled = self.waiting.lock().values().min().map(|since| *since + patience * STREAM_PATIENCE);
        let idle = if is_idle { *self.last.lock() } else { now } + patience;
        stalled.map_or(idle, |stalled| stalled.min(idle)).saturating_sub(now)
    }
}

/// A body that notes each piece that the client has made room for.
struct Noted(Body, Arc<Activity>, u64);

impl Drop for Noted {
    fn drop(&mut self) {
        self.1.note(self.2, false);
    }
}

impl hyper::body::Body for Noted {
    type Data = bytes::Bytes;
    type Error = std::io::Error;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<std::io::Result<Frame<Self::Data>>>> {
        let frame = std::pin::Pin::new(&mut self.0).poll_frame(context);
        self.1.note(self.2, frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// Handlers and signatures go by a request's path and its `Host` header, as HTTP/1.1 has them.
fn in_origin_form(mut request: Request<Incoming>) -> Request<Incoming> {
    let target = std::mem::take(request.uri_mut()).into_parts();
    if let Some(host) = target.authority.and_then(|authority| HeaderValue::try_from(authority.as_str()).ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    *request.uri_mut() = target.path_and_query.map(Uri::from).unwrap_or_default();
    request
}

/// Serves `stream` until its client closes it, stops taking an answer, or does nothing for `patience` with no handler running.
pub(super) async fn serve(
    (clock, tasks): (&Arc<dyn Clock>, &Arc<dyn Tasks>),
    stream: impl Duplex + 'static,
    (patience, head_bytes): (Duration, u32),
    answer: impl Fn(Request<Incoming>) -> BoxFuture<'static, Response<Body>>,
) -> hyper::Result<()> {
    let activity = Arc::new(Activity { clock: clock.clone(), last: clock.uptime().into(), waiting: Mutex::default() });
    let (handlers, requests) = (Arc::new(()), AtomicU64::new(0));
    let service = service_fn(|request| {
        let (answer, activity, running) = (answer(in_origin_form(request)), activity.clone(), handlers.clone());
        let number = requests.fetch_add(1, Ordering::Relaxed);
        async move {
            let response = answer.await;
            activity.note(number, true);
            drop(running);
            Ok::<_, Infallible>(response.map(|body| Noted(body, activity, number).boxed_unsync()))
        }
    });
    let mut builder = Builder::new(Spawner(tasks.clone()));
    builder.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_header_list_size(head_bytes);
    builder.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let mut connection = pin!(builder.max_send_buf_size(SEND_BYTES).serve_connection(TokioIo::new(stream), service));
    loop {
        let left = activity.time_left(Arc::strong_count(&handlers) == 1, patience);
        if left.is_zero() {
            connection.as_mut().graceful_shutdown();
            return clock.timeout(GOODBYE, connection).await.unwrap_or(Ok(()));
        }
        if let Either::Left((outcome, _)) = select(connection.as_mut(), clock.sleep(left)).await {
            return outcome;
        }
    }
}
