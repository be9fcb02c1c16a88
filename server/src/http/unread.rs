//! A request's body, of which the router keeps a handle, so that a request can be refused before its body is read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use weft_runtime::Runtime;
use weft_store::config::Config;

/// More than any body but an upload's may have.
const MAX_DISCARDED_BYTES: usize = 16 << 20;
const LONGEST_DISCARD: Duration = Duration::from_secs(30);

enum Source {
    Connection(Incoming),
    Kept(Bytes),
}

/// `None` once it has ended.
#[derive(Clone)]
pub struct Unread(Arc<Mutex<Option<Source>>>);

impl Unread {
    pub fn new(body: Incoming) -> Self {
        Self(Arc::new(Mutex::new(Some(Source::Connection(body)))))
    }

    /// A body that has been taken from its connection already.
    pub fn kept(body: Bytes) -> Self {
        Self(Arc::new(Mutex::new((!body.is_empty()).then_some(Source::Kept(body)))))
    }

    /// Reads and drops what is left, beside the answer. Closing the connection instead would reset it, and a client that
    /// is still sending would never see why it was refused.
    pub fn discard(mut self, rt: &Runtime, config: &Config) {
        if self.is_end_stream() {
            return;
        }
        let (clock, limit) = (rt.clock.clone(), config.limits.get().patience().min(LONGEST_DISCARD));
        let reading = async move {
            let mut bytes = 0;
            while bytes <= MAX_DISCARDED_BYTES
                && let Some(Ok(frame)) = self.frame().await
            {
                bytes += frame.data_ref().map_or(0, Bytes::len);
            }
        };
        rt.tasks.spawn(async move { clock.timeout(limit, reading).await.unwrap_or(()) });
    }
}

impl Body for Unread {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut slot = self.0.lock();
        let frame = match &mut *slot {
            Some(Source::Connection(body)) => ready!(Pin::new(body).poll_frame(context)),
            Some(Source::Kept(body)) => Some(Ok(Frame::data(std::mem::take(body)))),
            None => None,
        };
        slot.take_if(|source| matches!(source, Source::Kept(_)) || !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().as_ref().is_none_or(|source| matches!(source, Source::Connection(body) if body.is_end_stream()))
    }

    fn size_hint(&self) -> SizeHint {
        match &*self.0.lock() {
            Some(Source::Connection(body)) => body.size_hint(),
            Some(Source::Kept(body)) => SizeHint::with_exact(body.len() as u64),
            None => SizeHint::with_exact(0),
        }
    }
}
