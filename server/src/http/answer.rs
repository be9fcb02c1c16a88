//! Answers on their way out. Until its client has read it, a large answer counts against that party's share of memory.

use std::{
    io, iter,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, future, stream};
use http::{Response, Version, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, SizeHint};
use ruma::serde::Raw;
use tokio::sync::mpsc;
use weft_store::{Error, Result, limits::Held};

use super::{Admission, Body, full};

/// An answer is handed to its connection in pieces of this size. One that is no larger is not counted.
const PIECE_BYTES: usize = 64 << 10;
/// An HTTP/2 connection can hold a piece of each of many answers, so there only one as small as this is not counted.
const SMALL_BYTES: usize = 1 << 10;
/// A streamed answer that is smaller than this is kept whole, which spares making it twice.
const WHOLE_BYTES: usize = 2 << 20;
/// A streamed answer pins a snapshot of the store, so reading it slowly can't go on for ever.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

struct Outgoing {
    body: Body,
    /// What is left of the body's last frame.
    rest: Bytes,
    held: Arc<[Option<Held>; 2]>,
    version: Version,
}

/// A piece that keeps its answer counted until it has been written.
struct Unsent {
    piece: Bytes,
    _held: Arc<[Option<Held>; 2]>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.piece
    }
}

impl Outgoing {
    fn counted(&self, piece: Bytes) -> Frame<Bytes> {
        match self.version {
            Version::HTTP_2 => Frame::data(Bytes::from_owner(Unsent { piece, _held: self.held.clone() })),
            _ => Frame::data(piece),
        }
    }
}

