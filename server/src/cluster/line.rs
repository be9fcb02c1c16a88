//! The one connection on which a follower hears of its leader's place in the log.
//!
//! The follower sends its leader's epoch, and then one byte for each question, one question at a time. The leader sends a
//! [`Frame`] for each question, and unasked for new entries. These are most of what a leader hears and says, so they are not HTTP.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{
    StreamExt,
    future::{Either, select},
    stream,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::watch,
};
use weft_runtime::Place;

use super::{
    leader::Leading,
    link::{Link, Purpose},
    member::{Member, POLL},
    node::{Node, Role},
    progress::Progress,
};

/// How long a leader that is well may take to answer.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A leader that has not answered for this long is out of this node's reach.
const LONGEST_SILENCE: Duration = LONGEST_WAIT.saturating_add(Duration::from_millis(500));
/// Either end gives the connection up after this. A leader that is only slow would be slower still with a new one to make.
const HANG_UP: Duration = LONGEST_WAIT.saturating_mul(2);
/// A follower asks at least this often, so that each end knows that the other is there.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// News is sent no more often, so that under load a follower reads several entries at once.
const NEWS_EVERY: Duration = Duration::from_millis(6);

struct Frame {
    is_answer: bool,
    place: Place,
}

impl Frame {
    async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let is_answer = stream.read_u8().await? != 0;
        Ok(Self { is_answer, place: Place { index: stream.read_u64().await?, epoch: stream.read_u64().await? } })
    }

    async fn write(self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let Place { index, epoch } = self.place;
        say(stream, &[&[self.is_answer.into()][..], &index.to_be_bytes(), &epoch.to_be_bytes()].concat()).await
    }
}

async fn say(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

/// The leader's end. It hangs up unless this node leads in the follower's epoch.
pub async fn serve(node: &Node, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> anyhow::Result<()> {
    let epoch = node.member.rt.clock.timeout(HANG_UP, stream.read_u64()).await??;
    node.note_visit();
    let Role::Leader(leading) = node.role() else { return Ok(()) };
    ensure!(leading.epoch == epoch, "a follower is of another epoch");
    leading.term.run(keep_telling(node, &leading, stream)).await.transpose().map(drop)
}

async fn keep_telling(
    node: &Node,
    leading: &Leading,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> anyhow::Result<Infallible> {
    let (clock, mut told, mut told_at) = (&node.member.rt.clock, u64::MAX, Duration::ZERO);
    // One timer serves many questions, and is set again when it rings.
    let (mut asked_at, mut timer) = (clock.uptime(), pin!(clock.sleep(HANG_UP)));
    loop {
        let news = async {
            leading.store.await_news(told).await;
            let rest = (told_at + NEWS_EVERY).saturating_sub(clock.uptime());
            if !rest.is_zero() {
                clock.sleep(rest).await;
            }
        };
        let is_answer = match select(select(pin!(stream.read_u8()), pin!(news)), timer.as_mut()).await {
            Either::Left((Either::Left((question, _)), _)) => question.map(|_| true)?,
            Either::Left((Either::Right(_), _)) => false,
            Either::Right(_) => {
                ensure!(clock.uptime() < asked_at + 2 * HANG_UP, "a follower has fallen silent");
                timer.set(clock.sleep(HANG_UP));
                continue;
            }
        };
        if is_answer {
            asked_at = clock.uptime();
            node.note_visit();
        } else {
            told_at = clock.uptime();
        }
        // The process may have been paused since the term last looked at the clock, and the question be newer than that.
        ensure!(!leading.term.left().is_zero(), "the term has ended");
        let place = leading.place(&node.member).await?;
        told = place.index;
        Frame { is_answer, place }.write(&mut stream).await?;
    }
}

/// The last question that was asked.
#[derive(Clone, Copy, Default)]
pub struct Asked {
    number: u64,
    /// The uptime.
    pub at: Duration,
}

/// The follower's end.
pub struct Line {
    member: Arc<Member>,
    asked: Mutex<Asked>,
    /// The number of the last question that a reader waits for.
    wanted: watch::Sender<u64>,
    /// The number of the last question that was answered, and the place that it gave.
    pub answer: watch::Sender<(u64, Place)>,
    /// The uptime of that answer.
    answered: Mutex<Duration>,
}

impl Line {
    pub fn new(member: &Arc<Member>) -> Self {
        let (asked, wanted, answer) = Default::default();
        Self { member: member.clone(), asked, wanted, answer, answered: member.rt.clock.uptime().into() }
    }

    pub fn last_asked(&self) -> Asked {
        *self.asked.lock()
    }

    /// The leader's place at some time after `earlier` was the last question. So one question serves all who came before it.
    pub async fn place_after(&self, earlier: Asked) -> Place {
        self.wanted.send_if_modified(|wanted| {
            let is_later = *wanted <= earlier.number;
            *wanted = (earlier.number + 1).max(*wanted);
            is_later
        });
        drop(self.answer.subscribe().wait_for(|(number, _)| *number > earlier.number).await);
        self.answer.borrow().1
    }

    /// The uptime of the leader's last answer, if that is long ago.
    pub fn unheard_since(&self) -> Option<Duration> {
        Some(*self.answered.lock()).filter(|since| self.member.rt.clock.uptime() > *since + LONGEST_SILENCE)
    }

    /// Keeps a connection to the leader, and tells `progress` of each place that it hears of.
    pub async fn keep_open(&self, link: &Link, progress: &Progress) -> Infallible {
        loop {
            let Err(error) = self.converse(link, progress).await;
            self.member.complain(&error.context(format!("can't reach the leader at {}", link.address)));
            self.member.rt.clock.sleep(POLL).await;
        }
    }

    async fn converse(&self, link: &Link, progress: &Progress) -> anyhow::Result<Infallible> {
        let (clock, (reader, mut writer)) = (&self.member.rt.clock, tokio::io::split(link.dial(Purpose::Line).await?));
        writer.write_u64(link.epoch).await?;
        // A read that is given up half way is not lost, since the stream keeps it.
        let mut frames =
            pin!(stream::unfold(reader, async |mut reader| Some((Frame::read(&mut reader).await, reader))));
        loop {
            let number = self.last_asked().number + 1;
            *self.asked.lock() = Asked { number, at: clock.uptime() };
            let answer = async {
                say(&mut writer, &[0]).await?;
                next_answer(&mut frames, progress).await
            };
            let place = clock.timeout(HANG_UP, answer).await.context("it does not answer")??;
            *self.answered.lock() = clock.uptime();
            self.answer.send_replace((number, place));

            let mut wanted = self.wanted.subscribe();
            let due = clock.timeout(HEARTBEAT, async { drop(wanted.wait_for(|wanted| *wanted > number).await) });
            if let Either::Right((unasked, _)) = select(pin!(due), pin!(next_answer(&mut frames, progress))).await {
                unasked?;
                anyhow::bail!("it answers what was not asked");
            }
        }
    }
}

async fn next_answer(
    frames: &mut (impl stream::Stream<Item = io::Result<Frame>> + Unpin),
    progress: &Progress,
) -> anyhow::Result<Place> {
    loop {
        let Frame { is_answer, place } = frames.next().await.context("no frame")?.context("it has hung up")?;
        progress.want(place);
        if is_answer {
            return Ok(place);
        }
    }
}
