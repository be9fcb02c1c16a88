//! Following one leader: applying the log as far as the leader has shown it, and reading from the copy.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use weft_actors::Homeserver;
use weft_runtime::Head;

use super::{
    checkpoint,
    errands::{Errands, Shown, reach},
    link::{Link, Question},
    member::{Adrift, Applied, Member, POLL},
    term::Term,
};
use crate::http::Gate;

/// How long the leader holds a question for the next entry.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A follower that can't catch up in this time leaves the read to the leader.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Following {
    member: Arc<Member>,
    pub term: Arc<Term>,
    pub link: Arc<Link>,
    /// There once the copy can be read. Without it, every request goes to the leader.
    pub gate: OnceLock<Arc<Gate>>,
    shown: Shown,
    /// How many times the leader has been asked for its place.
    questions: AtomicU64,
    /// The number of the last question that was answered, and the index that it gave.
    answer: tokio::sync::Mutex<(u64, u64)>,
}

impl Following {
    pub fn new(member: &Arc<Member>, link: Link) -> Arc<Self> {
        Arc::new(Self {
            member: member.clone(),
            term: Term::until(&member.rt.clock, Duration::MAX),
            link: Arc::new(link),
            gate: OnceLock::new(),
            shown: Shown::new(0),
            questions: 0.into(),
            answer: (0, 0).into(),
        })
    }

    /// Keeps the copy up to date. It returns only if the caches that were built on the copy must be dropped.
    pub async fn tail(&self, head: &Head) {
        let mut may_open = true;
        loop {
            match self.step(head, &mut may_open).await {
                Ok(true) => self.member.recover(),
                Ok(false) => return,
                Err(error) => {
                    self.member.complain(&error);
                    self.member.rt.clock.sleep(POLL).await;
                }
            }
        }
    }

    async fn step(&self, head: &Head, may_open: &mut bool) -> anyhow::Result<bool> {
        let Self { member, link, shown, .. } = self;
        let question = if *may_open { Question::Place } else { Question::PlaceAfter(member.replica.index()) };
        let last = link.place(&question, 2 * LONGEST_WAIT).await?;
        member.heard.fetch_max(last.index, Ordering::Relaxed);
        loop {
            match (member.advance(last).await, self.gate.get()) {
                (Ok(None), _) => break,
                (Ok(Some(_)), None) => {}
                (Ok(Some(Applied { batch, notices: Some(notices) })), Some(gate)) => {
                    if gate.hs.copied(&batch, &notices).is_err() {
                        return Ok(false);
                    }
                    shown.send_replace(member.replica.index());
                }
                (Err(error), _) if !error.is::<Adrift>() => return Err(error),
                (_, Some(_)) => return Ok(false),
                (Err(_), None) => return checkpoint::fill(member, link, &head.cluster).await.map(|()| true),
            }
        }
        if std::mem::take(may_open) {
            let rt = self.term.runtime(&member.rt, member.replica.clone());
            let errands = Errands::start(&rt, link, shown);
            match Homeserver::follow(member.config.clone(), rt, errands).await {
                Ok(hs) => drop(self.gate.set(Gate::open(&hs))),
                Err(error) => tracing::warn!(%error, "this node passes reads on to the leader too"),
            }
            tracing::info!("following {}", link.address);
        }
        shown.send_replace(member.replica.index());
        Ok(true)
    }

    /// Waits until this node shows all that the cluster had acknowledged at the call, and says whether that came soon.
    pub async fn catch_up(&self) -> bool {
        let earlier = self.questions.load(Ordering::SeqCst);
        let caught_up = async {
            // One question serves all the requests that came before it was asked.
            let mut answer = self.answer.lock().await;
            if answer.0 <= earlier {
                let number = self.questions.fetch_add(1, Ordering::SeqCst) + 1;
                *answer = (number, self.link.place(&Question::Place, CATCH_UP).await.ok()?.index);
            }
            let index = answer.1;
            drop(answer);
            reach(&self.shown, index).await;
            Some(())
        };
        matches!(self.member.rt.clock.timeout(CATCH_UP, caught_up).await, Ok(Some(())))
    }
}