impl hyper::body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.rest.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else { return Poll::Ready(None) };
            match frame.into_data() {
                Ok(data) if data.len() > PIECE_BYTES => self.rest = data,
                small => {
                    return Poll::Ready(Some(Ok(small.map_or_else(|trailers| trailers, |data| self.counted(data)))));
                }
            }
        }
        // A piece is a copy, because a slice would keep the whole answer in memory after it has stopped being counted.
        let length = self.rest.len().min(PIECE_BYTES);
        let piece = Bytes::copy_from_slice(&self.rest.split_to(length));
        Poll::Ready(Some(Ok(self.counted(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let unsent = self.body.size_hint().exact().map(|length| length + self.rest.len() as u64);
        unsent.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

/// Makes `response` count against its party until it has been sent. A read that does not fit is refused.
pub(super) fn budget(admission: &Admission, version: Version, response: Response<Body>) -> Result<Response<Body>> {
    let (seat, answers) = (admission.finish(), &admission.gate.answers);
    let in_memory = hyper::body::Body::size_hint(response.body()).exact();
    let bytes = usize::try_from(in_memory.unwrap_or(0)).unwrap_or(usize::MAX);
    if in_memory.is_some() && bytes <= if version == Version::HTTP_2 { SMALL_BYTES } else { PIECE_BYTES } {
        return Ok(response);
    }
    // One answer counts for at most half a share, so that an answer of any size can be had.
    let memory = (bytes > 0).then(|| answers.take(&admission.party(), bytes.min(answers.share() / 2))).transpose();
    // A write has happened, so its answer is sent whether or not it fits.
    let memory = if admission.class.is_write() { memory.unwrap_or(None) } else { memory? };
    Ok(response
        .map(|body| Outgoing { body, rest: Bytes::new(), held: Arc::new([seat, memory]), version }.boxed_unsync()))
}

enum Message {
    /// An answer that is small enough to keep.
    Whole(Vec<u8>),
    /// The length of one that follows in pieces.
    Length(usize),
    Piece(Vec<u8>),
}

/// Where the text of a streamed answer goes.
pub struct Sink {
    admission: Admission,
    messages: mpsc::Sender<Message>,
}

impl Sink {
    /// Sends `text`, in parts. A long one is gone through twice, first for its length, so a clone must give the same.
    pub async fn send(self, text: impl Iterator<Item = Result<String>> + Clone) -> Result<()> {
        let (clock, mut parts) = (&self.admission.gate.hs.rt.clock, text.clone().fuse());
        let (began, mut length) = (clock.uptime(), 0);
        let mut whole = piece(&mut parts, PIECE_BYTES)?;
        let mut is_all = whole.len() < PIECE_BYTES;
        while !is_all && whole.len() < WHOLE_BYTES {
            let more = self.next_piece(&mut parts).await?;
            is_all = more.is_none();
            whole.append(&mut more.unwrap_or_default());
        }
        if is_all {
            return self.post(Message::Whole(whole)).await;
        }
        length += std::mem::take(&mut whole).len();
        while let Some(piece) = self.next_piece(&mut parts).await? {
            length += piece.len();
        }
        self.post(Message::Length(length)).await?;
        parts = text.fuse();
        while let Some(piece) = self.next_piece(&mut parts).await? {
            if clock.uptime() > began + LONGEST_STREAM {
                return Err(Error::busy("The answer was read too slowly."));
            }
            self.post(Message::Piece(piece)).await?;
        }
        Ok(())
    }

    /// Sends a JSON array of `items`, between `before` and `after`.
    pub async fn send_list<T>(
        self,
        before: &str,
        items: impl Iterator<Item = Result<Raw<T>>> + Clone,
        after: &str,
    ) -> Result<()> {
        let items = items.enumerate().map(separated);
        self.send(iter::once(Ok(format!("{before}["))).chain(items).chain([Ok(format!("]{after}"))])).await
    }

    async fn next_piece(&self, parts: &mut impl Iterator<Item = Result<String>>) -> Result<Option<Vec<u8>>> {
        tokio::task::yield_now().await;
        self.admission.pause().await;
        Ok(Some(piece(parts, PIECE_BYTES)?).filter(|piece| !piece.is_empty()))
    }

    async fn post(&self, message: Message) -> Result<()> {
        self.messages.send(message).await.map_err(|_| Error::invariant("an answer outlived its body"))
    }
}

fn separated<T>((index, item): (usize, Result<Raw<T>>)) -> Result<String> {
    Ok([if index == 0 { "" } else { "," }, item?.json().get()].concat())
}

fn piece(parts: &mut impl Iterator<Item = Result<String>>, bytes: usize) -> Result<Vec<u8>> {
    let mut piece = Vec::new();
    while piece.len() < bytes
        && let Some(part) = parts.next()
    {
        piece.extend_from_slice(part?.as_bytes());
    }
    Ok(piece)
}

/// A JSON answer that `write` makes only as fast as the client reads it. An error before its length is known is the answer.
pub async fn streamed<F>(admission: Admission, write: impl FnOnce(Sink) -> F) -> Result<Response<Body>>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (messages, mut posted) = mpsc::channel(1);
    let mut writing = Box::pin(write(Sink { admission: admission.clone(), messages }));
    // The channel holds one message, so a writer that has ended by now had only a whole answer to send.
    let first = match future::select(&mut writing, Box::pin(posted.recv())).await {
        future::Either::Left((outcome, first)) => outcome.map(|()| first)?.await,
        future::Either::Right((first, _)) => first,
    };
    let head = Response::builder().header(header::CONTENT_TYPE, "application/json");
    let length = match first {
        Some(Message::Whole(whole)) => return head.body(full(whole)).map_err(Error::invariant),
        Some(Message::Length(length)) => length,
        _ => return Err(Error::invariant("an answer has no length")),
    };
    let failure = async move {
        let outcome = admission.metered(writing).await;
        outcome.inspect_err(|error| admission.gate.hs.metrics.note(error)).err().map(Err)
    };
    let pieces = stream::poll_fn(move |context| posted.poll_recv(context))
        .filter_map(|message| future::ready(if let Message::Piece(piece) = message { Some(Ok(piece)) } else { None }));
    let frames = stream::select(pieces, failure.into_stream().filter_map(future::ready));
    let frames = frames.map_ok(|piece| Frame::data(Bytes::from(piece))).map_err(io::Error::other);
    head.header(header::CONTENT_LENGTH, length).body(StreamBody::new(frames).boxed_unsync()).map_err(Error::invariant)
}
