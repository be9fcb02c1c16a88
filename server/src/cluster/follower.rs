//! Following one leader: applying the log as far as the leader has shown it, and reading from the copy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{Response, StatusCode, request::Parts};
use parking_lot::Mutex;
use weft_actors::Homeserver;
use weft_runtime::Head;
use weft_store::plants::planted;

use super::{
    checkpoint,
    errands::{Errands, Shown, reach},
    link::{Link, Question},
    member::{Adrift, Applied, Member, POLL},
    rates,
    reads::{is_long_poll, is_served_by_followers},
    term::{Ending, Term},
};
use crate::http::{Body, Gate};

/// How long the leader holds a question for the next entry.
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A follower that can't catch up in this time leaves the read to the leader.
const CATCH_UP: Duration = Duration::from_secs(1);
/// Long polls come in crowds. One asks its question no sooner than this after the last, so that more share each.
const POLLS_ASK_EVERY: Duration = Duration::from_millis(8);
/// A leader that has not answered for this long is out of this node's reach.
const LONGEST_SILENCE: Duration = LONGEST_WAIT.saturating_add(Duration::from_millis(500));

/// A homeserver on the copy. It has a term of its own, so that its end cuts no request that was passed on.
#[derive(Clone)]
pub struct Reading {
    pub term: Arc<Term>,
    pub gate: Arc<Gate>,
    _ending: Arc<Ending>,
}

pub struct Following {
    member: Arc<Member>,
    pub term: Arc<Term>,
    pub link: Arc<Link>,
    /// There once the copy can be read. Without it, every request goes to the leader.
    reading: Mutex<Option<Reading>>,
    shown: Shown,
    /// How many times the leader has been asked for its place.
    questions: AtomicU64,
    /// The number of the last question that was answered, and the index that it gave.
    answer: tokio::sync::Mutex<(u64, u64)>,
    /// The uptime at which the last of them was asked.
    asked: Mutex<Duration>,
    /// Since when the tail has been asking with no answer.
    unanswered: Mutex<Option<Duration>>,
}

impl Following {
    pub fn new(member: &Arc<Member>, link: Link) -> Arc<Self> {
        Arc::new(Self {
            member: member.clone(),
            term: Term::until(&member.rt.clock, Duration::MAX),
            link: Arc::new(link),
            reading: Mutex::default(),
            shown: Shown::new(0),
            questions: 0.into(),
            answer: (0, 0).into(),
            asked: Mutex::default(),
            unanswered: Mutex::default(),
        })
    }

    pub fn reading(&self) -> Option<Reading> {
        self.reading.lock().clone()
    }

    /// Ends the reads that are under way, and leaves later ones to the leader.
    pub fn stop_reading(&self) {
        let reading = self.reading.lock().take();
        reading.iter().for_each(|reading| reading.term.end());
    }

    pub fn is_unheard(&self) -> bool {
        self.unanswered.lock().is_some_and(|since| self.member.rt.clock.uptime() > since + LONGEST_SILENCE)
    }

    /// Keeps the copy up to date.
    pub async fn tail(&self, head: &Head) {
        let mut may_open = true;
        loop {
            match self.step(head, &mut may_open).await {
                Ok(()) => self.member.recover(),
                Err(error) => {
                    self.member.complain(&error);
                    self.member.rt.clock.sleep(POLL).await;
                }
            }
        }
    }

    async fn step(&self, head: &Head, may_open: &mut bool) -> anyhow::Result<()> {
        let Self { member, link, shown, .. } = self;
        let question = if *may_open { Question::Place } else { Question::PlaceAfter(member.replica.index()) };
        self.unanswered.lock().get_or_insert(member.rt.clock.uptime());
        let last = link.place(&question, 2 * LONGEST_WAIT).await?;
        self.unanswered.lock().take();
        member.heard.fetch_max(last.index, Ordering::Relaxed);
        loop {
            let Applied { batch, notices } = match member.advance(last).await {
                Ok(Some(applied)) => applied,
                Ok(None) => break,
                Err(error) if error.is::<Adrift>() => {
                    self.stop_reading();
                    shown.send_replace(0);
                    *may_open = true;
                    return checkpoint::fill(member, link, &head.cluster).await;
                }
                Err(error) => return Err(error),
            };
            let Some(Reading { gate, .. }) = self.reading() else { continue };
            if notices.is_none_or(|notices| gate.hs.copied(&batch, &notices).is_err()) {
                tracing::warn!("this node passes reads on too, since it can't make out all that its leader writes");
                self.stop_reading();
            }
            shown.send_replace(member.replica.index());
        }
        if std::mem::take(may_open) {
            if let Err(error) = self.start_reading().await {
                tracing::warn!(%error, "this node passes reads on to the leader too");
            }
            tracing::info!("following {}", link.address);
        }
        shown.send_replace(member.replica.index());
        member.in_step.lock().replace(member.rt.clock.uptime());
        Ok(())
    }

    async fn start_reading(&self) -> weft_store::Result<()> {
        let (member, term) = (&self.member, Term::until(&self.member.rt.clock, Duration::MAX));
        let (ending, rt) = (Ending(term.clone()), term.runtime(&member.rt, member.replica.clone()));
        let errands = Errands::start(&rt, &self.link, &self.shown);
        let hs = Homeserver::follow(member.config.clone(), rt, errands).await?;
        let gate = member.open_gate(&hs);
        hs.rt.tasks.spawn(rates::keep_sharing(gate.clone(), self.link.clone()));
        self.reading.lock().replace(Reading { term, gate, _ending: Arc::new(ending) });
        Ok(())
    }

    /// Has this node's homeserver `answer` a request, unless that is for the leader to do.
    pub async fn serve<F>(&self, request: &Parts, answer: impl FnOnce(Arc<Gate>) -> F) -> Option<Response<Body>>
    where
        F: Future<Output = Response<Body>>,
    {
        let reading = self.reading().filter(|_| is_served_by_followers(request))?;
        if !planted!("cluster_stale_follower_read") && !self.catch_up(is_long_poll(request)).await {
            return None;
        }
        // An errand may have failed.
        let response = reading.term.run(answer(reading.gate.clone())).await;
        response.filter(|response| response.status() != StatusCode::SERVICE_UNAVAILABLE)
    }

    /// Waits until this node shows all that the cluster had acknowledged at the call, and says whether that came soon.
    async fn catch_up(&self, can_wait: bool) -> bool {
        let (clock, earlier) = (&self.member.rt.clock, self.questions.load(Ordering::SeqCst));
        let rest = (*self.asked.lock() + POLLS_ASK_EVERY).saturating_sub(clock.uptime());
        let caught_up = async {
            if can_wait && !rest.is_zero() {
                clock.sleep(rest).await;
            }
            // One question serves all the requests that came before it was asked.
            let mut answer = self.answer.lock().await;
            if answer.0 <= earlier {
                let number = self.questions.fetch_add(1, Ordering::SeqCst) + 1;
                *self.asked.lock() = clock.uptime();
                *answer = (number, self.link.place(&Question::Place, CATCH_UP).await.ok()?.index);
            }
            let index = answer.1;
            drop(answer);
            reach(&self.shown, index).await;
            Some(())
        };
        matches!(clock.timeout(CATCH_UP, caught_up).await, Ok(Some(())))
    }
}
